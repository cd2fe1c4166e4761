//! The forward pass, written once for every device and every kind of weight.

use super::weights::Weights;
use super::{Row, Spec};
use crate::compute::Input::{Gated, Normed, Plain};
use crate::compute::Output::{Add, Replace};
use crate::compute::{Backend, CACHE_BLOCK, Demand, Input, Place, Reach, Rotation, Step};
use crate::limits::OutOfMemory;
use crate::task::{Cancel, Cancelled};

pub struct Transformer<B: Backend> {
    pub spec: Spec,
    pub backend: B,
    pub weights: Weights<B::Matrix, B::Vector>,
    /// One for each sequence.
    caches: Vec<B::Cache>,
    scratch: Scratch<B::Buffer>,
    /// The largest pass for which there was found to be room.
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
    /// A little more than [`Scratch`], the back end's copies of its inputs, and the logits that are read out.
    fn bytes(self, spec: &Spec) -> usize {
        let row = 4 * spec.dim + spec.heads.projected_width() + 2 * spec.heads.output_width() + 4 * spec.hidden;
        (self.batch * row + (self.logits_in_batch + self.logits) * spec.vocabulary) * size_of::<f32>()
    }
}

/// Each has one row for each token.
#[derive(Default)]
struct Scratch<Buffer> {
    /// `[dim]`, the residual stream.
    x: Buffer,
    /// `[queries + keys + values]`
    qkv: Buffer,
    /// `[queries]`
    attended: Buffer,
    /// `[2 * hidden]`
    gate_up: Buffer,
    /// `[dim]`, on its way into the residual stream.
    branch: Buffer,
    /// `[vocabulary]`
    logits: Buffer,
    /// For each rope, `[cosines + sines]`
    turns: Vec<Buffer>,
}

impl<B: Backend> Transformer<B> {
    pub fn new(spec: Spec, backend: B, weights: Weights<B::Matrix, B::Vector>) -> Self {
        Self { spec, backend, weights, caches: Vec::new(), scratch: Scratch::default(), reserved: PassSize::default() }
    }

    /// Makes sure of the memory for running `rows` in batches of `batch`, so that no pass runs out midway.
    ///
    /// Each of their sequences loses what it holds after its last row.
    pub fn reserve(&mut self, rows: &[Row], batch: usize) -> Result<(), OutOfMemory> {
        let lasts = rows.chunk_by(|a, b| a.sequence == b.sequence).filter_map(<[Row]>::last);
        let ends: Vec<_> = lasts.map(|row| Place { cache: row.sequence, position: row.position }).collect();
        ends.iter().for_each(|end| self.open(end.cache));
        let batch = batch.min(rows.len());
        let logits = rows.iter().filter(|row| row.needs_logits).count();
        let size = PassSize {
            batch: self.reserved.batch.max(batch),
            logits_in_batch: self.reserved.logits_in_batch.max(logits.min(batch)),
            logits: self.reserved.logits.max(logits),
        };
        let buffer_bytes = size.bytes(&self.spec) - self.buffer_bytes();
        self.backend.reserve(&mut self.caches, Demand { ends: &ends, rows: batch, buffer_bytes })?;
        self.reserved = size;
        Ok(())
    }

    /// About what the buffers take once the largest pass that was reserved for has run.
    pub fn buffer_bytes(&self) -> usize {
        self.reserved.bytes(&self.spec)
    }

