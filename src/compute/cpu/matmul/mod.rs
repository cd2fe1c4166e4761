//! Matrix multiplication (GEMM) of activations and packed weights. `compute::packed` defines
//! strips, panels and quads.
//!
//! Threads share the work by strips of outputs, and each output is summed in the order of its inputs, so neither
//! the number of threads nor the other tokens in a batch can change a result.

pub mod activations;
pub mod exact;
pub mod float;
mod integer;
mod prefetch;
pub mod tile;
mod unpacked;

use std::ops::Range;

use activations::{Group, quantize};
use bytemuck::cast_slice;
use exact::with_tile;
use float::Word;
use half::{bf16, f16};
use prefetch::{Pace, Prefetch};
use tile::{Tile, most_tokens};
use unpacked::Unpacked;

use super::buffer::Buffer;
use super::input::Input;
use super::pool::Pool;
use super::scatter::Scatter;
use super::simd::{Simd, with_count};
use crate::compute::Output;
use crate::compute::packed::{GROUP, Layout, Packed, Q4Tile, Q8Tile, STRIP};

/// With few tokens, as in decoding, the product is bound by memory, and a core reads several
/// streams much faster than one.
pub const STREAMS: usize = 4;

/// With at least this many runs of tokens, it is faster to unpack a strip once than again for each
/// run.
const WORTH_UNPACKING: usize = 3;

/// How many strips to work on at once when tokens are few, leaving each thread a few tasks.
pub fn streams(weights: &Packed, threads: usize) -> usize {
    (weights.rows.div_ceil(STRIP) / (3 * threads)).clamp(1, STREAMS)
}

/// Reusable buffers for a product's inputs, in the form that its kernel reads.
#[derive(Default)]
pub struct Scratch {
    floats: Buffer,
    /// Untyped storage for whichever kind of [`Group`] the kernel takes.
    groups: Vec<u32>,
}

pub fn project<S: Simd>(
    s: S,
    pool: &mut Pool,
    scratch: &mut Scratch,
    input: &Input,
    weights: &Packed,
    out: Output<Buffer>,
) {
    let tokens = input.rows();
    let rows = weights.pieces().map(|piece| piece.rows).sum();
    let (out, add) = match out {
        Output::Add(out) => (out, true),
        Output::Replace(out) => {
            out.reshape(tokens, rows);
            (out, false)
        }
    };
    assert_eq!((input.width(), out.rows, out.width), (weights.columns, tokens, rows));
    let mut first_row = 0;
    for weights in weights.pieces() {
        let stride = out.stride();
        let out = Scatter::new(&mut out.values_mut()[first_row..]);
        let product = Product { s, input, weights, add, stride, out };
        match weights.layout {
            Layout::F32 => product.of_floats::<f32>(pool, &mut scratch.floats),
            Layout::F16 => product.of_floats::<f16>(pool, &mut scratch.floats),
            Layout::Bf16 => product.of_floats::<bf16>(pool, &mut scratch.floats),
            Layout::Exact(exact) => with_tile!(exact, |W| product.of_integers::<W>(pool, &mut scratch.groups)),
            Layout::Q4 => product.of_integers::<Q4Tile>(pool, &mut scratch.groups),
            Layout::Q8 => product.of_integers::<Q8Tile>(pool, &mut scratch.groups),
        }
        first_row += weights.rows;
    }
}

struct Product<'a, S> {
    s: S,
    input: &'a Input<'a>,
    weights: &'a Packed,
    add: bool,
    out: Scatter<'a, f32>,
    stride: usize,
}

