//! The key/value caches of long conversations, kept on disk so that reopening one is quick.
//!
//! A file holds one block of positions and then a checksum, and is named `CONVERSATION-ENGINE-TOKENS`. The last part
//! digests every token up to the block's end. So a file never changes, a turn adds only its own blocks, and any prompt
//! finds the blocks that it starts with. Whatever goes wrong here costs only time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::PrefixCache;
use crate::id::Id;
use crate::model::CACHE_BLOCK;
use crate::task::Cancel;
use crate::text::TokenId;

/// Fewer tokens than this are read again in a moment.
const SHORTEST: usize = 256;
/// Between two of these, a write can be stopped.
const PIECE: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct DiskCache {
    folder: PathBuf,
    /// In bytes, for all conversations together.
    limit: u64,
    /// The last file of the last save. Nothing is written again until the conversation changes.
    saved: Option<String>,
}

impl DiskCache {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, saved: None }
    }

    /// Deletes a conversation's files. Whatever may be saving it must have been cancelled first.
    pub fn remove(folder: &Path, conversation: Id) {
        for (_, file) in files(folder).filter(|(name, _)| name.starts_with(&format!("{conversation}-"))) {
            let _ = fs::remove_file(file.path());
        }
    }

    /// Gives `prefix_cache` as much of the start of `ids` as it lacks and the disk has.
    pub fn restore(&mut self, prefix_cache: &mut PrefixCache, ids: &[TokenId], cancel: &Cancel) {
        let first = prefix_cache.shared(ids) / CACHE_BLOCK;
        if first == ids.len() / CACHE_BLOCK {
            return;
        }
        let found: HashMap<_, _> =
            files(&self.folder).filter_map(|(name, file)| Some((name.split_once('-')?.1.to_owned(), file))).collect();
        let mut bytes = vec![0; prefix_cache.info().block_bytes()];
        for (block, key) in keys(prefix_cache, ids).iter().enumerate().skip(first) {
            let Some(file) = found.get(key).filter(|_| cancel.check().is_ok()) else { return };
            if !read(&file.path(), key, &mut bytes).is_ok_and(|is_sound| is_sound) {
                let _ = fs::remove_file(file.path());
                self.saved = None;
                return;
            }
            // A sound file stays, even if there is no memory for it now.
            if !prefix_cache.restore(&ids[..(block + 1) * CACHE_BLOCK], &bytes) {
                return;
            }
        }
    }

    /// Writes the whole blocks of `ids` that `prefix_cache` holds and the disk lacks, and marks the others as used.
    pub fn save(&mut self, conversation: Id, prefix_cache: &mut PrefixCache, ids: &[TokenId], cancel: &Cancel) {
        let ids = &ids[..prefix_cache.shared(ids)];
        let (keys, size) = (keys(prefix_cache, ids), (prefix_cache.info().block_bytes() + size_of::<u32>()) as u64);
        let names: Vec<_> = keys.iter().map(|key| format!("{conversation}-{key}")).collect();
        if ids.len() < SHORTEST || names.last().is_none_or(|last| self.saved.as_ref() == Some(last)) {
            return;
        }
        // Of a conversation that is over the limit by itself, the start is worth keeping.
        let kept = &names[..names.len().min((self.limit / size).try_into().unwrap_or(usize::MAX))];
        let (own, fresh) = (format!("{conversation}-"), prefix_cache.fingerprint().unwrap_or_default());
        let is_stale = |name: &str| name.strip_prefix(&own).is_some_and(|key| !key.starts_with(fresh));
        self.make_room(kept, size, is_stale);

        let now = SystemTime::now();
        let _ = kept.iter().zip(&keys).enumerate().try_for_each(|(block, (name, key))| {
            let path = self.folder.join(name);
            if !path.exists() {
                let bytes = prefix_cache.save(block).ok_or(io::ErrorKind::NotFound)?;
                self.write(&path, &own, [&bytes, &checksum(key, &bytes)], cancel)?;
            }
            // A block is of no use without those before it, so later ones count as older, and leave first.
            File::options().write(true).open(path)?.set_modified(now - Duration::from_micros(block as u64))
        });
        self.saved = names.last().filter(|_| cancel.check().is_ok()).cloned();
    }

    /// The next save looks at the disk even if nothing has changed.
    pub fn look_again(&mut self) {
        self.saved = None;
    }

    /// Deletes stale files, then the least recently used, until there is room for the `kept`, each of this `size`.
    fn make_room(&self, kept: &[String], size: u64, is_stale: impl Fn(&str) -> bool) {
        let kept: HashSet<_> = kept.iter().collect();
        let mut others: Vec<_> = files(&self.folder)
            .filter(|(name, _)| !kept.contains(name))
            .filter_map(|(name, file)| Some((name, file.metadata().ok()?)))
            .collect();
        others.sort_by_key(|(_, facts)| std::cmp::Reverse(facts.modified().ok()));
        let mut used = kept.len() as u64 * size;
        for (name, facts) in others {
            used += if is_stale(&name) { 0 } else { facts.len() };
            if is_stale(&name) || used > self.limit {
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
    }

    /// The checksum finds what a crash leaves unwritten, so nothing waits for the disk.
    fn write(&self, path: &Path, prefix: &str, parts: [&[u8]; 2], cancel: &Cancel) -> io::Result<()> {
        let check = || cancel.check().map_err(io::Error::other);
        fs::create_dir_all(&self.folder)?;
        // Only its owner can read it. If a kill leaves it behind, its name still ties it to its conversation.
        let mut file = tempfile::NamedTempFile::with_prefix_in(prefix, &self.folder)?;
        for piece in parts.iter().flat_map(|part| part.chunks(PIECE)) {
            check()?;
            file.write_all(piece)?;
        }
        file.persist(path)?;
        // The conversation may just have been removed, by someone who saw neither name.
        check().inspect_err(|_| drop(fs::remove_file(path)))
    }
}

fn files(folder: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}

/// `ENGINE-TOKENS` for each whole block of `ids`, or nothing if the engine cannot save.
fn keys(prefix_cache: &PrefixCache, ids: &[TokenId]) -> Vec<String> {
    let Some(engine) = prefix_cache.fingerprint() else { return Vec::new() };
    let mut tokens = Sha256::new();
    let key = |block| {
        tokens.update(bytemuck::cast_slice::<TokenId, u8>(block));
        let [digest, _]: [u128; 2] = bytemuck::cast(<[u8; 32]>::from(tokens.clone().finalize()));
        format!("{engine}-{digest:032x}")
    };
    ids.chunks_exact(CACHE_BLOCK).map(key).collect()
}

/// It covers the key, so that a sound file under another's name is found out too.
fn checksum(key: &str, bytes: &[u8]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key.as_bytes());
    sum.update(bytes);
    sum.finalize().to_le_bytes()
}

/// Fills `bytes`, and says whether they are what was saved under `key`.
fn read(path: &Path, key: &str, bytes: &mut [u8]) -> io::Result<bool> {
    let (mut file, mut rest) = (File::open(path)?, Vec::new());
    file.read_exact(bytes)?;
    file.take(size_of::<u32>() as u64 + 1).read_to_end(&mut rest)?;
    Ok(rest == checksum(key, bytes))
}