    /// Runs one batch, and appends the logits of the rows that need them to `out`.
    pub fn forward(&mut self, rows: &[Row], cancel: &Cancel, out: &mut Vec<f32>) -> Result<(), Cancelled> {
        rows.iter().for_each(|row| self.open(row.sequence));
        let Self { spec, backend, weights, caches, scratch, .. } = self;
        let Scratch { x, qkv, attended, gate_up, branch, logits, turns } = scratch;
        let &mut Spec { family, dim, heads, norm_epsilon: epsilon, attention_scale: scale, .. } = spec;
        let norm = |gain, columns| Step::Norm { gain, columns, epsilon };
        let tokens: Vec<_> = rows.iter().map(|row| row.token).collect();
        let mut places: Vec<_> = rows.iter().map(|row| Place { cache: row.sequence, position: row.position }).collect();

        backend.begin(cancel);
        turns.resize_with(spec.ropes.len(), Default::default);
        for (rope, turns) in spec.ropes.iter().zip(&mut *turns) {
            backend.write(&Vec::from_iter(rows.iter().flat_map(|row| rope.turns(row.position))), rows.len(), turns);
        }
        backend.embed(&weights.embedding, &tokens, x);
        if family.scaled_embedding {
            backend.apply(x, Step::Scale((dim as f32).sqrt()));
        }
        for (index, (layer, kind)) in weights.layers.iter().zip(&spec.layers).enumerate() {
            backend.project(Normed { rows: x, gain: &layer.attention_norm, epsilon }, &layer.qkv, Replace(qkv));
            if let Some(bias) = &layer.qkv_bias {
                backend.apply(qkv, Step::Bias(bias));
            }
            if let Some([query_gain, key_gain]) = &layer.head_norms {
                backend.apply(qkv, norm(query_gain, 0..heads.output_width()));
                backend.apply(qkv, norm(key_gain, heads.key_columns()));
            }
            let rotation = kind.rope.map(|rope| Rotation { pairing: spec.pairing, turns: &turns[rope] });
            backend.store(qkv, rotation, &places, caches, index);

            // Once the last keys and values are stored, a row that needs no logits has no more to give.
            if index + 1 == weights.layers.len() {
                let needed: Vec<_> = (0..rows.len()).filter(|&row| rows[row].needs_logits).collect();
                if needed.is_empty() {
                    return cancel.check();
                }
                places = needed.iter().map(|&row| places[row]).collect();
                backend.retain(x, &needed);
                backend.retain(qkv, &needed);
            }

            backend.attend(qkv, &places, caches, Reach { layer: index, window: kind.window, scale }, attended);
            let post_norm = layer.attention_post_norm.as_ref().map(|gain| norm(gain, 0..dim));
            add(backend, Plain(attended), &layer.attention_output, post_norm, [branch, x]);

            let normed = Normed { rows: &*x, gain: &layer.feed_forward_norm, epsilon };
            backend.project(normed, &layer.gate_up, Replace(gate_up));
            let post_norm = layer.feed_forward_post_norm.as_ref().map(|gain| norm(gain, 0..dim));
            add(backend, Gated(gate_up, family.activation), &layer.down, post_norm, [branch, x]);
            cancel.check()?;
        }
        backend.project(Normed { rows: x, gain: &weights.norm, epsilon }, weights.output(), Replace(logits));
        backend.read(logits, out);
        cancel.check()
    }

    pub fn save(&mut self, sequence: usize, block: usize, out: &mut Vec<u8>) {
        self.backend.save(&self.caches[sequence], block, out);
    }

    pub fn restore(&mut self, sequence: usize, block: usize, bytes: &[u8]) -> Result<(), OutOfMemory> {
        self.open(sequence);
        let end = Place { cache: sequence, position: (block + 1) * CACHE_BLOCK - 1 };
        self.backend.reserve(&mut self.caches, Demand { ends: &[end], rows: 0, buffer_bytes: 0 })?;
        self.backend.restore(&mut self.caches[sequence], block, bytes);
        Ok(())
    }

    fn open(&mut self, sequence: usize) {
        while sequence >= self.caches.len() {
            self.caches.push(self.backend.cache(self.spec.layers.len(), self.spec.heads));
        }
    }

    /// Frees a sequence's keys and values.
    pub fn release(&mut self, sequence: usize) {
        if let Some(cache) = self.caches.get_mut(sequence) {
            *cache = self.backend.cache(self.spec.layers.len(), self.spec.heads);
        }
    }
}

/// Adds a projection to the residual stream `x`. One that is normalized first goes by way of `branch`.
fn add<B: Backend>(
    backend: &mut B,
    input: Input<B::Buffer, B::Vector>,
    weights: &B::Matrix,
    norm: Option<Step<B::Buffer, B::Vector>>,
    [branch, x]: [&mut B::Buffer; 2],
) {
    let Some(norm) = norm else { return backend.project(input, weights, Add(x)) };
    backend.project(input, weights, Replace(branch));
    backend.apply(branch, norm);
    backend.apply(x, Step::Add(branch));
}
