//! The variables that every Hugging Face program obeys.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Neighbours;
use crate::files::{expand_home, read_text};

/// `MAX_HTTP_DOWNLOAD_SIZE` in huggingface_hub.
const LARGEST_WHOLE_FILE: u64 = 50_000_000_000;

/// The hub, and the cache of its files that this machine's programs share.
#[derive(Clone)]
pub struct Hub {
    pub cache: PathBuf,
    /// Without a trailing slash.
    pub endpoint: String,
    pub token: Option<Token>,
    pub offline: bool,
    /// A connection that is silent for this long has stalled.
    pub stall_timeout: Duration,
    /// The wait before the first retry. Each further one waits twice as long.
    pub first_pause: Duration,
    /// The hub's storage refuses to send a larger file in one response, so such a file is fetched
    /// in ranges.
    pub largest_whole_file: u64,
    pub neighbours: Neighbours,
}

#[derive(Clone)]
pub struct Token {
    pub secret: String,
    pub origin: TokenOrigin,
}

/// Where a token was found, so that an error can say what to mend.
#[derive(Debug, Clone, PartialEq)]
pub enum TokenOrigin {
    Variable(&'static str),
    File(PathBuf),
}

impl TokenOrigin {
    pub(super) fn remedy(&self) -> String {
        match self {
            Self::Variable(name) => format!("set {name} to a valid token"),
            Self::File(_) => "replace that token, as `hf auth login` does".into(),
        }
    }
}

impl fmt::Display for TokenOrigin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Variable(name) => out.write_str(name),
            Self::File(path) => path.display().fmt(out),
        }
    }
}

impl Token {
    fn new(text: &str, origin: TokenOrigin) -> Option<Self> {
        let secret = text.trim();
        (!secret.is_empty()).then(|| Self { secret: secret.into(), origin })
    }
}

impl Hub {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&str]| names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()));
        let path = |names: &[&str]| first(names).map(expand_home);
        // huggingface_hub uses `~/.cache` on macOS and Windows too.
        let caches = || path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| expand_home("~/.cache"));
        let home = path(&["HF_HOME"]).unwrap_or_else(|| caches().join("huggingface"));
        let token_file = path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home.join("token"));
        let token = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
            .into_iter()
            .find_map(|name| Token::new(&variable(name)?, TokenOrigin::Variable(name)))
            .or_else(|| Token::new(&read_text(&token_file, 4096).ok()?, TokenOrigin::File(token_file)));
        let is_true = |value: String| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str());
        let token = token.filter(|_| !first(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]).is_some_and(is_true));
        let endpoint = first(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
        let stall_timeout = first(&["HF_HUB_DOWNLOAD_TIMEOUT"]).and_then(|seconds| seconds.parse::<u32>().ok());
        Self {
            cache: path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home.join("hub")),
            endpoint: endpoint.trim_end_matches('/').into(),
            token,
            offline: first(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).is_some_and(is_true),
            stall_timeout: Duration::from_secs(stall_timeout.filter(|&seconds| seconds > 0).unwrap_or(15).into()),
            first_pause: Duration::from_millis(250),
            largest_whole_file: LARGEST_WHOLE_FILE,
            neighbours: Neighbours::from_variables(std::env::consts::OS, &variable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        Hub::from_variables(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    /// The order is that of `huggingface_hub/constants.py`.
    #[test]
    fn the_cache_is_where_huggingface_hub_puts_it() {
        let variables = [("HF_HUB_CACHE", "c"), ("HF_HOME", "h"), ("XDG_CACHE_HOME", "x"), ("HF_TOKEN", "t")];
        let home = std::env::home_dir().unwrap().join(".cache/huggingface/hub");
        for (skipped, expected) in ["c".into(), "h/hub".into(), "x/huggingface/hub".into(), home].iter().enumerate() {
            assert_eq!(&hub(&variables[skipped..]).cache, expected);
        }
    }

    #[test]
    fn the_token_variable_beats_the_token_file() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("token"), "saved\r\n").unwrap();
        let home = ("HF_HOME", home.path().to_str().unwrap());
        assert_eq!(hub(&[home, ("HF_TOKEN", "")]).token.unwrap().secret, "saved");
        assert_eq!(hub(&[home, ("HF_TOKEN", "given")]).token.unwrap().secret, "given");
        assert!(hub(&[home, ("HF_TOKEN", "given"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token.is_none());
    }
}
