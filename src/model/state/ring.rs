//! Which positions a layer with a sliding window holds.
//!
//! Its KV cache is a ring of pages: a page that the window has left is reused or freed. A checkpoint copies nothing. It
//! only keeps the pages of its own window out of the ring, so checkpoints that lie close together share most pages.

use std::ops::Range;

use super::checkpoints;
use crate::compute::{Backend, CACHE_BLOCK, CACHE_PAGE};
use crate::model::Spec;

/// A sequence can always go back this far without a replay, from the start of its last pass or from a checkpoint. That
/// covers rejected drafts, and going back to the start of a block.
pub const REWIND_MARGIN: usize = CACHE_BLOCK;
const BLOCKS_IN_PAGE: usize = CACHE_PAGE / CACHE_BLOCK;

/// The sizes of a model's rings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RingSize {
    /// The longest window of any layer. All rings hold the same positions, so that they are saved together.
    pub window: usize,
    /// For all windowed layers together.
    pub bytes_per_position: u64,
}

impl RingSize {
    /// `None` if every layer keeps every position on this back end.
    pub(in crate::model) fn of<B: Backend>(spec: &Spec, backend: &B) -> Option<Self> {
        let layers = || spec.attention_layers().filter(|layer| B::FREES_PAGES && layer.slides_within(spec.context));
        let window = layers().filter_map(|layer| layer.window).max()?;
        let bytes_per_position = layers().map(|layer| backend.kv_bytes_per_position(layer.heads) as u64).sum();
        Some(Self { window, bytes_per_position })
    }

    /// Resuming at the end of a block, or one token before it, needs the local parts of this many blocks up to there.
    pub fn blocks(self) -> usize {
        self.window.div_ceil(CACHE_BLOCK)
    }

    /// The most that the rings and checkpoints of a sequence of this `length` take, with passes of `batch` rows.
    pub fn most_bytes(self, length: usize, batch: usize) -> u64 {
        let pages = (self.window + REWIND_MARGIN + batch).div_ceil(CACHE_PAGE) + 1;
        (length as u64 * self.bytes_per_position).min(self.page_bytes() * pages as u64 + checkpoints::BUDGET_BYTES)
    }

    fn page_bytes(self) -> u64 {
        CACHE_PAGE as u64 * self.bytes_per_position
    }

    /// The first stored position that resuming at `position` needs. Even a window of one token needs the last, since
    /// a block counts as held only from its start.
    fn first_needed(self, position: usize) -> usize {
        position.saturating_sub((self.window - 1).max(1))
    }

    /// The pages that are kept for resuming at or just before each of the `positions`, in ascending order.
    pub(super) fn pages_for(self, positions: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut pages = Vec::new();
        for position in positions {
            let start = self.first_needed(position.saturating_sub(REWIND_MARGIN));
            pages.extend(start / CACHE_PAGE..position.div_ceil(CACHE_PAGE));
        }
        pages.sort_unstable();
        pages.dedup();
        pages
    }

    /// What checkpoints at these `positions` keep beyond the ring of a sequence of this `length`.
    pub(super) fn checkpoint_bytes(self, positions: &[usize], length: usize) -> u64 {
        let all = self.pages_for(positions.iter().copied().chain([length]));
        (all.len() - self.pages_for([length]).len()) as u64 * self.page_bytes()
    }
}

pub struct Ring {
    size: RingSize,
    /// For each block, whether the cache holds those of its positions that the sequence has reached.
    held: Vec<bool>,
}

impl Ring {
    pub(super) fn new(size: RingSize) -> Self {
        Self { size, held: Vec::new() }
    }

    pub(super) fn holds(&self, block: usize) -> bool {
        self.held.get(block) == Some(&true)
    }

    /// The last position up to `position` whose whole window is held.
    pub(super) fn resume_point(&self, mut position: usize) -> usize {
        loop {
            let mut needed = self.size.first_needed(position) / CACHE_BLOCK..position.div_ceil(CACHE_BLOCK);
            match needed.find(|&block| !self.holds(block)) {
                Some(missing) => position = missing * CACHE_BLOCK,
                None => return position,
            }
        }
    }

    pub(super) fn pages(&self) -> Vec<usize> {
        let pages = self.held.chunks(BLOCKS_IN_PAGE).enumerate();
        pages.filter(|(_, blocks)| blocks.contains(&true)).map(|(page, _)| page).collect()
    }

    pub(super) fn mark_stored(&mut self, positions: Range<usize>) {
        let blocks = positions.start / CACHE_BLOCK..positions.end.div_ceil(CACHE_BLOCK);
        self.held.resize(self.held.len().max(blocks.end), false);
        self.held[blocks].fill(true);
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.held.truncate(length.div_ceil(CACHE_BLOCK));
    }

    pub(super) fn retain_pages(&mut self, pages: &[usize]) {
        for (page, blocks) in self.held.chunks_mut(BLOCKS_IN_PAGE).enumerate() {
            if blocks.contains(&true) && pages.binary_search(&page).is_err() {
                blocks.fill(false);
            }
        }
    }
}
