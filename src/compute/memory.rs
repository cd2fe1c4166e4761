//! Large, zeroed, aligned memory in huge pages, which stream faster than small ones.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use crate::limits::{self, OutOfMemory};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// A mapping is freed only with its last block. Limiting its size lets memory be freed gradually as
/// weights move to a GPU.
const LARGEST_SHARED_MAPPING: usize = 128 * HUGE_PAGE;

/// Allocates blocks from shared mappings, so that blocks smaller than a huge page still lie in one.
#[derive(Debug, Default)]
pub struct Arena {
    /// The bytes that are still to be taken. Beyond them, each block gets a mapping of its own.
    expected: usize,
    /// The current mapping, and how many of its bytes are taken.
    current: Option<(Arc<MmapRaw>, usize)>,
}

/// Bytes that start on a cache line.
#[derive(Debug)]
pub struct Block {
    mapping: Arc<MmapRaw>,
    start: usize,
    length: usize,
}

impl Arena {
    /// Creates an arena for about `bytes` in all. The estimate matters, because even untouched
    /// pages count against `ulimit`.
    pub fn expecting(bytes: u64) -> Self {
        Self { expected: bytes.try_into().unwrap_or(usize::MAX), current: None }
    }

    pub fn take(&mut self, length: usize) -> Result<Block, OutOfMemory> {
        let (mapping, start) = match self.current.take() {
            Some((mapping, taken)) if taken + length <= mapping.len() => (mapping, taken),
            _ => {
                let bytes = length.max(self.expected.min(LARGEST_SHARED_MAPPING));
                limits::check_limits(bytes as u64)?;
                (map(bytes)?, 0)
            }
        };
        self.expected = self.expected.saturating_sub(length);
        self.current = Some((mapping.clone(), (start + length).next_multiple_of(CACHE_LINE)));
        Ok(Block { mapping, start, length })
    }
}

fn map(bytes: usize) -> Result<Arc<MmapRaw>, OutOfMemory> {
    let mapping = MmapMut::map_anon(Block::footprint(bytes)).map_err(|_| limits::refusal())?;
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Ok(Arc::new(mapping.into()))
}

impl Block {
    /// A block whose memory goes back to the system when it is dropped. The caller checks that there is room for it.
    pub fn new(length: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { mapping: map(length)?, start: 0, length })
    }

    /// Blocks that share one mapping, and so its huge pages. It goes back to the system with the last of them.
    pub fn several(lengths: &[usize]) -> Result<Vec<Self>, OutOfMemory> {
        let mapping = map(lengths.iter().map(|length| length.next_multiple_of(CACHE_LINE)).sum())?;
        let mut blocks = Vec::new();
        let mut start = 0;
        for &length in lengths {
            blocks.push(Self { mapping: mapping.clone(), start, length });
            start += length.next_multiple_of(CACHE_LINE);
        }
        Ok(blocks)
    }

    /// The bytes that [`Self::new`] maps.
    pub fn footprint(length: usize) -> usize {
        // Linux aligns a mapping to a huge page only if its length is a multiple of one.
        if length > HUGE_PAGE { length.next_multiple_of(HUGE_PAGE) } else { length.max(1) }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which `self` keeps alive, and the arena gave it to no other block.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().add(self.start), self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` is the only way to these bytes.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.as_mut_ptr().add(self.start), self.length) }
    }
}
