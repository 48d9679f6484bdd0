//! Numbers as C and Fortran print them.

use std::borrow::Cow;

/// The nearest double, and the word as C would read it. Fortran may write an exponent as `D+03`,
/// or as a bare `+100` when it has three digits, and a word processor a minus as U+2212.
pub(super) fn parse_real(word: &[u8]) -> Option<(f64, Cow<'_, [u8]>)> {
    if let Ok(value) = fast_float2::parse(word) {
        return Some((value, word.into()));
    }
    if let Some(word) = str::from_utf8(word).ok().filter(|word| word.contains('\u{2212}')) {
        let word = word.replace('\u{2212}', "-");
        return parse_real(word.as_bytes()).map(|(value, digits)| (value, digits.to_vec().into()));
    }
    let (_, len) = fast_float2::parse_partial::<f64, _>(word).ok()?;
    let exponent = match &word[len..] {
        [b'D' | b'd' | b'Q' | b'q', exponent @ ..] => exponent,
        exponent @ [b'+' | b'-', _, _, _] if word[..len].contains(&b'.') => exponent,
        _ => return None,
    };
    let standard = [&word[..len], b"e", exponent].concat();
    Some((fast_float2::parse(&standard).ok()?, standard.into()))
}

/// A count or an index. It may be written as a real number, as `savetxt` and `dlmwrite` do.
/// One too great for 64 bits reads as the greatest.
pub(super) fn parse_count(word: &[u8]) -> Option<u64> {
    if let Some(count) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()) {
        return Some(count);
    }
    let (value, _) = parse_real(word)?;
    (value >= 0.0 && value.fract() == 0.0).then_some(value as u64)
}

/// What a message expects in place of an index that [`is_rounded_off`].
pub(super) const ALL_DIGITS: &str = "an index with all its digits, as the format %d writes it";

/// Whether the digits of a whole number stop short of its units, as when `dlmwrite` makes
/// `1.2346e+05` of 123456. One as short as R's `1e+05` is taken to be exact.
pub(super) fn is_rounded_off(value: f64, word: &[u8]) -> bool {
    if !(1e3..=f64::from(u32::MAX)).contains(&value) || value != f64::from(value as u32) {
        return false;
    }
    let mantissa = word.iter().take_while(|byte| !byte.is_ascii_alphabetic());
    let digits = mantissa.filter(|byte| byte.is_ascii_digit()).skip_while(|&&digit| digit == b'0');
    (3..=(value as u32).ilog10() as usize).contains(&digits.count())
}

/// The fewest digits that read back to the same bits.
pub(super) fn push_real(text: &mut Vec<u8>, value: f64) {
    let mut buffer = ryu::Buffer::new();
    let digits = buffer.format(value);
    text.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
}
