//! Prefetches quantized weights at an even pace, from each stream in turn. Bursts of prefetches
//! would stall the kernel.

use crate::compute::cpu::simd::prefetch;
use crate::compute::packed::QUADS;

/// How many bytes ahead to prefetch when each strip is read only once.
const DISTANCE: usize = 1024;

/// The prefetch schedule of one product, which works on `streams` adjacent strips at a time and
/// reads each `visits` times.
pub struct Pace {
    /// The offset to prefetch at each of the kernel's steps through a tile. A lookup is cheaper
    /// there than computing it.
    offsets: [usize; 2 * QUADS],
    per_tile: usize,
    strip_bytes: usize,
    visits: usize,
}

pub struct Prefetch<'a> {
    pace: &'a Pace,
    address: usize,
}

impl Pace {
    pub fn new(strip_bytes: usize, tiles_per_strip: usize, streams: usize, visits: usize) -> Self {
        let share = strip_bytes.div_ceil(tiles_per_strip * visits);
        let offset = |step: usize| step % streams * strip_bytes + step / streams * share / (2 * QUADS);
        Self { offsets: std::array::from_fn(offset), per_tile: share.div_ceil(streams), strip_bytes, visits }
    }

    /// When a strip is read several times, each visit prefetches its share of the next strip.
    #[inline(always)]
    pub fn start(&self, strips: &[u8], visit: usize) -> Prefetch<'_> {
        let distance = if self.visits == 1 { DISTANCE } else { self.strip_bytes * (self.visits + visit) / self.visits };
        Prefetch { pace: self, address: strips.as_ptr().addr() + distance }
    }
}

impl Prefetch<'_> {
    #[inline(always)]
    pub fn at(&self, step: usize) {
        prefetch(self.address + self.pace.offsets[step]);
    }

    #[inline(always)]
    pub fn next_tile(&mut self) {
        self.address += self.pace.per_tile;
    }
}
