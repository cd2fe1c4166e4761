//! The back end for GPUs, on wgpu: Vulkan, Metal and DX12.
//!
//! Operations only record work. It is submitted, all at once, when a result is read or the pass is finished. Only a long
//! prompt, or a cache that grows, is handed over in parts.

mod adapter;
mod attention;
mod buffer;
mod cache;
mod device;
mod kernel;
mod matrix;
mod pipeline;
mod product;
#[cfg(test)]
mod tests;

use std::time::Instant;

pub use adapter::Adapter;
use attention::Attention;
use buffer::Buffer;
pub use cache::CACHE_VERSION;
use cache::{KvCache, Shape};
use device::{Device, Memory};
use kernel::{Kernel, Operation, THREADS, UNIT, word};
use matrix::Matrix;
use product::Prepared;

use super::packed::Packed;
use super::{AttentionParams, Backend, CachePosition, DeviceFault, Excerpt, Heads, Input, Output, Rotation, Step};
use crate::task::Cancel;

pub struct Gpu {
    /// The caches made from now on hold f32, and not f16.
    pub is_precise: bool,
    device: Device,
    prepared: Prepared,
    partials: Buffer,
    /// Tokens, or the rows to keep.
    indices: Buffer,
}

pub struct Vector {
    memory: Memory,
    length: usize,
}

impl Gpu {
    fn new(device: Device) -> Self {
        Self {
            is_precise: false,
            device,
            prepared: Prepared::default(),
            partials: Buffer::default(),
            indices: Buffer::default(),
        }
    }

    pub fn matrix(&mut self, packed: &Packed) -> Matrix {
        Matrix::upload(&mut self.device, packed)
    }

    pub fn vector(&mut self, values: &[f32]) -> Vector {
        Vector { memory: self.device.hold(bytemuck::cast_slice(values)), length: values.len() }
    }

    /// The largest batch that fits a binding, if its `widest` rows have so many numbers.
    pub fn most_rows(&self, widest: usize) -> usize {
        self.device.abilities.largest_binding / (widest.next_multiple_of(super::packed::GROUP) * size_of::<f32>())
    }

    /// Measures the bytes a second that kernels can read from the device's memory.
    pub fn read_bandwidth(&mut self) -> Result<f64, DeviceFault> {
        /// Together, several times the largest cache that a GPU has.
        const BUFFERS: usize = 4;
        const BUFFER_BYTES: usize = 128 << 20;
        const READS: usize = 16;
        let device = &mut self.device;
        let groups = BUFFER_BYTES.min(device.abilities.largest_binding) / (READS * THREADS * UNIT);
        let bytes = groups * READS * THREADS * UNIT;
        let (sink, buffers) = (device.allocate(UNIT), [bytes; BUFFERS].map(|bytes| device.allocate(bytes)));
        // Longer and longer runs, until the cost of starting one no longer counts.
        let mut best = 0.0_f64;
        for rounds in [1, 1, 4, 16, 64] {
            let start = Instant::now();
            for buffer in buffers.iter().cycle().take(rounds * BUFFERS) {
                device.dispatch(Kernel::Stream, &[buffer], &[&sink], &[READS], [groups, 1, 1]);
            }
            device.finish()?;
            let (is_warm, seconds) = (best > 0.0, start.elapsed().as_secs_f64());
            best = best.max((rounds * BUFFERS * bytes) as f64 / seconds);
            if is_warm && seconds > 0.05 {
                break;
            }
        }
        device.forget_bindings();
        Ok(best)
    }

    /// Gives a way to destroy the device from any thread, to try what follows its loss.
    pub fn breaker(&self) -> impl Fn() + Send + use<> {
        self.device.breaker()
    }
}

impl Backend for Gpu {
    type Matrix = Matrix;
    type Vector = Vector;
    type Buffer = Buffer;
    type KvCache = KvCache;

    const FREES_PAGES: bool = false;

    fn kv_cache(&mut self, heads: Heads) -> KvCache {
        // It may replace one, whose memory is then to be freed.
        self.device.forget_bindings();
        KvCache::new(&self.device, Shape { heads, is_precise: self.is_precise })
    }

    fn kv_bytes_per_position(&self, heads: Heads) -> usize {
        Shape { heads, is_precise: self.is_precise }.position_bytes()
    }

