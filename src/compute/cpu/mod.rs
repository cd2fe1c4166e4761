//! The back end for processors: generic kernels, compiled for each instruction set, over a thread pool.

mod attention;
mod buffer;
mod input;
mod limits;
mod lookahead;
mod matmul;
mod packing;
mod pool;
mod rounding;
mod scatter;
mod simd;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use attention::Attention;
pub use attention::{KvCache, Precision};
use buffer::Buffer;
use input::Input;
use lookahead::Lookahead;
pub use packing::{OnDemand, Pending};
pub use pool::Pool;
pub use simd::Isa;
use simd::{Simd, dispatch};
use steps::Step;

use super::packed::Packed;
use super::{Arena, AttentionParams, Backend, CachePosition, Demand, Excerpt, Heads, Output, ROW_BLOCK, Rotation};
use crate::format::Stack;
use crate::limits::{OutOfMemory, check_room};
use crate::task::Cancel;

/// A pass over more tokens than this is bound by arithmetic and not by memory, so prefetching does not help it.
const FEW_TOKENS: usize = 8;

pub struct Cpu {
    pub isa: Isa,
    pub pool: Pool,
    /// The precision of the KV caches that are made from now on.
    pub precision: Precision,
    inputs: matmul::Scratch,
    partials: Buffer,
    /// The floats of partial results for which there was found to be room.
    reserved_partials: usize,
    /// For the address of each matrix, the one that is used after it.
    successors: HashMap<usize, Lookahead>,
}

impl Cpu {
    /// Without a number of threads, there is one for each core.
    pub fn new(isa: Isa, threads: Option<usize>) -> Self {
        let pool = Pool::new(threads.unwrap_or_else(Pool::default_threads));
        Self {
            isa,
            pool,
            precision: Precision::I16,
            inputs: matmul::Scratch::default(),
            partials: Buffer::default(),
            reserved_partials: 0,
            successors: HashMap::new(),
        }
    }

    pub fn describe(&self) -> String {
        let threads = self.pool.threads();
        format!("{}, {threads} thread{}", self.isa.names().1, if threads == 1 { "" } else { "s" })
    }

    /// Tells the order in which every pass uses its matrices.
    pub fn expect_order(&mut self, matrices: &[&Packed]) {
        let next = matrices.iter().cycle().skip(1).map(|matrix| Lookahead::new(matrix, self.pool.threads()));
        self.successors = matrices.iter().map(|matrix| matrix.bytes.as_ptr().addr()).zip(next).collect();
    }

    /// Lays stored weights out for the kernels, without changing any.
    fn repack(&mut self, arena: &mut Arena, stored: &Stack) -> Result<Packed, OutOfMemory> {
        dispatch!(self.isa, |s| packing::repack(s, &mut self.pool, arena, stored))
    }

    /// Measures the byte products a second that the threads can sum, with nothing else to do.
    pub fn integer_peak(&mut self) -> f64 {
        dispatch!(self.isa, |s| limits::integer_peak(s, &mut self.pool))
    }

    /// Measures the bytes a second that the threads can read from memory.
    pub fn read_bandwidth(&mut self) -> Result<f64, OutOfMemory> {
        dispatch!(self.isa, |s| limits::read_bandwidth(s, &mut self.pool))
    }
}

impl Backend for Cpu {
    type Matrix = Packed;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type KvCache = KvCache;

    const FREES_PAGES: bool = true;

    fn kv_cache(&mut self, heads: Heads) -> KvCache {
        KvCache::new(self.precision, heads)
    }

    fn kv_bytes_per_position(&self, heads: Heads) -> usize {
        self.precision.bytes_per_position(heads)
    }

    fn reserve(&mut self, mut demand: Demand<KvCache>) -> Result<(), OutOfMemory> {
        let mut page_bytes = 0;
        let mut block_bytes = 0;
        let mut partials = self.reserved_partials;
        for group in &mut demand.groups {
            group.recycle();
            page_bytes += group.missing_bytes();
            block_bytes = block_bytes.max(group.caches.iter().map(|cache| cache.block_bytes()).sum());
            for cache in &group.caches {
                partials = partials.max(attention::partial_floats(cache.heads, demand.rows, group.pages.len()));
            }
        }
        let bytes = demand.buffer_bytes + page_bytes + (partials - self.reserved_partials) * size_of::<f32>();
        if bytes > 0 {
            // Saving or restoring a block passes it through a buffer.
            check_room((bytes + block_bytes) as u64)?;
            demand.groups.iter_mut().try_for_each(|group| group.allocate())?;
        }
        self.reserved_partials = partials;
        Ok(())
    }

