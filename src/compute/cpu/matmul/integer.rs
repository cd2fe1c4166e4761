//! The GEMM kernel for quantized weights and int8 activations.

#![expect(clippy::needless_range_loop, reason = "the arrays are registers, and these loops unroll")]

use bytemuck::cast;

use super::activations::{Group, Part};
use super::prefetch::Prefetch;
use super::tile::{Tile, is_bundled, runs};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{Layout, QUADS};

/// Adds the products of adjacent strips and `T` tokens, whose groups are interleaved, to one `out` for each strip.
#[inline(always)]
pub fn multiply<S: Simd, W: Tile, const T: usize>(
    s: S,
    layout: Layout,
    strips: &[u8],
    groups: &[Group<W::Parts>],
    mut ahead: Prefetch,
    outs: &mut [[[S::F; 2]; T]],
) {
    let length = strips.len() / outs.len();
    for (index, tokens) in groups.as_chunks::<T>().0.iter().enumerate() {
        for (strip, out) in outs.iter_mut().enumerate() {
            let tile = &W::view(s, layout, &strips[strip * length..], index);
            let mut kernel = Kernel { s, ahead: &ahead, out };
            if const { T <= S::BOTH_PANELS } {
                kernel.add::<W, 0, 2>(tile, tokens);
            } else {
                kernel.add::<W, 0, 1>(tile, tokens);
                kernel.add::<W, 1, 1>(tile, tokens);
            }
            ahead.next_tile();
        }
    }
}

struct Kernel<'a, S: Simd, const T: usize> {
    s: S,
    ahead: &'a Prefetch<'a>,
    out: &'a mut [[S::F; 2]; T],
}

impl<S: Simd, const T: usize> Kernel<'_, S, T> {
    /// Adds the products of `PANELS` of a tile's panels, from the `FIRST` on.
    #[inline(always)]
    fn add<W: Tile, const FIRST: usize, const PANELS: usize>(
        &mut self,
        tile: &W::View<'_, S>,
        tokens: &[Group<W::Parts>; T],
    ) {
        let (s, runs) = (self.s, runs::<S, W>() / W::SCALES);
        for part in 0..W::SCALES {
            let mut totals = [[s.splat_int(0); PANELS]; T];
            for run in part * runs..(part + 1) * runs {
                let sums = self.sum_run::<W, FIRST, PANELS>(tile, tokens, run);
                for token in 0..T {
                    for panel in 0..PANELS {
                        let (total, sum) = (&mut totals[token][panel], sums[token][panel]);
                        *total = if is_bundled::<S, W>() { widen(s, *total, sum) } else { sum };
                    }
                }
            }
            for panel in 0..PANELS {
                let scales = W::scales(s, tile, FIRST + panel, part);
                if let Some(offsets) = W::offsets(tile, FIRST + panel, part) {
                    for token in 0..T {
                        let (out, Part { scale, sum, .. }) =
                            (&mut self.out[token][FIRST + panel], tokens[token].parts.as_ref()[part]);
                        let offset = s.fma(offsets, s.splat(sum), *out);
                        *out = s.fma(s.float(totals[token][panel]), s.mul(scales, s.splat(scale)), offset);
                    }
                } else {
                    for token in 0..T {
                        let (out, Part { scale, .. }) =
                            (&mut self.out[token][FIRST + panel], tokens[token].parts.as_ref()[part]);
                        *out = s.fma(s.float(totals[token][panel]), s.mul(scales, s.splat(scale)), *out);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn sum_run<W: Tile, const FIRST: usize, const PANELS: usize>(
        &mut self,
        tile: &W::View<'_, S>,
        tokens: &[Group<W::Parts>; T],
        run: usize,
    ) -> [[S::I; PANELS]; T] {
        let s = self.s;
        let mut sums = [[s.splat_int(0); PANELS]; T];
        for token in 0..T {
            sums[token] = [s.splat_int(tokens[token].parts.as_ref()[run].start); PANELS];
        }
        // When codes come from several bit planes, the loop is unrolled by four, so that the shifts
        // are constants.
        let (quads, step) = (QUADS / runs::<S, W>(), if W::HAS_PLANES { 4 } else { 1 });
        for index in 0..quads / step {
            let first = step * (run * (quads / step) + index);
            self.add_quad::<W, FIRST, PANELS>(tile, tokens, first, &mut sums);
            if W::HAS_PLANES {
                self.add_quad::<W, FIRST, PANELS>(tile, tokens, first + 1, &mut sums);
                self.add_quad::<W, FIRST, PANELS>(tile, tokens, first + 2, &mut sums);
                self.add_quad::<W, FIRST, PANELS>(tile, tokens, first + 3, &mut sums);
            }
        }
        sums
    }

    #[inline(always)]
    fn add_quad<W: Tile, const FIRST: usize, const PANELS: usize>(
        &self,
        tile: &W::View<'_, S>,
        tokens: &[Group<W::Parts>; T],
        quad: usize,
        sums: &mut [[S::I; PANELS]; T],
    ) {
        let s = self.s;
        for panel in 0..PANELS {
            self.ahead.at(FIRST * QUADS + quad * PANELS + panel);
            let codes = W::quad(s, tile, FIRST + panel, quad);
            for token in 0..T {
                let (sum, inputs) = (&mut sums[token][panel], s.splat_int(tokens[token].quads[quad]));
                *sum = if S::NARROW && !is_bundled::<S, W>() {
                    widen(s, *sum, s.dot_quads(s.splat_int(0), codes, inputs))
                } else {
                    s.dot_quads(*sum, codes, inputs)
                };
            }
        }
    }
}

/// Adds each lane's two 16-bit sums to its total.
#[inline(always)]
fn widen<S: Simd>(s: S, totals: S::I, halves: S::I) -> S::I {
    s.dot_pairs(totals, halves, s.splat_int(cast([1_i16; 2])))
}
