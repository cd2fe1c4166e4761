//! What a model remembers of a sequence: one entry for each layer, and the checkpoints to which it can go back.
//!
//! Not every layer can be cut back to any position. So [`SequenceState::rewind`] goes to the nearest earlier position
//! from which all layers can resume, and the caller replays the tokens from there.

mod checkpoints;
mod layer;
mod ring;
#[cfg(test)]
mod tests;

use std::ops::Range;

use checkpoints::Checkpoints;
pub use layer::{LayerState, Part};
pub use ring::{REWIND_MARGIN, RingSize};

use super::Spec;
use crate::compute::{Backend, CACHE_BLOCK, CACHE_PAGE, CacheGroup};

pub struct SequenceState<KvCache> {
    pub layers: Vec<LayerState<KvCache>>,
    length: usize,
    /// Without rings every position can be resumed from, and no checkpoints are taken.
    ring: Option<RingSize>,
    checkpoints: Checkpoints,
}

impl<KvCache> SequenceState<KvCache> {
    pub fn new<B: Backend<KvCache = KvCache>>(spec: &Spec, backend: &mut B) -> Self {
        let ring = RingSize::of(spec, backend);
        let layers = spec.layers.iter().map(|layer| LayerState::new(spec, layer, ring, backend)).collect();
        Self { layers, length: 0, ring, checkpoints: Checkpoints::default() }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The last position up to `position` from which every layer can resume. Position 0 always qualifies.
    pub fn resume_point(&self, position: usize) -> usize {
        let mut position = position.min(self.length);
        loop {
            let agreed = self.layers.iter().fold(position, |position, layer| layer.resume_point(position));
            if agreed == position {
                return position;
            }
            position = agreed;
        }
    }

    /// Cuts the sequence back to the resume point of `position`, and returns that.
    pub fn rewind(&mut self, position: usize) -> usize {
        let reached = self.resume_point(position);
        self.truncate(reached);
        reached
    }

    /// Forgets the positions from `length` on, whether or not the sequence can resume there.
    pub fn truncate(&mut self, length: usize) {
        self.length = length;
        self.checkpoints.truncate(length);
        for layer in &mut self.layers {
            layer.truncate(length);
        }
    }

    /// Records that a pass has brought every layer up to `length`.
    pub fn advance(&mut self, length: usize) {
        let fed = self.length..length;
        for layer in &mut self.layers {
            layer.mark_stored(fed.clone());
        }
        if self.ring.is_some() {
            self.checkpoints.add_intervals(fed);
        }
        self.length = length;
    }

    /// Takes a checkpoint at the end of the sequence, where a turn has ended.
    pub fn checkpoint(&mut self) {
        if self.ring.is_some() {
            self.checkpoints.add_turn_end(self.length);
        }
    }

    /// Returns whether there were any. Their memory is freed by the next reservation.
    pub fn drop_checkpoints(&mut self) -> bool {
        !std::mem::take(&mut self.checkpoints).is_empty()
    }

    /// Lets go of what neither the next pass nor a checkpoint needs, after thinning the checkpoints to their budget.
    pub fn trim(&mut self) {
        let Some(ring) = self.ring else { return };
        let length = self.length;
        self.checkpoints.thin(length, |positions| ring.checkpoint_bytes(positions, length));
        let kept = ring.pages_for(self.checkpoints.positions().chain([length]));
        for layer in &mut self.layers {
            layer.retain_pages(&kept);
        }
    }

    /// The pages that the layers of one part need, to keep what they hold and to store these `positions`.
    fn pages(&self, part: Part, positions: Range<usize>) -> Vec<usize> {
        let Some(layer) = self.layers.iter().find(|layer| layer.part() == part) else { return Vec::new() };
        let mut pages = layer.pages(positions.start);
        if !positions.is_empty() {
            pages.extend(positions.start / CACHE_PAGE..positions.end.div_ceil(CACHE_PAGE));
        }
        pages.sort_unstable();
        pages.dedup();
        pages
    }

    /// What the back end must reserve before one part of a block is restored.
    pub fn demand_to_restore(&mut self, block: usize, part: Part) -> CacheGroup<'_, KvCache> {
        CacheGroup { pages: self.pages(part, positions_of(block)), caches: self.caches_mut(part) }
    }

    /// What the back end must reserve before a pass takes the sequence up to `length`.
    pub fn demand_to_feed(&mut self, length: usize) -> [CacheGroup<'_, KvCache>; 2] {
        let [global_pages, local_pages] = Part::ALL.map(|part| self.pages(part, self.length..length));
        let mut global = CacheGroup { caches: Vec::new(), pages: global_pages };
        let mut local = CacheGroup { caches: Vec::new(), pages: local_pages };
        for layer in &mut self.layers {
            let group = if layer.part() == Part::Global { &mut global } else { &mut local };
            group.caches.push(layer.kv_cache_mut());
        }
        [global, local]
    }

    /// Whether the layers of one part hold all positions of a block that the sequence has reached.
    pub fn holds(&self, block: usize, part: Part) -> bool {
        block * CACHE_BLOCK < self.length && self.layers.iter().all(|layer| layer.part() != part || layer.holds(block))
    }

    pub fn save<B: Backend<KvCache = KvCache>>(&self, backend: &mut B, block: usize, part: Part, out: &mut Vec<u8>) {
        let layers = self.layers.iter().filter(|layer| layer.part() == part);
        backend.save(&Vec::from_iter(layers.map(LayerState::kv_cache)), block, out);
    }

    /// A global part makes its block the last of the sequence. A local part fills in a block that is already there.
    pub fn restore<B: Backend<KvCache = KvCache>>(&mut self, backend: &mut B, block: usize, part: Part, bytes: &[u8]) {
        let positions = positions_of(block);
        backend.restore(&mut self.caches_mut(part), block, bytes);
        if part == Part::Global {
            self.truncate(positions.start);
            self.length = positions.end;
        }
        for layer in self.layers.iter_mut().filter(|layer| layer.part() == part) {
            layer.mark_stored(positions.clone());
        }
    }

    fn caches_mut(&mut self, part: Part) -> Vec<&mut KvCache> {
        self.layers.iter_mut().filter(|layer| layer.part() == part).map(LayerState::kv_cache_mut).collect()
    }
}

fn positions_of(block: usize) -> Range<usize> {
    block * CACHE_BLOCK..(block + 1) * CACHE_BLOCK
}