    fn save(&mut self, caches: &[&KvCache], block: usize, out: &mut Vec<u8>) {
        for cache in caches {
            cache.save(block, out);
        }
    }

    fn restore(&mut self, caches: &mut [&mut KvCache], block: usize, mut bytes: &[u8]) {
        for cache in caches {
            let (share, rest) = bytes.split_at(cache.block_bytes());
            cache.restore(block, share);
            bytes = rest;
        }
    }

    fn begin(&mut self, cancel: &Cancel) {
        self.pool.cancel = cancel.clone();
    }

    fn write(&mut self, values: &[f32], rows: usize, out: &mut Buffer) {
        out.reshape(rows, values.len() / rows);
        out.rows_mut()
            .zip(values.chunks(values.len() / rows))
            .for_each(|(out, row)| out[..row.len()].copy_from_slice(row));
    }

    fn embed(&mut self, table: &Packed, tokens: &[u32], out: &mut Buffer) {
        out.reshape(tokens.len(), table.columns);
        let isa = self.isa;
        self.pool.for_each(out.rows_mut(), table.columns * input::ELEMENT_COST, |row, out| {
            dispatch!(isa, |s| s.run(
                #[inline(always)]
                || packing::read_row(s, table, tokens[row] as usize, out)
            ));
        });
    }

    fn project(&mut self, input: Input, weights: &Packed, out: Output<Buffer>) {
        let successor = self.successors.get(&weights.bytes.as_ptr().addr()).filter(|_| input.rows() <= FEW_TOKENS);
        self.pool.lookahead = successor.copied().unwrap_or_default();
        dispatch!(self.isa, |s| matmul::project(s, &mut self.pool, &mut self.inputs, &input, weights, out));
    }

    fn apply(&mut self, rows: &mut Buffer, step: Step) {
        dispatch!(self.isa, |s| step.apply(s, &mut self.pool, rows));
    }

    fn store(
        &mut self,
        qkv: &mut Buffer,
        rotation: Option<Rotation<Buffer>>,
        positions: &[CachePosition],
        caches: &mut [&mut KvCache],
    ) {
        if let Some(rotation) = rotation {
            dispatch!(self.isa, |s| attention::rope(
                s,
                &mut self.pool,
                qkv,
                caches[positions[0].cache].heads,
                rotation
            ));
        }
        dispatch!(self.isa, |s| attention::store(s, &mut self.pool, qkv, positions, caches));
    }

    fn attend(
        &mut self,
        qkv: &Buffer,
        positions: &[CachePosition],
        caches: &[&KvCache],
        params: AttentionParams,
        out: &mut Buffer,
    ) {
        let attention = Attention { qkv, positions, caches, params };
        dispatch!(self.isa, |s| attention.run(s, &mut self.pool, &mut self.partials, out));
    }

    fn retain(&mut self, buffer: &mut Buffer, rows: &[usize]) {
        buffer.retain(rows);
    }

    fn read(&mut self, buffer: &Buffer, out: &mut Vec<f32>) {
        (0..buffer.rows).for_each(|row| out.extend_from_slice(&buffer.row(row)[..buffer.width]));
    }
}

impl Excerpt for Cpu {
    fn first_blocks(&mut self, matrix: &Packed, blocks: usize) -> Packed {
        let mut excerpt = Packed::zeroed(matrix.layout, blocks * ROW_BLOCK, matrix.columns, &mut Arena::default())
            .expect("the caller has checked that there is room");
        let length = excerpt.bytes.len();
        excerpt.bytes.copy_from_slice(&matrix.bytes[..length]);
        excerpt
    }

    fn copy_block(&mut self, matrix: &Packed, block: usize, excerpt: &mut Packed, index: usize) {
        let strip = excerpt.parts_mut().1.nth(index).expect("the block is in the excerpt");
        strip.copy_from_slice(matrix.strips(block..block + 1));
    }
}
