//! What the hub says that a repository holds. Nothing in it is used as a path before it is checked.

use serde::Deserialize;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::HubError;
use super::client::Client;

/// The top folder of the main branch, at one commit.
pub(super) struct Listing {
    pub commit: String,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Revision {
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

pub(super) struct RemoteFile {
    pub name: String,
    /// The SHA-256 of a large file, or git's SHA-1 of a small one. It names the blob in the cache.
    pub id: String,
    pub size: u64,
}

pub(super) enum Checksum {
    Git(Sha1),
    Large(Sha256),
}

impl Listing {
    pub fn fetch(client: &Client) -> Result<Self, HubError> {
        let api = format!("api/models/{}", client.repository);
        let Revision { sha: commit } = client.json(&format!("{api}/revision/main"))?;
        if !is_hash(&commit) {
            return Err(client.nonsense(format!("{commit:?} is no commit")));
        }
        Ok(Self { entries: client.json(&format!("{api}/tree/{commit}"))?, commit })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.path == name)
    }

    pub fn file(&self, name: &str, client: &Client) -> Result<RemoteFile, HubError> {
        if !is_plain_name(name) {
            return Err(client.nonsense(format!("{name:?} is no plain file name")));
        }
        let Some(entry) = self.entries.iter().find(|entry| entry.path == name) else {
            return Err(HubError::Lacks { repository: client.repository.clone(), file: name.into() });
        };
        let id = entry.lfs.as_ref().map_or(&entry.oid, |large| &large.oid);
        if !is_hash(id) {
            return Err(client.nonsense(format!("{id:?} is no checksum")));
        }
        Ok(RemoteFile { name: name.into(), id: id.clone(), size: entry.size })
    }
}

pub(super) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `name` stays inside a folder on every platform, and needs no escaping in a URL.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.trim_matches('.').is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl Checksum {
    pub fn new(file: &RemoteFile) -> Self {
        match file.id.len() {
            40 => Self::Git(Sha1::new_with_prefix(format!("blob {}\0", file.size))),
            _ => Self::Large(Sha256::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Git(hash) => hash.update(bytes),
            Self::Large(hash) => hash.update(bytes),
        }
    }

    pub fn finish(self) -> String {
        let digest = match self {
            Self::Git(hash) => hash.finalize().to_vec(),
            Self::Large(hash) => hash.finalize().to_vec(),
        };
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn checksums_match_git_hash_object_and_sha256sum() {
        let git = "ce013625030ba8dba906f756967f9e9ca394464a";
        let large = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
        for id in [git, large] {
            let mut checksum = Checksum::new(&RemoteFile { name: "a".into(), id: id.into(), size: 6 });
            checksum.update(b"hello\n");
            assert_eq!(checksum.finish(), id);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_plain_name_is_one_step_down(name in r"[./\\:a%]{0,4}") {
            let one_step = matches!(Path::new(&name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
            prop_assert!(!is_plain_name(&name) || (one_step && !name.contains(['\\', ':', '%'])));
        }
    }
}
