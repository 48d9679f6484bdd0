//! Numbers as people read and type them.

/// `1234567` as `1,234,567`.
pub fn count(value: impl TryInto<u64>) -> String {
    indicatif::HumanCount(value.try_into().unwrap_or(u64::MAX)).to_string()
}

/// `1 thread`, `2 threads`.
pub fn counted(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// `1536` as `1.50 KiB`.
pub fn bytes(value: u64) -> String {
    indicatif::BinaryBytes(value).to_string()
}

/// A duration to about three digits, in the unit that suits it.
pub fn seconds(value: f64) -> String {
    let (scaled, unit) = match value {
        ..1e-3 => (value * 1e6, "µs"),
        ..1.0 => (value * 1e3, "ms"),
        _ => (value, "s"),
    };
    let decimals = usize::from(scaled < 100.0) + usize::from(scaled < 10.0);
    format!("{scaled:.decimals$} {unit}")
}

/// A duration and the rate of the `flops` operations done in it.
pub fn seconds_and_rate(value: f64, flops: f64) -> String {
    format!("{} ({:.1} GFLOP/s)", seconds(value), flops / value.max(f64::MIN_POSITIVE) / 1e9)
}

/// Reads `512M`, `1.5G` or `4GiB` as bytes. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let (number, unit) = upper
        .split_at(upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len()));
    let power = match unit.trim_start() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(1),
        "M" | "MB" | "MIB" => Some(2),
        "G" | "GB" | "GIB" => Some(3),
        "T" | "TB" | "TIB" => Some(4),
        _ => None,
    };
    match (number.parse::<f64>(), power) {
        (Ok(number), Some(power)) => Ok((number * 1024f64.powi(power)) as u64),
        _ => Err("expected a size such as 512M or 4G".into()),
    }
}

/// Reads a number that is neither infinite nor NaN.
pub fn parse_finite(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
        .ok_or_else(|| "expected a finite number".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        for (text, size) in [
            ("1000", 1000),
            ("512M", 512 << 20),
            ("4g", 4 << 30),
            ("1.5 GiB", 3 << 29),
            ("2kB", 2048),
        ] {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "G", "-1G", "4X", "1.2.3M", "lots", "4µ"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_keep_three_digits() {
        assert_eq!(
            [2.5e-6, 0.01234, 0.5, 123.4].map(seconds),
            ["2.50 µs", "12.3 ms", "500 ms", "123 s"]
        );
    }
}
