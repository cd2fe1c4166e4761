//! The KV caches of long conversations, kept on disk so that reopening one is quick.
//!
//! A file holds one part of a block of positions and then a checksum, and is named `CONVERSATION-ENGINE-TOKENS`, with
//! `-local` added for a local part. `TOKENS` digests every token up to the block's end. So a file never changes, a turn
//! adds only its own blocks, and any prompt finds the blocks that it starts with. A failure here costs only time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::{PrefixCache, SEQUENCE};
use crate::id::Id;
use crate::model::{CACHE_BLOCK, EngineInfo, Part};
use crate::task::Cancel;
use crate::text::TokenId;

/// Shorter conversations are not saved, since their prefill takes only a moment.
const SHORTEST: usize = 256;
/// A write can be cancelled after every so many bytes.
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
        let keys = keys(prefix_cache, ids);
        let has = |block: usize, part| found.contains_key(&key_of_part(&keys[block], part));
        let in_memory = (prefix_cache.in_common(SEQUENCE, ids) / CACHE_BLOCK).min(keys.len());
        let global = (in_memory..keys.len()).find(|&block| !has(block, Part::Global)).unwrap_or(keys.len());
        let has_window = |&blocks: &usize| {
            prefix_cache.info().local_blocks(blocks).all(|block| block < first || has(block, Part::Local))
        };
        let Some(blocks) = (first + 1..=global).rfind(has_window) else { return };

        for (part, lacking) in prefix_cache.lacking(SEQUENCE, ids, blocks) {
            let mut bytes = vec![0; prefix_cache.info().block_bytes(part)];
            for block in lacking {
                let key = key_of_part(&keys[block], part);
                let Some(file) = found.get(&key).filter(|_| cancel.check().is_ok()) else { return };
                if !read(&file.path(), &key, &mut bytes).is_ok_and(|is_intact| is_intact) {
                    let _ = fs::remove_file(file.path());
                    self.saved = None;
                    return;
                }
                // An intact file stays, even if there is no memory for it now.
                if !prefix_cache.restore(SEQUENCE, ids, block, part, &bytes) {
                    return;
                }
            }
        }
    }

    /// Writes what the disk lacks to resume after the last whole block of `ids` that `prefix_cache` holds, and marks
    /// the rest of that as used. The local parts of earlier turns stay until they are the least recently used.
    pub fn save(&mut self, conversation: Id, prefix_cache: &mut PrefixCache, ids: &[TokenId], cancel: &Cancel) {
        let ids = &ids[..prefix_cache.shared(ids)];
        let keys = keys(prefix_cache, ids);
        let own = format!("{conversation}-");
        let last = keys.last().map(|key| format!("{own}{key}"));
        if ids.len() < SHORTEST || last.is_none() || last == self.saved {
            return;
        }
        // Of a conversation that is over the limit by itself, the start is worth keeping.
        let info = prefix_cache.info();
        let blocks = (0..=keys.len()).rfind(|&blocks| bytes_to_resume(info, blocks) <= self.limit).unwrap_or(0);
        let global = (0..blocks).map(|block| (block, Part::Global));
        let parts: Vec<_> = global.chain(info.local_blocks(blocks).map(|block| (block, Part::Local))).collect();
        let kept = parts.iter().map(|&(block, part)| own.clone() + &key_of_part(&keys[block], part)).collect();
        let fresh = prefix_cache.fingerprint().unwrap_or_default();
        let is_stale = |name: &str| name.strip_prefix(&own).is_some_and(|key| !key.starts_with(fresh));
        self.make_room(&kept, bytes_to_resume(info, blocks), is_stale);

        let now = SystemTime::now();
        let _ = parts.into_iter().try_for_each(|(block, part)| {
            let key = key_of_part(&keys[block], part);
            let path = self.folder.join(format!("{own}{key}"));
            if !path.exists() {
                let Some(bytes) = prefix_cache.save(block, part) else { return Ok(()) };
                self.write(&path, &own, [&bytes, &checksum(&key, &bytes)], cancel)?;
            }
            // A block is of no use without those before it, so later ones count as older, and leave first.
            File::options().write(true).open(path)?.set_modified(now - Duration::from_micros(block as u64))
        });
        self.saved = last.filter(|_| cancel.check().is_ok());
    }

    /// The next save looks at the disk even if nothing has changed.
    pub fn look_again(&mut self) {
        self.saved = None;
    }

    /// Deletes stale files, then the least recently used, until there is room for the `kept`, of these `bytes`.
    fn make_room(&self, kept: &HashSet<String>, bytes: u64, is_stale: impl Fn(&str) -> bool) {
        let mut others: Vec<_> = files(&self.folder)
            .filter(|(name, _)| !kept.contains(name))
            .filter_map(|(name, file)| Some((name, file.metadata().ok()?)))
            .collect();
        others.sort_by_key(|(_, facts)| std::cmp::Reverse(facts.modified().ok()));
        let mut used = bytes;
        for (name, facts) in others {
            used += if is_stale(&name) { 0 } else { facts.len() };
            if is_stale(&name) || used > self.limit {
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
    }

    /// The file is not synced, since the checksum detects what a crash leaves unwritten.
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
        // The conversation may have been deleted during the rename, which would have missed this file.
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

fn key_of_part(key: &str, part: Part) -> String {
    match part {
        Part::Global => key.into(),
        Part::Local => format!("{key}-local"),
    }
}

/// The size of the files that it takes to resume after so many `blocks`.
fn bytes_to_resume(info: &EngineInfo, blocks: usize) -> u64 {
    let file = |part| (info.block_bytes(part) + size_of::<u32>()) as u64;
    blocks as u64 * file(Part::Global) + info.local_blocks(blocks).len() as u64 * file(Part::Local)
}

/// The checksum covers the key, so that it also detects an intact file under the wrong name.
fn checksum(key: &str, bytes: &[u8]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key.as_bytes());
    sum.update(bytes);
    sum.finalize().to_le_bytes()
}

/// Fills `bytes`, and says whether they are what was saved under `key`.
fn read(path: &Path, key: &str, bytes: &mut [u8]) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut rest = Vec::new();
    file.read_exact(bytes)?;
    file.take(size_of::<u32>() as u64 + 1).read_to_end(&mut rest)?;
    Ok(rest == checksum(key, bytes))
}
