//! Read-only memory maps of model files.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use memmap2::Mmap;

use super::FileError;
use crate::limits;

/// A file's length and modification time, which detect a change without reading the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self { length: metadata.len(), modified: metadata.modified().ok() }
    }
}

/// A file's bytes. Maps live only while a model loads: the engine keeps copies, so that a file may be rewritten
/// under a running chat.
#[derive(Debug)]
pub struct MappedFile {
    path: PathBuf,
    file: File,
    stamp: Stamp,
    /// The offset of the first tensor in which a NaN or infinite weight was found.
    pub(super) bad_weight: OnceLock<usize>,
    /// This is declared before `map`, so that it is dropped first.
    #[cfg(unix)]
    guard: super::guard::Guard,
    map: Mmap,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Arc<Self>, FileError> {
        let open = || {
            // Opening a pipe would wait for a writer.
            if !path.metadata()?.is_file() {
                return Err(std::io::Error::other("is not a plain file"));
            }
            let file = File::open(path)?;
            let stamp = file.metadata()?.into();
            // SAFETY: the map is only read, and any bytes are valid numbers. A writer could still change them
            // meanwhile, which `check` reports before they are used.
            let map = unsafe { Mmap::map(&file) }.map_err(|error| match error.kind() {
                ErrorKind::OutOfMemory => std::io::Error::other(limits::refusal()),
                _ => error,
            })?;
            // SAFETY: the two are kept together, the guard is dropped first, and zeros are just another change.
            #[cfg(unix)]
            let guard = unsafe { super::guard::Guard::new(&map) };
            Ok(Arc::new(Self {
                path: path.to_owned(),
                file,
                stamp,
                bad_weight: OnceLock::new(),
                #[cfg(unix)]
                guard,
                map,
            }))
        };
        open().map_err(|error: std::io::Error| FileError::new(path, error))
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn error(&self, problem: impl ToString) -> FileError {
        FileError::new(&self.path, problem)
    }

    /// A repository that was cloned without Git LFS has short texts in place of its weights.
    pub(super) fn refuse_pointer(&self) -> Result<(), FileError> {
        if self.starts_with(b"version https://git-lfs") {
            return Err(self.error("is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"));
        }
        Ok(())
    }

    /// Checks that what has been read is valid: the file did not change, and all the weights were
    /// finite.
    pub fn check(&self) -> Result<(), FileError> {
        if !self.file.metadata().is_ok_and(|now| Stamp::from(now) == self.stamp) {
            return Err(self.changed());
        }
        #[cfg(unix)]
        if self.guard.is_torn() {
            return Err(self.error("could not be read to its end; check its disk, and load it again"));
        }
        if let Some(offset) = self.bad_weight.get() {
            return Err(self.error(format!(
                "has a weight that is NaN or infinite, in the tensor at byte {offset}; download or export it again"
            )));
        }
        Ok(())
    }

    pub fn changed(&self) -> FileError {
        self.error("changed while it was being read; load it again once it is written")
    }

    /// Drops the pages of `range` from this process's resident memory. They can still be read.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub(super) fn evict(&self, range: Range<usize>) {
        // SAFETY: pages of a shared, read-only file map come back from the file with the same contents.
        #[cfg(unix)]
        let _ =
            unsafe { self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}
