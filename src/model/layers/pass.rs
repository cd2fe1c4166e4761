//! What the layers share while one batch goes through them.

use super::RmsNorm;
use crate::compute::{Backend, CachePosition, Input, Output, Pairing, Step};
use crate::model::state::SequenceState;

pub struct Pass<'a, B: Backend> {
    pub backend: &'a mut B,
    pub buffers: &'a mut Buffers<B::Buffer>,
    pub sequences: &'a mut [SequenceState<B::KvCache>],
    /// For each row, its index in `sequences` and its position there.
    pub positions: Vec<CachePosition>,
    pub pairing: Pairing,
    /// The index of the block that is running.
    pub layer: usize,
    /// Set for the last block: the rows that need logits.
    pub output_rows: Option<Vec<usize>>,
}

/// Each has one row for each token, and takes the width of what a layer writes to it.
#[derive(Default)]
pub struct Buffers<Buffer> {
    pub residual: Residual<Buffer>,
    /// The mixer's input projection, such as `[queries + keys + values]`.
    pub projected: Buffer,
    /// The mixer's result, before its output projection.
    pub mixed: Buffer,
    /// `[2 * hidden]`
    pub gate_up: Buffer,
    /// `[vocabulary]`
    pub logits: Buffer,
    /// For each of the model's ropes, `[cosines + sines]`.
    pub rope_cos_sin: Vec<Buffer>,
}

/// The residual stream.
#[derive(Default)]
pub struct Residual<Buffer> {
    pub dim: usize,
    /// `[dim]`
    pub x: Buffer,
    /// `[dim]`, a branch's output while it is normalized.
    branch: Buffer,
}

impl<B: Backend> Pass<'_, B> {
    /// A mixer calls this once it has updated its state. In the last block, a row that needs no logits is then
    /// finished, and is dropped from the residual stream and from `projected`.
    pub fn drop_finished_rows(&mut self) {
        let Some(rows) = self.output_rows.take() else { return };
        self.positions = rows.iter().map(|&row| self.positions[row]).collect();
        if !rows.is_empty() {
            self.backend.retain(&mut self.buffers.residual.x, &rows);
            self.backend.retain(&mut self.buffers.projected, &rows);
        }
    }

    /// Whether no rows are left.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }
}

impl<Buffer> Residual<Buffer> {
    /// `x += norm(weights · input)`
    pub fn add<B: Backend<Buffer = Buffer>>(
        &mut self,
        backend: &mut B,
        input: Input<Buffer, B::Vector>,
        weights: &B::Matrix,
        norm: Option<&RmsNorm<B::Vector>>,
    ) {
        let Some(norm) = norm else { return backend.project(input, weights, Output::Add(&mut self.x)) };
        backend.project(input, weights, Output::Replace(&mut self.branch));
        backend.apply(&mut self.branch, norm.in_place(0..self.dim));
        backend.apply(&mut self.x, Step::Add(&self.branch));
    }
}
