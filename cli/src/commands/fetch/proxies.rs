//! Which proxy the environment names for an address.

use std::net::IpAddr;
use ureq::Proxy;
use ureq::http::Uri;

/// The variable of the address's own scheme comes first. That of the other scheme comes last, so
/// that a redirection between the two does not pass by the only proxy that was named.
const FOR_HTTP: [&str; 6] =
    ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "https_proxy", "HTTPS_PROXY"];
const FOR_HTTPS: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY"];

/// The proxy and the variable that names it. No error quotes the value, which may hold a password.
pub fn choose(address: &Uri) -> Result<Option<(Proxy, &'static str)>, String> {
    let is_https = address.scheme_str() == Some("https");
    let port = address.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let exempt = first_set(&["no_proxy", "NO_PROXY"]).map(|found| found.1).unwrap_or_default();
    let host = address.host().unwrap_or_default();
    if exempt.split([',', ' ']).any(|entry| covers(entry, host, port)) {
        return Ok(None);
    }
    let Some((name, value)) = first_set(if is_https { &FOR_HTTPS } else { &FOR_HTTP }) else {
        return Ok(None);
    };
    // An `@` in the path means a password with a `/`, whose start would be taken for the host.
    let is_whole = |proxy: &Proxy| {
        let authority = proxy.uri().authority().map_or("", |authority| authority.as_str());
        authority.matches('@').count() == value.matches('@').count()
    };
    match Proxy::new(&value).ok().filter(is_whole) {
        Some(proxy) => Ok(Some((proxy, name))),
        None => Err(format!(
            "{name} must be an http, https, socks4, socks4a, socks5 or socks5h address, with any \
             special characters of its password written as %XX"
        )),
    }
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// Whether an entry of `NO_PROXY` covers a server. It is `*`, a range such as `10.0.0.0/8`, or a
/// domain or an IP address with or without a port. A domain covers those under it.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let ip = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    if let Some((network, length)) = entry.split_once('/') {
        let common_bits = match (ip(network), ip(host)) {
            (Some(IpAddr::V4(a)), Some(IpAddr::V4(b))) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros()
            }
            (Some(IpAddr::V6(a)), Some(IpAddr::V6(b))) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        return length.parse().is_ok_and(|length: u32| length <= common_bits);
    }
    let name = match entry.rsplit_once(':').filter(|_| ip(entry).is_none()) {
        Some((name, own)) if own.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    let (name, host) = (name.to_ascii_lowercase(), host.to_ascii_lowercase());
    if let Some(start) = name.strip_suffix('*') {
        return host.starts_with(start);
    } else if ip(&host).is_some() {
        return ip(&name) == ip(&host);
    }
    let domain = name.trim_start_matches('*').trim_matches('.');
    let below = host.trim_end_matches('.').strip_suffix(domain);
    !domain.is_empty() && below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn an_entry_covers_its_domain_or_range() {
        for (entry, covered, other) in [
            ("example.org", "example.org", "badexample.org"),
            ("Example.ORG", "a.b.example.org.", "example.org.test"),
            (".example.org", "example.org", "org"),
            ("*.example.org", "a.example.org", "aexample.org"),
            ("example.org:80", "a.example.org", "example.com"),
            ("192.0.2.1", "192.0.2.1", "192.0.2.11"),
            ("192.0.2.*", "192.0.2.7", "192.0.20.7"),
            ("192.0.2.0/25", "192.0.2.127", "192.0.2.128"),
            ("::1", "[0::1]", "[::2]"),
            ("[::1]:80", "[::1]", "[::2]"),
            ("2001:db8::/32", "[2001:db8::7]", "192.0.2.1"),
        ] {
            assert!(covers(entry, covered, 80) && !covers(entry, other, 80), "{entry}");
        }
        assert!(covers("*", "example.org", 80));
        for entry in ["", ".", "example.org:8080", "192.0.2.0/x", "2.1"] {
            assert!(
                !covers(entry, "example.org", 80) && !covers(entry, "192.0.2.1", 80),
                "{entry}"
            );
        }
    }
}
