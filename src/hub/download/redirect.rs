//! Where a redirect leads, and whether the token may go there.

use fluent_uri::UriRef;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ureq::http::Uri;

/// RFC 3986 forbids these in a path or a query, but servers send them all the same.
const FORBIDDEN: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'[').add(b'\\').add(b']').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// The address that the `Location` header of the response to `from` names.
pub(super) fn follow(from: &Uri, location: &str) -> Option<Uri> {
    // A valid reference stays byte for byte, since its query may be signed.
    let parse = |text: &str| {
        let escaped = || UriRef::parse(utf8_percent_encode(text, FORBIDDEN).to_string());
        UriRef::parse(text.to_owned()).or_else(|_| escaped()).ok()
    };
    let base = fluent_uri::Uri::try_from(parse(&from.to_string())?).ok()?;
    let address = parse(location)?.resolve_against(&base).ok()?.into_string();
    address.parse().ok().filter(|to: &Uri| matches!(to.scheme_str(), Some("http" | "https")))
}

/// Another port may be another program, so only the hub's own port counts, or an upgrade from HTTP to HTTPS.
pub(super) fn is_on_hub(address: &Uri, hub: &Uri) -> bool {
    let scheme_and_port = |uri: &Uri| {
        let is_secure = uri.scheme_str() == Some("https");
        (is_secure, uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))
    };
    address.host().zip(hub.host()).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
        && (scheme_and_port(address) == scheme_and_port(hub)
            || (scheme_and_port(hub), scheme_and_port(address)) == ((false, 80), (true, 443)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples are from section 5.4.1 of RFC 3986.
    #[test]
    fn a_location_may_be_relative() {
        let from = "http://a/b/c/d;p?q".parse().unwrap();
        for (location, to) in [
            ("g?y", "http://a/b/c/g?y"),
            ("/g", "http://a/g"),
            ("//g", "http://g/"),
            ("?y", "http://a/b/c/d;p?y"),
            ("../g", "http://a/b/g"),
        ] {
            assert_eq!(follow(&from, location).unwrap(), to);
        }
        assert_eq!(follow(&from, "g:h"), None);
    }

    #[test]
    fn a_signed_address_is_kept_and_a_sloppy_one_is_escaped() {
        let from = "http://[::1]:8/a".parse().unwrap();
        let signed = "https://cdn.test/f?name=UTF-8''a%2Fb&Signature=x~y_";
        assert_eq!(follow(&from, signed).unwrap(), signed);
        assert_eq!(follow(&from, "/m[1] b.gguf").unwrap(), "http://[::1]:8/m%5B1%5D%20b.gguf");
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