    fn save(&mut self, caches: &[&KvCache], block: usize, out: &mut Vec<u8>) {
        cache::save(&mut self.device, caches, block, out);
    }

    fn restore(&mut self, caches: &mut [&mut KvCache], block: usize, bytes: &[u8]) {
        cache::restore(&mut self.device, caches, block, bytes);
    }

    fn begin(&mut self, cancel: &Cancel) {
        self.device.cancel = cancel.clone();
    }

    fn write(&mut self, values: &[f32], rows: usize, out: &mut Buffer) {
        out.fill(&mut self.device, values, rows);
    }

    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer) {
        let device = &mut self.device;
        let (ids, out) = (self.indices.fill(device, tokens, 1), out.reshape(device, tokens.len(), table.columns));
        for piece in &table.pieces {
            let job = [table.columns, table.quads(), piece.strip_length(), piece.rows, piece.first_row];
            let grid = [table.quads().div_ceil(THREADS), tokens.len(), 1];
            device.dispatch(Kernel::Embed(piece.layout), &[&piece.strips, ids, &table.smoothing], &[out], &job, grid);
        }
    }

    fn project(&mut self, input: Input<Buffer, Vector>, weights: &Matrix, out: Output<Buffer>) {
        self.prepared.project(&mut self.device, input, weights, out);
    }

    fn apply(&mut self, rows: &mut Buffer, step: Step<Buffer, Vector>) {
        let (all, nothing) = (0..rows.width, &self.device.nothing.clone());
        let (operation, other, columns, run, number) = match step {
            Step::Scale(factor) => (Operation::Scale, nothing, all, THREADS, factor),
            Step::Bias(bias) => (Operation::Bias, &bias.memory, all, THREADS, 0.0),
            Step::Add(other) => (Operation::Add, other.memory(), all, THREADS, 0.0),
            Step::Norm { gain, columns, epsilon } => (Operation::Norm, &gain.memory, columns, gain.length, epsilon),
        };
        let job = [operation as usize, rows.width, columns.start, run, word(number)];
        self.device.dispatch(
            Kernel::Step,
            &[other],
            &[rows.memory()],
            &job,
            [columns.len().div_ceil(run), rows.rows, 1],
        );
    }

    fn store(
        &mut self,
        qkv: &mut Buffer,
        rotation: Option<Rotation<Buffer>>,
        positions: &[CachePosition],
        caches: &mut [&mut KvCache],
    ) {
        attention::store(&mut self.device, qkv, rotation, positions, caches);
    }

    fn attend(
        &mut self,
        qkv: &Buffer,
        positions: &[CachePosition],
        caches: &[&KvCache],
        params: AttentionParams,
        out: &mut Buffer,
    ) {
        Attention { qkv, positions, caches, params }.run(&mut self.device, &mut self.partials, out);
    }

    fn retain(&mut self, buffer: &mut Buffer, rows: &[usize]) {
        buffer.rows = rows.len();
        if rows.last().is_some_and(|&last| last >= rows.len()) {
            let kept = self.indices.fill(&mut self.device, &Vec::from_iter(rows.iter().map(|&row| row as u32)), 1);
            let grid = [buffer.width.div_ceil(THREADS), 1, 1];
            self.device.dispatch(Kernel::Retain, &[kept], &[buffer.memory()], &[buffer.width, rows.len()], grid);
        }
    }

    fn read(&mut self, buffer: &Buffer, out: &mut Vec<f32>) {
        let take = |bytes: &[u8]| out.extend_from_slice(bytemuck::cast_slice(bytes));
        self.device.receive(&[(buffer.memory(), 0)], buffer.bytes(), take);
    }

    fn finish(&mut self) -> Result<(), DeviceFault> {
        self.device.finish()
    }
}

impl Excerpt for Gpu {
    fn first_blocks(&mut self, matrix: &Matrix, blocks: usize) -> Matrix {
        matrix.first_strips(&mut self.device, blocks)
    }

    fn copy_block(&mut self, matrix: &Matrix, block: usize, excerpt: &mut Matrix, place: usize) {
        matrix.copy_strip(&mut self.device, block, excerpt, place);
    }
}