impl<S: Simd> Product<'_, S> {
    fn of_floats<W: Word>(&self, pool: &mut Pool, inputs: &mut Buffer) {
        let s = self.s;
        self.input.evaluate(s, pool, inputs);
        self.for_each_block(pool, S::ROWS, |strips, first, count| {
            let columns = self.weights.strips(strips.clone());
            let rows = cast_slice(&inputs.values()[first * inputs.stride()..]);
            with_count!(count, S::ROWS, |T| s.run(
                #[inline(always)]
                || {
                    let sums = &mut [[[s.splat(0.0); 2]; T]; STREAMS][..strips.len()];
                    float::multiply_strips::<S, W, T>(s, columns, rows, inputs.stride(), sums);
                    self.write(strips.start, first, sums);
                }
            ));
        });
    }

    fn of_integers<W: Tile>(&self, pool: &mut Pool, scratch: &mut Vec<u32>) {
        let s = self.s;
        let &Packed { layout, columns, .. } = self.weights;
        let groups: &[Group<W::Parts>] = quantize::<S, W>(s, pool, self.input, self.weights.smoothing(), scratch);
        let groups_per_token = columns.div_ceil(GROUP);
        let most = most_tokens::<S, W>();
        let visits = self.input.rows().div_ceil(most);
        let pace = Pace::new(layout.strip_bytes(columns), groups_per_token, self.streams(pool, most), visits);
        self.for_each_block(pool, most, |strips, first, count| {
            let bytes = self.weights.strips(strips.clone());
            let groups = &groups[first * groups_per_token..][..count * groups_per_token];
            let ahead = pace.start(bytes, first / most);
            let is_unpacked = count == most && self.input.rows() / most >= WORTH_UNPACKING;
            with_count!(count, most_tokens::<S, W>(), |T| {
                if const { W::UNPACKS && T == most_tokens::<S, W>() } && is_unpacked {
                    return unpacked::STRIP.with_borrow_mut(|strip| {
                        if first == 0 {
                            s.run(
                                #[inline(always)]
                                || strip.unpack::<S, W>(s, layout, bytes, groups_per_token),
                            );
                        }
                        self.multiply::<Unpacked<W>, T>(strip.bytes(), groups, ahead, strips, first);
                    });
                }
                self.multiply::<W, T>(bytes, groups, ahead, strips, first);
            });
        });
    }

    fn multiply<W: Tile, const T: usize>(
        &self,
        bytes: &[u8],
        groups: &[Group<W::Parts>],
        ahead: Prefetch,
        strips: Range<usize>,
        first_token: usize,
    ) {
        let s = self.s;
        s.run(
            #[inline(always)]
            || {
                let sums = &mut [[[s.splat(0.0); 2]; T]; STREAMS][..strips.len()];
                integer::multiply::<S, W, T>(s, self.weights.layout, bytes, groups, ahead, sums);
                self.write(strips.start, first_token, sums);
            },
        );
    }

    fn streams(&self, pool: &Pool, most_tokens: usize) -> usize {
        if self.input.rows() <= most_tokens { streams(self.weights, pool.threads()) } else { 1 }
    }

    /// Calls `block(strips, first_token, token_count)` for each few strips and, in order, each run
    /// of tokens. The strips stay in the processor's cache until all tokens are done, so the
    /// weights are read from memory once.
    fn for_each_block(&self, pool: &mut Pool, most: usize, block: impl Fn(Range<usize>, usize, usize) + Sync) {
        let tokens = self.input.rows();
        let strips = self.weights.rows.div_ceil(STRIP);
        let streams = self.streams(pool, most);
        pool.run(strips.div_ceil(streams), streams * STRIP * self.weights.columns * tokens, &|tasks| {
            for task in tasks {
                for first in (0..tokens).step_by(most) {
                    block(task * streams..strips.min((task + 1) * streams), first, most.min(tokens - first));
                }
            }
        });
    }

    #[inline(always)]
    fn write<const T: usize>(&self, first_strip: usize, first_token: usize, sums: &[[[S::F; 2]; T]]) {
        let s = self.s;
        for (strip, sums) in (first_strip..).zip(sums) {
            for (token, sums) in (first_token..).zip(sums) {
                // SAFETY: only the task that has this strip writes its columns.
                let out = unsafe { self.out.part(token * self.stride + strip * STRIP, STRIP) };
                for (out, &sum) in out.as_chunks_mut().0.iter_mut().zip(sums) {
                    *out = s.lanes(if self.add { s.add(s.load(out), sum) } else { sum });
                }
            }
        }
    }
}
