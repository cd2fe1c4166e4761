//! Errors in finding or downloading a model.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Repository, Tag, TokenOrigin};
use crate::files::si;
use crate::model::LoadError;
use crate::task::{Cancelled, ThreadRefused};
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Thread(#[from] ThreadRefused),
    #[error("{0} is not on this machine, and HF_HUB_OFFLINE forbids downloads; unset it, or name a local model")]
    Offline(Repository),
    #[error("cannot reach {endpoint} to download {repository} ({cause}); check the network, or name a local model")]
    Unreachable { repository: Repository, endpoint: String, cause: String },
    #[error("the download of {repository} broke off ({cause}); try again, and it will resume")]
    Interrupted { repository: Repository, cause: String },
    #[error("the hub answered {status} for {repository}; try again {}", when(*.retry_after))]
    Busy { repository: Repository, status: u16, retry_after: Option<Duration> },
    #[error(
        "{0} is neither a folder here nor a repository on the hub; check the name, or set HF_TOKEN if it is private"
    )]
    NotFound(Repository),
    #[error("the hub lists a file of {0} that it then cannot find (404); try again later, or check HF_ENDPOINT")]
    Gone(Repository),
    #[error(
        "{repository} is gated; accept its terms at {endpoint}/{repository}, then set HF_TOKEN to a token of the same \
         account, from {endpoint}/settings/tokens"
    )]
    Gated { repository: Repository, endpoint: String },
    #[error("the hub refused access to {repository} ({status}); check the name, or set HF_TOKEN to a token for it")]
    Denied { repository: Repository, status: u16 },
    #[error(
        "the hub refused the token in {origin}, and does not serve {repository} without one; check the name, and {}",
        origin.remedy()
    )]
    TokenRefused { repository: Repository, origin: TokenOrigin },
    #[error("the hub's answer for {repository} makes no sense ({cause}); check HF_ENDPOINT and any proxy")]
    BadResponse { repository: Repository, cause: String },
    #[error(
        "{repository} has no {file}; llamatty needs a whole GGUF file, or config.json, tokenizer.json and safetensors"
    )]
    MissingFile { repository: Repository, file: String },
    #[error("{repository} has no {tag}; it has {}", known.join(", "))]
    NoSuchTag { repository: Repository, tag: Tag, known: Vec<String> },
    #[error("{0} has no GGUF files; leave out the tag, or name a repository whose name ends in -GGUF")]
    NoGguf(Repository),
    #[error(
        "Ollama holds no model named {0}; see `llamatty models list`, and set OLLAMA_MODELS if its folder has moved"
    )]
    NotInOllama(String),
    #[error("{file} of {repository} does not match its checksum, and was discarded; try again")]
    Corrupt { repository: Repository, file: String },
    #[error("cannot run {model}: {cause}")]
    Unsupported { model: String, cause: String },
    #[error(
        "{repository} needs {} more on disk, but {} has {} free; make room, or point HF_HOME at another disk",
        si(*.needed), cache.display(), si(*.free)
    )]
    NoRoom { repository: Repository, cache: PathBuf, needed: u64, free: u64 },
    #[error("{model} needs {} of memory, but this machine has {}; choose a smaller model", si(*.needed), si(*.total))]
    NoMemory { model: String, needed: u64, total: u64 },
    #[error("cannot write {}: {cause}; check its disk and permissions, or set HF_HOME", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Model(#[from] LoadError),
}

impl HubError {
    /// `cause` is made printable, because it may quote an untrusted file.
    pub(super) fn unsupported(model: impl ToString, cause: String) -> Self {
        Self::Unsupported { model: model.to_string(), cause: printable(&cause).into() }
    }
}

fn when(wait: Option<Duration>) -> String {
    wait.filter(|wait| wait.as_secs() > 1).map_or("later".into(), |wait| format!("in {} seconds", wait.as_secs()))
}

pub(super) fn disk(path: &Path) -> impl Fn(io::Error) -> HubError {
    move |cause| HubError::Disk { path: path.into(), cause }
}
