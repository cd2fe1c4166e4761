//! What a device must do to run a transformer.

use std::ops::Range;

use super::{Heads, Pairing};
use crate::limits::OutOfMemory;
use crate::task::Cancel;

/// A KV cache is saved and restored in blocks of this many positions.
pub const CACHE_BLOCK: usize = 64;
/// A KV cache takes and gives up memory in pages of this many positions.
pub const CACHE_PAGE: usize = 256;

/// Where a row's key and value belong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CachePosition {
    /// An index into the caches that are passed along with it.
    pub cache: usize,
    pub position: usize,
}

/// The memory that the next batch needs.
pub struct Demand<'a, KvCache> {
    pub groups: Vec<CacheGroup<'a, KvCache>>,
    pub rows: usize,
    /// About how much the caller's buffers will grow.
    pub buffer_bytes: usize,
}

/// KV caches that always hold the same pages, so that a device may allocate for them together.
pub struct CacheGroup<'a, KvCache> {
    pub caches: Vec<&'a mut KvCache>,
    /// The pages that will be read or written, in ascending order. The contents of all others may be discarded.
    pub pages: Vec<usize>,
}

/// What a projection reads. Naming the step before it lets a device fuse the two.
pub enum Input<'a, Buffer, Vector> {
    Plain(&'a Buffer),
    /// RMSNorm: each row divided by its root mean square, times `gain`.
    Normed {
        rows: &'a Buffer,
        gain: &'a Vector,
        epsilon: f32,
    },
    /// `activation(left half) * right half` of each row, as in SwiGLU and GeGLU.
    Gated(&'a Buffer, Activation),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Activation {
    Silu,
    /// In its approximation by tanh.
    Gelu,
}

/// A change to each row of a buffer, in place. Only some families need any.
pub enum Step<'a, Buffer, Vector> {
    Scale(f32),
    Bias(&'a Vector),
    /// Adds the same row of another buffer.
    Add(&'a Buffer),
    /// Cuts the `columns` into runs as long as `gain`, and applies RMSNorm to each.
    Norm {
        gain: &'a Vector,
        columns: Range<usize>,
        epsilon: f32,
    },
}

/// Rotary position embeddings (RoPE).
pub struct Rotation<'a, Buffer> {
    pub pairing: Pairing,
    /// For each row, some cosines and then as many sines. If that is less than a head, the rest is not rotated.
    pub cos_sin: &'a Buffer,
}

#[derive(Debug, Clone, Copy)]
pub struct AttentionParams {
    /// With a sliding window, a query sees only this many positions, its own included.
    pub window: Option<usize>,
    /// What the products of queries and keys are multiplied by.
    pub scale: f32,
}

impl AttentionParams {
    /// The first position that a query at `position` sees.
    pub fn start(self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

pub enum Output<'a, Buffer> {
    Replace(&'a mut Buffer),
    Add(&'a mut Buffer),
}

/// Batched operations on buffers of one row for each token.
///
/// A row's result must not depend, even in its last bit, on which other rows share its batch.
pub trait Backend {
    type Matrix;
    type Vector;
    /// Takes the shape of what is written to it, and keeps its memory from pass to pass.
    type Buffer: Default;
    /// The keys and values of one layer of one sequence. It grows as positions are stored.
    type KvCache;

    /// Whether [`Self::reserve`] frees the pages that are not asked for. Only then do windowed layers get a ring.
    const FREES_PAGES: bool;

    fn kv_cache(&mut self, heads: Heads) -> Self::KvCache;

    /// What one position takes in a KV cache that is made now.
    fn kv_bytes_per_position(&self, heads: Heads) -> usize;

    /// Allocates what the next batch needs. A device that reports running out from [`Self::finish`] need not.
    fn reserve(&mut self, _demand: Demand<Self::KvCache>) -> Result<(), OutOfMemory> {
        Ok(())
    }

    /// Appends one block of each cache to `out`. The bytes hold nothing of any position outside the block.
    fn save(&mut self, caches: &[&Self::KvCache], block: usize, out: &mut Vec<u8>);

    /// Puts back what [`Self::save`] gave for this block, on a device of the same kind.
    fn restore(&mut self, caches: &mut [&mut Self::KvCache], block: usize, bytes: &[u8]);

    /// Starts a pass. Once `cancel` is raised, operations may return with their output unfinished.
    fn begin(&mut self, cancel: &Cancel);

    /// Cuts `values` into so many `rows`.
    fn write(&mut self, values: &[f32], rows: usize, out: &mut Self::Buffer);

    fn embed(&mut self, table: &Self::Matrix, tokens: &[u32], out: &mut Self::Buffer);

    fn project(&mut self, input: Input<Self::Buffer, Self::Vector>, weights: &Self::Matrix, out: Output<Self::Buffer>);

    fn apply(&mut self, rows: &mut Self::Buffer, step: Step<Self::Buffer, Self::Vector>);

    /// Writes each row's keys and values at its position. The queries and keys are rotated first, the queries in place.
    fn store(
        &mut self,
        qkv: &mut Self::Buffer,
        rotation: Option<Rotation<Self::Buffer>>,
        positions: &[CachePosition],
        caches: &mut [&mut Self::KvCache],
    );

    /// Lets each row's queries attend to its cache, up to and including its own position.
    fn attend(
        &mut self,
        qkv: &Self::Buffer,
        positions: &[CachePosition],
        caches: &[&Self::KvCache],
        params: AttentionParams,
        out: &mut Self::Buffer,
    );

    /// Keeps only the given rows, which are in ascending order.
    fn retain(&mut self, buffer: &mut Self::Buffer, rows: &[usize]);

    /// Appends the buffer's rows to `out`.
    fn read(&mut self, buffer: &Self::Buffer, out: &mut Vec<f32>);

    /// Waits until all that was asked for is done. After a fault, no result is to be trusted, now or later.
    fn finish(&mut self) -> Result<(), DeviceFault> {
        Ok(())
    }
}

/// A device is missing, has run out of memory, or was lost.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceFault(pub String);

/// Matrices are excerpted in blocks of this many rows.
pub const ROW_BLOCK: usize = super::packed::STRIP;

/// Making a matrix of some of another's rows.
pub trait Excerpt: Backend {
    fn first_blocks(&mut self, matrix: &Self::Matrix, blocks: usize) -> Self::Matrix;

    /// Copies a block of `matrix` over the block at `index` in an excerpt of it.
    fn copy_block(&mut self, matrix: &Self::Matrix, block: usize, excerpt: &mut Self::Matrix, index: usize);
}
