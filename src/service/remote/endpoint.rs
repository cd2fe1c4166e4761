//! Where a remote engine is, and the names of its models. Credentials are read here and used only in requests.

use std::time::Duration;

use base64::Engine;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

const PREFIX: &str = "endpoint:";
const KEY_PREFIX: &str = "LLAMATTY_KEY_";

/// A model's id of the form `endpoint:NAME#MODEL`. Without a model, it stands for the endpoint's default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RemoteId<'a> {
    pub endpoint: &'a str,
    pub model: Option<&'a str>,
}

impl<'a> RemoteId<'a> {
    /// `None` for the name of a local model.
    pub fn parse(id: &'a str) -> Option<Self> {
        let rest = id.strip_prefix(PREFIX)?;
        let (endpoint, model) = rest.split_once('#').unwrap_or((rest, ""));
        Some(Self { endpoint, model: Some(model).filter(|model| !model.is_empty()) })
    }
}

impl std::fmt::Display for RemoteId<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{PREFIX}{}", self.endpoint)?;
        self.model.map_or(Ok(()), |model| write!(out, "#{model}"))
    }
}

#[derive(Clone)]
pub struct Endpoint {
    /// Its name in the config, or else its URL without credentials.
    pub name: String,
    /// With its port, if the URL gives one.
    pub host: String,
    /// The model to use when none is named.
    pub model: Option<String>,
    pub key_variable: String,
    /// A server that is silent for this long has stalled.
    pub stall_timeout: Duration,
    /// Without credentials or a trailing slash.
    base: String,
    /// The `user:password` of the URL, decoded.
    login: Option<String>,
    /// The URL's query string, which may hold an API key.
    query: Option<String>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Endpoint").field("name", &self.name).field("base", &self.base).finish_non_exhaustive()
    }
}

impl Endpoint {
    pub const STALL_TIMEOUT: Duration = Duration::from_secs(120);

    /// The error does not quote the URL, which may hold a password.
    pub fn at(url: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a URL such as http://127.0.0.1:8000/v1, with any / ? # or @ in a password \
                                written as %2F %3F %23 or %40";
        let uri: Uri = url.trim().parse().map_err(|_| EXPECTED)?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(EXPECTED)?;
        let authority = uri.authority().ok_or(EXPECTED)?;
        let (login, host) = authority.as_str().rsplit_once('@').unzip();
        let host = host.unwrap_or(authority.as_str()).to_lowercase();
        // An unescaped password would be parsed as a host, a port or a path, and then appear in messages.
        let has_bad_port = uri.port_u16().is_none() && host.len() > authority.host().len();
        let has_stray_login = uri.path_and_query().is_some_and(|rest| rest.as_str().contains('@'));
        if authority.host().is_empty() || has_bad_port || has_stray_login || url.contains('#') {
            return Err(EXPECTED);
        }
        let path = uri.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        let base = format!("{scheme}://{host}{}", if path.is_empty() { "/v1" } else { path });
        let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        // Each punctuation mark has its own spelling, so that a-b.example never gets the key of a.b.example.
        let spelt = authority.host().replace('_', "___").replace('-', "__").replace(['.', ':', '[', ']'], "_");
        Ok(Self {
            name: base.clone(),
            host,
            model: None,
            key_variable: format!("{KEY_PREFIX}{}_{port}", spelt.to_uppercase()),
            stall_timeout: Self::STALL_TIMEOUT,
            base,
            login: login.map(|login| percent_decode_str(login).decode_utf8_lossy().into()),
            query: uri.query().map(String::from),
        })
    }

    pub fn named(self, name: &str) -> Self {
        let key_variable = format!("{KEY_PREFIX}{}", name.replace('-', "_").to_uppercase());
        Self { name: name.into(), key_variable, ..self }
    }

    pub fn id(&self, model: Option<&str>) -> String {
        RemoteId { endpoint: &self.name, model }.to_string()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.base.starts_with("https:")
    }

    pub(super) fn url(&self, path: &str) -> String {
        self.with_query(format!("{}/{path}", self.base))
    }

    /// Ollama's native API is at `/api`, next to its `/v1`.
    pub(super) fn ollama_url(&self, path: &str) -> Option<String> {
        Some(self.with_query(format!("{}/api/{path}", self.base.strip_suffix("/v1")?)))
    }

    fn with_query(&self, url: String) -> String {
        match &self.query {
            Some(query) => format!("{url}?{query}"),
            None => url,
        }
    }

    fn key(&self) -> Option<String> {
        std::env::var(&self.key_variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
    }

    fn encoded_login(&self) -> Option<String> {
        let login = self.login.as_ref()?;
        let colon = if login.contains(':') { "" } else { ":" };
        Some(base64::engine::general_purpose::STANDARD.encode(format!("{login}{colon}")))
    }

    pub(super) fn authorization(&self) -> Option<String> {
        self.key().map(|key| format!("Bearer {key}")).or_else(|| Some(format!("Basic {}", self.encoded_login()?)))
    }

    /// Removes our credentials from a server's text, since servers quote the keys that they refuse.
    pub(super) fn without_secrets(&self, text: &str) -> String {
        let login = self.login.iter().flat_map(|login| login.splitn(2, ':'));
        let pairs = self.query.iter().flat_map(|query| query.split('&'));
        let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let values = values.flat_map(|value| [value.into(), percent_decode_str(value).decode_utf8_lossy().into()]);
        let mut secrets: Vec<String> =
            login.map(String::from).chain(values).chain(self.key()).chain(self.encoded_login()).collect();
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "•••"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_only_in_the_request() {
        // The example of RFC 7617.
        let endpoint = Endpoint::at("https://Aladdin:open%20sesame@GPU-1.example/?key=hush").unwrap();
        assert_eq!(endpoint.authorization().unwrap(), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
        assert_eq!(endpoint.url("models"), "https://gpu-1.example/v1/models?key=hush");
        assert_eq!(endpoint.id(Some("a/b")), "endpoint:https://gpu-1.example/v1#a/b");
        assert_eq!(endpoint.key_variable, "LLAMATTY_KEY_GPU__1_EXAMPLE_443");
        assert_eq!(endpoint.without_secrets("no open sesame, no hush"), "no •••, no •••");
    }

    #[test]
    fn a_url_that_could_be_misread_is_refused() {
        for url in ["", "host:80", "ftp://host", "http://me:12/34@host", "http://me:pw", "http://me:1#x@host"] {
            assert!(Endpoint::at(url).is_err(), "{url}");
        }
    }
}
