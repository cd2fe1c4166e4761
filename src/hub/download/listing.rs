//! What the hub says that a repository holds. Nothing in it is used as a path before it is checked.

use serde::Deserialize;

use super::client::Client;
use crate::hub::blob::{RemoteFile, is_hash};
use crate::hub::paths::is_plain_path;
use crate::hub::{HubError, Repository, tag};

/// The main branch, at one commit.
pub(super) struct Listing {
    /// The repository's name in the hub's own letter case.
    pub repository: Repository,
    pub commit: String,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Revision {
    #[serde(default)]
    id: String,
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Listing {
    pub fn fetch(client: &Client) -> Result<Self, HubError> {
        let api = format!("api/models/{}", client.repository);
        let Revision { id, sha: commit } = client.json(&format!("{api}/revision/main"))?;
        if !is_hash(&commit) {
            return Err(client.nonsense(format!("{commit:?} is no commit")));
        }
        let repository = Repository::new(&id).filter(|id| id == client.repository).unwrap_or(client.repository.clone());
        Ok(Self { repository, entries: client.pages(&format!("{api}/tree/{commit}"), "recursive=true")?, commit })
    }

    pub fn gguf_models(&self) -> Vec<&str> {
        let names = self.entries.iter().map(|entry| entry.path.as_str());
        names.filter(|name| tag::is_model(name) && is_plain_path(name)).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.path == name)
    }

    fn entry(&self, name: &str, client: &Client) -> Result<&Entry, HubError> {
        if !is_plain_path(name) {
            return Err(client.nonsense(format!("{name:?} is no plain file name")));
        }
        let entry = self.entries.iter().find(|entry| entry.path == name);
        entry.ok_or_else(|| HubError::MissingFile { repository: client.repository.clone(), file: name.into() })
    }

    pub fn size(&self, name: &str, client: &Client) -> Result<u64, HubError> {
        Ok(self.entry(name, client)?.size)
    }

    pub fn file(&self, name: &str, client: &Client) -> Result<RemoteFile, HubError> {
        let entry = self.entry(name, client)?;
        let id = entry.lfs.as_ref().map_or(&entry.oid, |large| &large.oid);
        if !is_hash(id) {
            return Err(client.nonsense(format!("{id:?} is no checksum")));
        }
        Ok(RemoteFile { name: name.into(), id: id.clone(), size: entry.size })
    }
}
