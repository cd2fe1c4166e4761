//! The kernel for integer weights.

#![expect(clippy::needless_range_loop, reason = "the arrays are registers, and these loops unroll")]

use std::hint::black_box;

use bytemuck::cast;

use super::PREFETCH_DISTANCE;
use super::activations::Group;
use super::tile::{Tile, is_bundled, runs};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::QUADS;

/// A strip times `T` tokens, whose groups are interleaved.
#[inline(always)]
pub fn multiply<S: Simd, W: Tile, const T: usize>(
    s: S,
    strip: &[W],
    groups: &[Group],
    ahead: Prefetch,
) -> [[S::F; 2]; T] {
    let mut out = [[s.splat(0.0); 2]; T];
    // These change once a tile. Left to the compiler, they would crowd the sums out of the registers.
    let mut kernel = Kernel { s, ahead, out: black_box(&mut out) };
    for (tile, tokens) in strip.iter().zip(groups.as_chunks::<T>().0) {
        if const { T <= S::BOTH_PANELS } {
            kernel.add::<W, 0, 2>(tile, tokens);
        } else {
            kernel.add::<W, 0, 1>(tile, tokens);
            kernel.add::<W, 1, 1>(tile, tokens);
        }
    }
    out
}

struct Kernel<'a, S: Simd, const T: usize> {
    s: S,
    ahead: Prefetch,
    out: &'a mut [[S::F; 2]; T],
}

impl<S: Simd, const T: usize> Kernel<'_, S, T> {
    /// Adds the products of `PANELS` of a tile's panels, from the `FIRST` on.
    #[inline(always)]
    fn add<W: Tile, const FIRST: usize, const PANELS: usize>(&mut self, tile: &W, tokens: &[Group; T]) {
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
                let scales = tile.scales(s, FIRST + panel, part);
                for token in 0..T {
                    let (out, scale) = (&mut self.out[token][FIRST + panel], s.splat(tokens[token].scales[part]));
                    *out = s.fma(s.float(totals[token][panel]), s.mul(scales, scale), *out);
                }
            }
        }
    }

    #[inline(always)]
    fn sum_run<W: Tile, const FIRST: usize, const PANELS: usize>(
        &mut self,
        tile: &W,
        tokens: &[Group; T],
        run: usize,
    ) -> [[S::I; PANELS]; T] {
        let s = self.s;
        let mut sums = [[s.splat_int(0); PANELS]; T];
        for token in 0..T {
            sums[token] = [s.splat_int(tokens[token].starts[run]); PANELS];
        }
        for quad in 0..QUADS / runs::<S, W>() {
            let quad = run * QUADS / runs::<S, W>() + quad;
            for panel in 0..PANELS {
                self.ahead.next(s);
                let codes = tile.quad(s, FIRST + panel, quad);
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
        sums
    }
}

/// Adds each lane's two 16-bit sums to its total.
#[inline(always)]
fn widen<S: Simd>(s: S, totals: S::I, halves: S::I) -> S::I {
    s.dot_pairs(totals, halves, s.splat_int(cast([1_i16; 2])))
}

/// Asks for weights at an even pace while the kernel runs. Bursts would stall it.
pub struct Prefetch {
    address: *const u8,
    step: usize,
}

impl Prefetch {
    /// For the strip's visit number `visit`. If there are several, they share the fetching of the next strip.
    #[inline(always)]
    pub fn new<W>(strip: &[W], visit: usize, visits: usize) -> Self {
        let bytes = size_of_val(strip);
        let distance = if visits == 1 { PREFETCH_DISTANCE } else { bytes + visit * bytes / visits };
        Self {
            address: strip.as_ptr().cast::<u8>().wrapping_add(distance),
            step: (size_of::<W>() / (2 * QUADS)).div_ceil(visits),
        }
    }

    #[inline(always)]
    fn next<S: Simd>(&mut self, s: S) {
        s.prefetch(self.address);
        self.address = self.address.wrapping_add(self.step);
    }
}
