//! Quantized weights kept on disk, so that quantizing happens once.
//!
//! A file is one line of JSON and then each matrix's bytes. A file that is damaged or stale is made again.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::compute::Arena;
use crate::compute::cpu::{Isa, Pool};
use crate::compute::exact::Exact;
use crate::compute::packed::{Layout, Packed};
use crate::files::Replacement;
use crate::format::{Encoding, Stack};
use crate::limits::OutOfMemory;
use crate::model::{Quant, Source};
use crate::task::Cancel;

/// Raise this with any change to the layouts or to how weights are rounded.
const VERSION: u32 = 4;
const LONGEST_HEADER: u64 = 16 << 20;
/// Small enough to still be in the processor's cache when it is summed.
const PIECE: usize = 256 << 10;

pub struct PackedFile {
    path: PathBuf,
    recipe: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// A digest of all that went into the weights.
    recipe: String,
    /// Each matrix's layout, and the CRC-32 of its bytes.
    matrices: Vec<(Layout, u32)>,
}

/// What a file holds, as far as its header shows. Reading it needs the model's own files no more.
pub struct Contents<'a> {
    file: &'a PackedFile,
    /// Where the first matrix lies.
    start: u64,
    matrices: Vec<Entry>,
}

struct Entry {
    layout: Layout,
    rows: usize,
    columns: usize,
    checksum: u32,
}

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An exact layout has parameters, and the kernels support only those that the tensor's own type implies.
fn can_hold(layout: Layout, stack: &Stack) -> bool {
    match (layout, stack.encoding()) {
        (Layout::Exact(exact), Some(Encoding::Blocks(blocks))) => exact == Exact::of(blocks),
        (Layout::Exact(exact), _) => exact == Exact::INT8,
        _ => true,
    }
}

impl Source {
    /// What the names of this model's packed files start with.
    pub(super) fn packed_prefix(&self) -> String {
        let path = self.path().canonicalize().unwrap_or_else(|_| self.path().to_owned());
        digest(path.as_os_str().as_encoded_bytes())
    }

    /// The files in `cache_dir` that hold this model's packed weights.
    pub fn packed_files(&self, cache_dir: &Path) -> Vec<PathBuf> {
        let prefix = self.packed_prefix();
        let entries = fs::read_dir(cache_dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .map(|entry| entry.path())
            .collect()
    }
}

impl PackedFile {
    /// A file written with another `recipe` is stale.
    pub fn new(folder: &Path, source: &Source, quant: Quant, isa: Isa, recipe: &impl Serialize) -> Self {
        // Rounding for narrow sums differs, and a shared home folder may see both kinds of processor.
        let name =
            format!("{}-{quant:?}{}.packed", source.packed_prefix(), if isa.is_narrow() { "-narrow" } else { "" });
        let recipe = digest(&serde_json::to_vec(&(VERSION, &name, recipe)).unwrap_or_default());
        Self { path: folder.join(name.to_lowercase()), recipe }
    }

    /// Gives nothing unless the file is there, fresh, and long enough for the `stored` matrices.
    pub fn open(&self, stored: &[&Stack]) -> Option<Contents<'_>> {
        let mut line = Vec::new();
        BufReader::new(File::open(&self.path).ok()?.take(LONGEST_HEADER)).read_until(b'\n', &mut line).ok()?;
        let header: Header = serde_json::from_slice(&line).ok()?;
        if header.recipe != self.recipe || header.matrices.len() != stored.len() {
            return None;
        }
        let entry = |(&(layout, checksum), stack): (&(Layout, u32), &&Stack)| {
            can_hold(layout, stack).then(|| Entry { layout, rows: stack.rows(), columns: stack.columns(), checksum })
        };
        let matrices = header.matrices.iter().zip(stored).map(entry).collect::<Option<_>>()?;
        let contents = Contents { file: self, start: line.len() as u64, matrices };
        (contents.bytes() <= self.path.metadata().ok()?.len()).then_some(contents)
    }

    /// Returns the checksum. Reading rather than mapping puts the weights in huge pages, out of any writer's reach.
    fn read_part(&self, offset: u64, bytes: &mut [u8], cancel: &Cancel) -> io::Result<u32> {
        let mut file = File::open(&self.path)?;
        let mut checksum = crc32fast::Hasher::new();
        file.seek(SeekFrom::Start(offset))?;
        for piece in bytes.chunks_mut(PIECE) {
            cancel.check().map_err(io::Error::other)?;
            file.read_exact(piece)?;
            checksum.update(piece);
        }
        Ok(checksum.finalize())
    }

    /// The file is not synced, since the checksums detect what a crash leaves unwritten.
    pub fn write(&self, matrices: &[&Packed], cancel: &Cancel) -> io::Result<()> {
        let check = || cancel.check().map_err(io::Error::other);
        let describe = |matrix: &&Packed| check().map(|()| (matrix.layout, crc32fast::hash(&matrix.bytes)));
        let header =
            Header { recipe: self.recipe.clone(), matrices: matrices.iter().map(describe).collect::<io::Result<_>>()? };
        let mut file = Replacement::of(&self.path)?;
        file.write_all((serde_json::to_string(&header)? + "\n").as_bytes())?;
        for piece in matrices.iter().flat_map(|matrix| matrix.bytes.chunks(32 * PIECE)) {
            check()?;
            file.write_all(piece)?;
        }
        file.finish_unsynced()
    }
}

impl Contents<'_> {
    pub fn bytes(&self) -> u64 {
        self.matrices.iter().map(|entry| Packed::size(entry.layout, entry.rows, entry.columns) as u64).sum()
    }

    /// The matrices as they were packed, unless one is damaged.
    pub fn read(&self, pool: &mut Pool) -> Result<Option<Vec<Packed>>, OutOfMemory> {
        let mut arena = Arena::expecting(self.bytes());
        let zeroed = |entry: &Entry| Packed::zeroed(entry.layout, entry.rows, entry.columns, &mut arena);
        let mut matrices: Vec<_> = self.matrices.iter().map(zeroed).collect::<Result<_, _>>()?;
        let mut end = self.start;
        let mut parts: Vec<_> = (matrices.iter_mut().zip(&self.matrices))
            .map(|(matrix, entry)| {
                end += matrix.bytes.len() as u64;
                (end - matrix.bytes.len() as u64, &mut matrix.bytes[..], entry.checksum)
            })
            .collect();
        // The largest matrices go first, so that the threads finish together.
        parts.sort_by_key(|(_, bytes, _)| usize::MAX - bytes.len());
        let sound = AtomicUsize::new(0);
        let cancel = pool.cancel.clone();
        pool.for_each(parts.into_iter(), usize::MAX, |_, (offset, bytes, checksum)| {
            if self.file.read_part(offset, bytes, &cancel).is_ok_and(|found| found == checksum) {
                sound.fetch_add(1, Ordering::Relaxed);
            }
        });
        Ok((sound.into_inner() == matrices.len()).then_some(matrices))
    }
}
