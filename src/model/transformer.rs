//! The forward pass, written once for every device and every kind of weight.

use super::layers::{Buffers, Pass};
use super::state::{Part, SequenceState};
use super::weights::Weights;
use super::{Row, SequenceId, Spec};
use crate::compute::{Backend, CachePosition, Demand, Output, Step};
use crate::limits::OutOfMemory;
use crate::task::{Cancel, Cancelled};

pub struct Transformer<B: Backend> {
    pub spec: Spec,
    pub backend: B,
    pub weights: Weights<B::Matrix, B::Vector>,
    /// By [`SequenceId`].
    pub sequences: Vec<SequenceState<B::KvCache>>,
    buffers: Buffers<B::Buffer>,
    /// The largest pass for which memory has been reserved.
    reserved: PassSize,
}

/// The counts of rows on which the size of the buffers depends.
#[derive(Clone, Copy, Default)]
struct PassSize {
    batch: usize,
    logits_in_batch: usize,
    logits: usize,
}

impl PassSize {
    /// A little more than the [`Buffers`], the back end's copies of its inputs, and the logits that are read out.
    fn bytes(self, spec: &Spec) -> usize {
        let projected = spec.widest(|layer| layer.mixer.projected_width());
        let mixed = spec.widest(|layer| layer.mixer.output_width());
        let hidden = spec.widest(|layer| layer.hidden);
        let row = 4 * spec.dim + projected + 2 * mixed + 4 * hidden;
        (self.batch * row + (self.logits_in_batch + self.logits) * spec.vocabulary) * size_of::<f32>()
    }
}

impl<B: Backend> Transformer<B> {
    pub fn new(spec: Spec, backend: B, weights: Weights<B::Matrix, B::Vector>) -> Self {
        let mut buffers = Buffers::default();
        buffers.residual.dim = spec.dim;
        Self { spec, backend, weights, sequences: Vec::new(), buffers, reserved: PassSize::default() }
    }

    /// Runs one batch, and appends the logits of the rows that need them to `out`.
    ///
    /// The caller advances the sequences once the device has finished.
    pub fn forward(&mut self, rows: &[Row], cancel: &Cancel, out: &mut Vec<f32>) -> Result<(), Cancelled> {
        self.backend.begin(cancel);
        self.embed(rows);
        let Self { spec, backend, weights, sequences, buffers, .. } = self;
        let positions = rows.iter().map(|row| CachePosition { cache: row.sequence, position: row.position }).collect();
        let pairing = spec.pairing;
        let mut pass = Pass { backend, buffers, sequences, positions, pairing, layer: 0, output_rows: None };
        for (layer, block) in weights.blocks.iter().enumerate() {
            pass.layer = layer;
            if layer + 1 == weights.blocks.len() {
                pass.output_rows = Some((0..rows.len()).filter(|&row| rows[row].needs_logits).collect());
            }
            block.forward(&mut pass);
            cancel.check()?;
        }
        if !pass.is_empty() {
            let normed = weights.norm.of(&buffers.residual.x);
            backend.project(normed, weights.output(), Output::Replace(&mut buffers.logits));
            backend.read(&buffers.logits, out);
        }
        cancel.check()
    }

    /// Starts the residual stream from the rows' tokens, and computes RoPE's tables for their positions.
    fn embed(&mut self, rows: &[Row]) {
        for row in rows {
            self.sequence(row.sequence);
        }
        let Self { spec, backend, weights, buffers, .. } = self;
        buffers.rope_cos_sin.resize_with(spec.ropes.len(), Default::default);
        for (rope, table) in spec.ropes.iter().zip(&mut buffers.rope_cos_sin) {
            backend.write(&Vec::from_iter(rows.iter().flat_map(|row| rope.cos_sin(row.position))), rows.len(), table);
        }
        let tokens: Vec<_> = rows.iter().map(|row| row.token).collect();
        backend.embed(&weights.embedding, &tokens, &mut buffers.residual.x);
        if spec.family.scaled_embedding {
            backend.apply(&mut buffers.residual.x, Step::Scale((spec.dim as f32).sqrt()));
        }
    }

    /// Reserves the memory for a batch, so that it cannot run out midway. Its whole pass gives so many rows of `logits`.
    ///
    /// Checkpoints only save time, so if memory is short, those of all sequences are given up.
    pub fn reserve(&mut self, batch: &[Row], logits: usize) -> Result<(), OutOfMemory> {
        let size = PassSize {
            batch: self.reserved.batch.max(batch.len()),
            logits_in_batch: self.reserved.logits_in_batch.max(logits.min(batch.len())),
            logits: self.reserved.logits.max(logits),
        };
        let buffer_bytes = size.bytes(&self.spec) - self.buffer_bytes();
        if let Err(refusal) = self.reserve_pages(batch, buffer_bytes) {
            if !self.free_checkpoints()? {
                return Err(refusal);
            }
            self.reserve_pages(batch, buffer_bytes)?;
        }
        self.reserved = size;
        Ok(())
    }

    fn reserve_pages(&mut self, batch: &[Row], buffer_bytes: usize) -> Result<(), OutOfMemory> {
        for row in batch {
            self.sequence(row.sequence);
        }
        let mut groups = Vec::new();
        for (id, state) in self.sequences.iter_mut().enumerate() {
            if let Some(last) = batch.iter().rfind(|row| row.sequence == id) {
                state.trim();
                groups.extend(state.demand_to_feed(last.position + 1));
            }
        }
        self.backend.reserve(Demand { groups, rows: batch.len(), buffer_bytes })
    }

    /// Returns whether there were any.
    fn free_checkpoints(&mut self) -> Result<bool, OutOfMemory> {
        let mut groups = Vec::new();
        for state in &mut self.sequences {
            if state.drop_checkpoints() {
                state.trim();
                groups.extend(state.demand_to_feed(state.length()));
            }
        }
        let were_any = !groups.is_empty();
        self.backend.reserve(Demand { groups, rows: 0, buffer_bytes: 0 })?;
        Ok(were_any)
    }

    /// About what the buffers take once the largest pass that was reserved for has run.
    pub fn buffer_bytes(&self) -> usize {
        self.reserved.bytes(&self.spec)
    }

    /// See [`SequenceState::restore`]. Nothing changes if there is no memory for it.
    pub fn restore(&mut self, sequence: SequenceId, block: usize, part: Part, bytes: &[u8]) -> Result<(), OutOfMemory> {
        self.sequence(sequence);
        let state = &mut self.sequences[sequence];
        let groups = vec![state.demand_to_restore(block, part)];
        self.backend.reserve(Demand { groups, rows: 0, buffer_bytes: 0 })?;
        state.restore(&mut self.backend, block, part, bytes);
        Ok(())
    }

    /// A sequence is empty when it is first named.
    pub fn sequence(&mut self, sequence: SequenceId) -> &mut SequenceState<B::KvCache> {
        while sequence >= self.sequences.len() {
            self.sequences.push(SequenceState::new(&self.spec, &mut self.backend));
        }
        &mut self.sequences[sequence]
    }

    /// Frees a sequence's state.
    pub fn release(&mut self, sequence: SequenceId) {
        if let Some(state) = self.sequences.get_mut(sequence) {
            *state = SequenceState::new(&self.spec, &mut self.backend);
        }
    }
}
