//! What a device must do to run a transformer.

use std::ops::Range;

use super::{Heads, Pairing};
use crate::limits::OutOfMemory;
use crate::task::Cancel;

/// A cache is saved and restored in blocks of this many positions.
pub const CACHE_BLOCK: usize = 64;

/// Where a row's token stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// An index into the caches that are passed along with it.
    pub cache: usize,
    pub position: usize,
}

/// The memory that some passes will need.
pub struct Demand<'a> {
    /// The last place that is written in each cache. What lies beyond it is no longer needed.
    pub ends: &'a [Place],
    /// The rows of the largest batch.
    pub rows: usize,
    /// About how much the caller's buffers will grow.
    pub buffer_bytes: usize,
}

/// What a projection reads. Naming the step before it lets a device fuse the two.
pub enum Input<'a, Buffer, Vector> {
    Plain(&'a Buffer),
    /// Each row over its root mean square, times `gain`.
    Normed {
        rows: &'a Buffer,
        gain: &'a Vector,
        epsilon: f32,
    },
    /// `activation(left half) * right half` of each row.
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
    /// Cuts the `columns` into runs as long as `gain`, and puts each over its root mean square, times `gain`.
    Norm {
        gain: &'a Vector,
        columns: Range<usize>,
        epsilon: f32,
    },
}

/// Rotary embeddings.
pub struct Rotation<'a, Buffer> {
    pub pairing: Pairing,
    /// For each row, some cosines and then as many sines. If that is less than a head, the rest of each head stays.
    pub turns: &'a Buffer,
}

/// What the queries of one layer attend to, and how sharply.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub layer: usize,
    /// The last so many positions, if not all.
    pub window: Option<usize>,
    /// What the products of queries and keys are multiplied by.
    pub scale: f32,
}

impl Reach {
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
    /// The keys and values of one sequence. It grows as positions are stored.
    type Cache;

    fn cache(&mut self, layers: usize, heads: Heads) -> Self::Cache;

    /// Makes sure of the memory for what follows. A device that reports running out from [`Self::finish`] need not.
    fn reserve(&mut self, _caches: &mut [Self::Cache], _demand: Demand) -> Result<(), OutOfMemory> {
        Ok(())
    }

    /// Appends to `out` the keys and values of a block that has been stored whole, and nothing of any other position.
    fn save(&mut self, cache: &Self::Cache, block: usize, out: &mut Vec<u8>);

    /// Puts back what [`Self::save`] gave for this block, on a device of the same kind.
    fn restore(&mut self, cache: &mut Self::Cache, block: usize, bytes: &[u8]);

    /// Starts a pass. Once `cancel` is raised, operations may return with their output unfinished.
    fn begin(&mut self, cancel: &Cancel);

    /// Cuts `values` into so many `rows`.
    fn write(&mut self, values: &[f32], rows: usize, out: &mut Self::Buffer);

    fn embed(&mut self, table: &Self::Matrix, tokens: &[u32], out: &mut Self::Buffer);

    fn project(&mut self, input: Input<Self::Buffer, Self::Vector>, weights: &Self::Matrix, out: Output<Self::Buffer>);

    fn apply(&mut self, rows: &mut Self::Buffer, step: Step<Self::Buffer, Self::Vector>);

    /// Writes each row's keys and values at its place. The queries and keys are rotated first, the queries in place.
    fn store(
        &mut self,
        qkv: &mut Self::Buffer,
        rotation: Option<Rotation<Self::Buffer>>,
        places: &[Place],
        caches: &mut [Self::Cache],
        layer: usize,
    );

    /// Lets each row's queries attend to its cache, up to and including its own position.
    fn attend(
        &mut self,
        qkv: &Self::Buffer,
        places: &[Place],
        caches: &[Self::Cache],
        reach: Reach,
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

    /// Copies a block of `matrix` to a `place` in an excerpt of it.
    fn copy_block(&mut self, matrix: &Self::Matrix, block: usize, excerpt: &mut Self::Matrix, place: usize);
}
