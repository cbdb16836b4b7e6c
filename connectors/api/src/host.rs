//! The one test of whether a host name stays on this machine.

use std::net::IpAddr;

/// Takes a name or an address, an IPv6 one with or without brackets.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    address.map_or(host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn lookalikes_are_not_loopback() {
        for (host, loopback) in [
            ("LocalHost", true),
            ("127.8.0.1", true),
            ("[::1]", true),
            ("localhost.example.com", false),
            ("127.0.0.1.example.com", false),
            ("0.0.0.0", false),
        ] {
            assert_eq!(super::is_loopback(host), loopback, "{host}");
        }
    }
}
