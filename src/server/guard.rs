//! Who may use the server. A web page can reach loopback too, by cross-origin requests or by DNS rebinding.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;

#[derive(Clone, Default)]
pub struct Guard {
    pub key: Option<String>,
    /// Names for this machine besides `localhost`.
    pub hosts: Vec<String>,
    /// The web pages that may call, such as `https://example.org`.
    pub origins: Vec<String>,
    /// It listens beyond loopback, so clients may know it by any address.
    pub is_public: bool,
}

impl Guard {
    pub(super) fn check_source(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let refuse = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        let host = text(header::HOST).unwrap_or_default();
        if !self.knows(without_port(&host)) {
            return refuse(format!("the Host {host:?} is not this server's; start it with --allow-host to accept it"));
        }
        let is_allowed = |origin: &str| {
            origin.strip_prefix("http://") == Some(&host)
                || self.origins.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
        };
        match text(header::ORIGIN) {
            Some(origin) if !is_allowed(&origin) => {
                refuse(format!("the Origin {origin:?} is foreign; start the server with --allow-origin to accept it"))
            }
            _ => Ok(()),
        }
    }

    fn knows(&self, name: &str) -> bool {
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        let mut names = self.hosts.iter().map(|host| without_port(host)).chain(["localhost"]);
        address.is_ok_and(|address| self.is_public || address.to_canonical().is_loopback())
            || names.any(|known| known.eq_ignore_ascii_case(name))
    }

    pub(super) fn check_key(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let Some(key) = &self.key else { return Ok(()) };
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        // Comparing digests, which have one length, keeps the timing from revealing the key's length too.
        if given.is_some_and(|given| Sha256::digest(given)[..].ct_eq(&Sha256::digest(key)[..]).into()) {
            return Ok(());
        }
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        Err(ApiError::new(StatusCode::UNAUTHORIZED, message).coded("invalid_api_key"))
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}
