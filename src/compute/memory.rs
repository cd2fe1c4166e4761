//! Large, zeroed, aligned memory in huge pages, which stream faster than small ones.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Cuts blocks from shared mappings, so that blocks smaller than a huge page still lie in one.
#[derive(Debug)]
pub struct Arena {
    mapping_bytes: usize,
    /// The mapping being cut, and how much of it is taken.
    current: Option<(Arc<MmapRaw>, usize)>,
}

/// Bytes that start on a cache line.
#[derive(Debug)]
pub struct Block {
    mapping: Arc<MmapRaw>,
    start: usize,
    length: usize,
}

impl Default for Arena {
    /// Pages cost nothing until they are touched, so mappings can be generous.
    fn default() -> Self {
        Self { mapping_bytes: 128 * HUGE_PAGE, current: None }
    }
}

impl Arena {
    pub fn take(&mut self, length: usize) -> Block {
        let (mapping, start) = match self.current.take() {
            Some((mapping, taken)) if taken + length <= mapping.len() => (mapping, taken),
            _ => (Arc::new(map(length.max(self.mapping_bytes))), 0),
        };
        self.current = Some((mapping.clone(), (start + length).next_multiple_of(CACHE_LINE)));
        Block { mapping, start, length }
    }
}

fn map(bytes: usize) -> MmapRaw {
    // Linux starts a mapping on a huge page only if its length is a whole number of them.
    let bytes = if bytes > HUGE_PAGE { bytes.next_multiple_of(HUGE_PAGE) } else { bytes.max(1) };
    let Ok(mapping) = MmapMut::map_anon(bytes) else {
        handle_alloc_error(Layout::array::<u8>(bytes).unwrap_or(Layout::new::<u8>()))
    };
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    mapping.into()
}

impl Block {
    /// A block whose memory goes back to the system when it is dropped.
    pub fn new(length: usize) -> Self {
        Arena { mapping_bytes: 0, current: None }.take(length)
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
