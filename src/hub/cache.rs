//! One repository in the cache, laid out as `huggingface_hub` does:
//!
//! ```text
//! .locks/models--OWNER--REPO/ID.lock
//! models--OWNER--REPO/
//!     blobs/ID                  a file's bytes, named by its checksum
//!     snapshots/COMMIT/NAME     a link to a blob
//!     refs/main                 a commit
//!     .no_exist/COMMIT/NAME     notes that the repository has no such file
//!     .llamatty/                ours alone: partial downloads, and a ledger of the files that we added
//!         checksums/NAME        tells which partial download is which GGUF file's
//!         starts/NAME           the start of a GGUF file, when only its vocabulary was wanted
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::blob::RemoteFile;
use super::error::disk;
use super::paths::{children, descendants, file_name, is_plain_path};
use super::{HubError, Repository};
use crate::files::write_atomically;

pub(super) const CONFIG: &str = "config.json";
pub(super) const TOKENIZER: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

pub(super) struct RepoCache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    /// Uses the repository's existing folder, whatever its letter case, or else names a new one.
    pub fn new(cache: &Path, repository: &Repository) -> Self {
        let exact = Self::spelt(cache, repository);
        let other = || Self::all(cache).into_iter().find(|(name, _)| name == repository).map(|(_, store)| store);
        if exact.folder.exists() { exact } else { other().unwrap_or(exact) }
    }

    fn spelt(cache: &Path, repository: &Repository) -> Self {
        let name = format!("models--{}", repository.to_string().replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// Every repository that has a folder in `cache`.
    pub fn all(cache: &Path) -> Vec<(Repository, Self)> {
        let repository =
            |folder: &PathBuf| Repository::new(&file_name(folder).strip_prefix("models--")?.replace("--", "/"));
        children(cache).iter().filter_map(repository).map(|name| (name.clone(), Self::spelt(cache, &name))).collect()
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, id: &str) -> PathBuf {
        self.folder.join("blobs").join(id)
    }

    pub fn ours(&self) -> PathBuf {
        self.folder.join(".llamatty")
    }

    pub fn partial(&self, id: &str) -> PathBuf {
        self.ours().join(format!("{id}.partial"))
    }

    pub fn starts(&self) -> PathBuf {
        self.ours().join("starts")
    }

    pub fn checksums(&self) -> PathBuf {
        self.ours().join("checksums")
    }

    pub fn ledger(&self) -> PathBuf {
        self.ours().join("added")
    }

    /// The main branch's snapshot, then those that are no other branch's, the newest first.
    ///
    /// Another program may have advanced `main` by fetching a single file. An older, complete
    /// snapshot then saves a download.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let refs = self.folder.join("refs");
        let snapshot_of = |name: &PathBuf| Some(self.snapshot(fs::read_to_string(name).ok()?.trim()));
        let main = snapshot_of(&refs.join("main"));
        let named: Vec<_> = descendants(&refs).iter().filter_map(snapshot_of).collect();
        let mut snapshots = children(&self.folder.join("snapshots"));
        snapshots.retain(|snapshot| main.as_ref() == Some(snapshot) || !named.contains(snapshot));
        snapshots.sort_by_cached_key(|path| {
            (main.as_ref() == Some(path), path.metadata().and_then(|data| data.modified()).ok())
        });
        snapshots.reverse();
        snapshots
    }

    /// The first snapshot that has the files needed of a safetensors model.
    pub fn find(&self, with_weights: bool) -> Option<PathBuf> {
        self.snapshots()
            .into_iter()
            .find(|snapshot| self.has_tokenizer(snapshot) && (!with_weights || has_weights(snapshot)))
    }

    fn has_tokenizer(&self, snapshot: &Path) -> bool {
        // Without `tokenizer_config.json`, a chat model would be mistaken for one that has no
        // template.
        let has_none = self.folder.join(".no_exist").join(file_name(snapshot)).join(TOKENIZER_CONFIG).exists();
        let has = |name| snapshot.join(name).is_file();
        has(CONFIG) && has(TOKENIZER) && (has(TOKENIZER_CONFIG) || has_none)
    }

    /// Returns how many bytes of `file` are already on disk.
    pub fn bytes_on_disk(&self, commit: &str, file: &RemoteFile) -> u64 {
        let places = [self.snapshot(commit).join(&file.name), self.blob(&file.id), self.partial(&file.id)];
        places.iter().find_map(|path| path.metadata().ok()).map_or(0, |data| data.len().min(file.size))
    }

    /// Locks a blob, or returns `None` if another program holds its lock.
    pub fn try_lock(&self, id: &str) -> Result<Option<File>, HubError> {
        let path = self.locks.join(format!("{id}.lock"));
        let open = |()| File::options().write(true).create(true).truncate(false).open(&path);
        let file = fs::create_dir_all(&self.locks).and_then(open).map_err(disk(&path))?;
        // Users who share a cache must be able to open each other's lock files.
        #[cfg(unix)]
        let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664));
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            // Some network file systems have no locks. Two writers then put the same bytes in the same places.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(file)),
        }
    }

    /// Creates the repository's folder. Other programs treat one without `snapshots` as damaged.
    pub fn create(&self) -> Result<(), HubError> {
        let folders = [self.folder.join("snapshots"), self.ours()];
        folders.iter().try_for_each(|folder| fs::create_dir_all(folder).map_err(disk(folder)))
    }

    /// Turns a verified partial download into a blob.
    pub fn add_blob(&self, id: &str) -> Result<(), HubError> {
        self.add(&format!("blobs/{id}"), |path| fs::rename(self.partial(id), path))
    }

    pub fn link(&self, commit: &str, file: &RemoteFile) -> Result<(), HubError> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let blob = self.blob(&file.id);
        self.add(&format!("snapshots/{commit}/{}", file.name), |path| {
            // A dangling link may be in the way.
            let _ = fs::remove_file(path);
            let target: PathBuf = file.name.split('/').map(|_| "..").chain(["..", "blobs", &file.id]).collect();
            // Where links are not allowed, as on most Windows machines, the snapshot holds the file itself.
            symlink(target, path).or_else(|_| match self.added().contains(&blob) {
                true => fs::rename(&blob, path),
                false => fs::hard_link(&blob, path),
            })
        })
    }

    pub fn note_absent(&self, commit: &str, name: &str) -> Result<(), HubError> {
        self.add(&format!(".no_exist/{commit}/{name}"), |path| fs::write(path, ""))
    }

    pub fn add_start(&self, name: &str, bytes: &[u8]) -> Result<(), HubError> {
        self.add(&format!(".llamatty/starts/{name}"), |path| write_atomically(path, bytes))
    }

    pub fn note_checksum(&self, file: &RemoteFile) -> Result<(), HubError> {
        self.add(&format!(".llamatty/checksums/{}", file.name), |path| fs::write(path, &file.id))
    }

    pub fn set_main(&self, commit: &str) -> Result<(), HubError> {
        let path = self.folder.join("refs").join("main");
        write_atomically(&path, commit.as_bytes()).map_err(disk(&path))
    }

    /// Creates a file, then records it in the ledger. In this order, a crash can never make us
    /// claim another program's file.
    fn add(&self, entry: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), HubError> {
        let path = self.path_of(entry);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(&path)).map_err(disk(&path))?;
        let ledger = File::options().append(true).create(true).open(self.ledger());
        ledger.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes())).map_err(disk(&self.ledger()))
    }

    /// The files in the ledger that are still there.
    pub fn added(&self) -> BTreeSet<PathBuf> {
        self.live_entries().iter().map(|entry| self.path_of(entry)).collect()
    }

    /// Drops deleted files from the ledger, so that we do not claim them if another program
    /// downloads them again.
    pub fn forget_removed(&self) -> io::Result<()> {
        let lines: String = self.live_entries().iter().map(|entry| format!("{entry}\n")).collect();
        write_atomically(&self.ledger(), lines.as_bytes())
    }

    fn live_entries(&self) -> Vec<String> {
        let ledger = fs::read_to_string(self.ledger()).unwrap_or_default();
        let is_there = |entry: &&str| self.path_of(entry).symlink_metadata().is_ok_and(|data| !data.is_dir());
        ledger.lines().filter(|entry| is_plain_path(entry)).filter(is_there).map(String::from).collect()
    }

    fn path_of(&self, entry: &str) -> PathBuf {
        self.folder.join(entry.split('/').collect::<PathBuf>())
    }
}

fn has_weights(snapshot: &Path) -> bool {
    let has = |name: &str| snapshot.join(name).is_file();
    has(WEIGHTS) || shards(snapshot).is_ok_and(|shards| shards.iter().all(|name| has(name)))
}

/// The files that a snapshot's index of weights names.
pub(super) fn shards(snapshot: &Path) -> io::Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_reader(io::BufReader::new(File::open(snapshot.join(INDEX))?))?;
    Ok(index.weight_map.into_values().collect())
}
