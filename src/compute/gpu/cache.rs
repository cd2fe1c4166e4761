//! The KV cache of one layer of one sequence, on the device. `shaders/cache.wgsl` gives their order.

use super::device::{Device, Memory};
use super::kernel::THREADS;
use crate::compute::{CACHE_BLOCK, Heads};

/// Raised whenever saved blocks change their meaning.
pub const CACHE_VERSION: u32 = 1;
/// The positions that one workgroup attends to.
pub const SPAN: usize = THREADS;
const _: () = assert!(SPAN.is_multiple_of(CACHE_BLOCK));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub heads: Heads,
    /// Numbers are f32, and not f16.
    pub is_precise: bool,
}

impl Shape {
    pub fn position_bytes(self) -> usize {
        2 * self.heads.key_value * self.heads.size * if self.is_precise { 4 } else { 2 }
    }
}

pub struct KvCache {
    pub shape: Shape,
    /// As many whole spans as fit a binding. Most contexts need only one page.
    pub page_positions: usize,
    /// All but the last have their full size.
    pub pages: Vec<Memory>,
}

impl KvCache {
    pub fn new(device: &Device, shape: Shape) -> Self {
        let spans = device.abilities.largest_binding / (SPAN * shape.position_bytes());
        Self { shape, page_positions: spans.max(1) * SPAN, pages: Vec::new() }
    }

    /// Makes room for so many `positions`. A page grows by half, so moves are rare.
    pub fn reserve(&mut self, device: &mut Device, positions: usize) {
        let pages = &mut self.pages;
        let position_bytes = self.shape.position_bytes();
        for index in pages.len().saturating_sub(1)..positions.div_ceil(self.page_positions) {
            let needed = self.page_positions.min(positions - index * self.page_positions);
            let held = pages.get(index).map_or(0, |page| page.size() as usize / position_bytes);
            if needed <= held {
                continue;
            }
            let roomy = needed.max(held + held / 2).next_multiple_of(SPAN).min(self.page_positions);
            let grown = device.allocate(roomy * position_bytes);
            if let Some(old) = pages.drain(index..).next() {
                device.copy((&old, 0), (&grown, 0), held * position_bytes);
                // Otherwise every layer's old page would live to the end of the pass.
                device.hand_over();
            }
            pages.push(grown);
        }
    }

    fn block_bytes(&self) -> usize {
        CACHE_BLOCK * self.shape.position_bytes()
    }

    fn locate(&self, block: usize) -> (&Memory, usize) {
        let blocks = self.page_positions / CACHE_BLOCK;
        (&self.pages[block / blocks], block % blocks * self.block_bytes())
    }
}

/// Layers of one shape are read together, since each read waits for the device.
pub fn save(device: &mut Device, caches: &[&KvCache], block: usize, out: &mut Vec<u8>) {
    for alike in caches.chunk_by(|a, b| a.shape == b.shape) {
        let blocks = Vec::from_iter(alike.iter().map(|cache| cache.locate(block)));
        device.receive(&blocks, alike[0].block_bytes(), |bytes| out.extend_from_slice(bytes));
    }
}

pub fn restore(device: &mut Device, caches: &mut [&mut KvCache], block: usize, mut bytes: &[u8]) {
    for cache in caches {
        let (share, rest) = bytes.split_at(cache.block_bytes());
        cache.reserve(device, (block + 1) * CACHE_BLOCK);
        device.send(share, cache.locate(block));
        bytes = rest;
    }
}
