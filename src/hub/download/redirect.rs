//! Where a redirect leads, and whether the token may go there.

use ureq::http::Uri;

/// The address that the `Location` header of the answer to `from` names.
pub(super) fn follow(from: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (from.scheme_str()?, from.authority()?);
    let address = match location {
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ if location.split(['/', '?']).next()?.contains(':') => location.into(),
        _ => format!("{scheme}://{authority}{}/{location}", from.path().rsplit_once('/')?.0),
    };
    address.parse().ok().filter(|to: &Uri| matches!(to.scheme_str(), Some("http" | "https")))
}

/// Another port may be another program, so only the hub's own counts, or its upgrade to HTTPS.
pub(super) fn is_on_hub(address: &Uri, hub: &Uri) -> bool {
    let door = |uri: &Uri| {
        let is_secure = uri.scheme_str() == Some("https");
        (is_secure, uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))
    };
    address.host().zip(hub.host()).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
        && (door(address) == door(hub) || (door(hub), door(address)) == ((false, 80), (true, 443)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples are from section 5.4.1 of RFC 3986.
    #[test]
    fn a_location_may_be_relative() {
        let from = "http://a/b/c/d;p?q".parse().unwrap();
        for (location, to) in [("g?y", "http://a/b/c/g?y"), ("/g", "http://a/g"), ("//g", "http://g/")] {
            assert_eq!(follow(&from, location).unwrap(), to);
        }
        assert_eq!(follow(&from, "g:h"), None);
    }

    #[test]
    fn only_the_hubs_own_host_and_port_are_the_hub() {
        let is_on = |address: &str, hub: &str| is_on_hub(&address.parse().unwrap(), &hub.parse().unwrap());
        assert!(is_on("https://HUB.test:443/a", "https://hub.test") && is_on("https://hub.test", "http://hub.test"));
        for other in ["http://hub.test", "https://hub.test:8", "https://cdn.hub.test", "https://hub.test@other.test"] {
            assert!(!is_on(other, "https://hub.test"), "{other}");
        }
    }
}
