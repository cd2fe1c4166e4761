//! Prefetches the next matrix while a thread waits for the others, so that memory is not idle
//! between operations.

use std::ops::Range;

use super::matmul::streams;
use super::simd::prefetch;
use crate::compute::packed::{Packed, STRIP};

/// About half of a core's own cache.
const MOST_BYTES: usize = 256 << 10;
const CACHE_LINE: usize = 64;
/// The bytes that are prefetched from each stream before checking for work again.
const TURN: usize = 2 * CACHE_LINE;

/// The address of a matrix, and how its product with a few tokens is split into tasks. It is only a
/// hint, so it may be stale.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lookahead {
    address: usize,
    strip_bytes: usize,
    streams: usize,
    tasks: usize,
}

impl Lookahead {
    pub fn new(matrix: &Packed, threads: usize) -> Self {
        let first = matrix.strips::<u8>(0..1);
        let streams = streams(matrix, threads);
        Self {
            address: first.as_ptr().addr(),
            strip_bytes: first.len(),
            streams,
            tasks: matrix.rows.div_ceil(STRIP * streams),
        }
    }

    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// Prefetches the start of what `tasks` will read, for as long as `is_idle` returns true.
    pub fn fetch(&self, tasks: Range<usize>, is_idle: impl Fn() -> bool) {
        let turns = tasks.flat_map(|task| {
            let start = self.address + task * self.streams * self.strip_bytes;
            (start..start + self.strip_bytes).step_by(TURN)
        });
        for turn in turns.take(MOST_BYTES / TURN / self.streams.max(1)).take_while(|_| is_idle()) {
            for stream in 0..self.streams {
                (0..TURN).step_by(CACHE_LINE).for_each(|line| prefetch(turn + stream * self.strip_bytes + line));
            }
        }
    }
}
