//! The kernel for integer weights.

use std::hint::black_box;

use bytemuck::{Pod, cast};

use super::PREFETCH_DISTANCE;
use super::activations::Group;
use crate::compute::cpu::rounding::BUNDLE_VECTORS;
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{Int8Tile, Q8Tile, QUADS};

/// 32 rows by 64 columns of weights.
pub trait Tile: Pod + Sync {
    /// The scales of each row.
    const SCALES: usize;
    /// The weights were rounded by us: rotated and, where sums are narrow, kept to short bundles.
    const ROTATED: bool;

    /// The unsigned codes of a panel for four columns.
    fn quad<S: Simd>(&self, s: S, panel: usize, quad: usize) -> S::I;

    fn scales<S: Simd>(&self, s: S, panel: usize, part: usize) -> S::F;
}

impl Tile for Q8Tile {
    const SCALES: usize = 1;
    const ROTATED: bool = true;

    #[inline(always)]
    fn quad<S: Simd>(&self, _: S, panel: usize, quad: usize) -> S::I {
        cast(self.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(&self, s: S, panel: usize, _: usize) -> S::F {
        s.widen_bf16(&self.scales[panel])
    }
}

impl Tile for Int8Tile {
    const SCALES: usize = 2;
    const ROTATED: bool = false;

    #[inline(always)]
    fn quad<S: Simd>(&self, _: S, panel: usize, quad: usize) -> S::I {
        cast(self.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(&self, s: S, panel: usize, part: usize) -> S::F {
        s.load(&self.scales[part][panel])
    }
}

/// A strip times `T` tokens, whose groups are interleaved.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the arrays are registers, and these loops unroll")]
pub fn multiply<S: Simd, W: Tile, const T: usize>(
    s: S,
    strip: &[W],
    groups: &[Group],
    mut ahead: Prefetch,
) -> [[S::F; 2]; T] {
    let together = if T <= S::BOTH_PANELS { 2 } else { 1 };
    let (runs, quads) = (runs::<S, W>(), QUADS / runs::<S, W>());
    // With 16 registers, a loop that the compiler unrolls gets reordered until its sums live in memory.
    let trips = if S::NARROW { black_box(quads).min(quads) } else { quads };
    let ones = s.splat_int(cast([1_i16; 2]));
    let mut out = [[s.splat(0.0); 2]; T];
    for (tile, tokens) in strip.iter().zip(groups.as_chunks::<T>().0) {
        for pass in 0..2 / together {
            for part in 0..W::SCALES {
                let mut totals = [[s.splat_int(0); 2]; T];
                for run in part * runs / W::SCALES..(part + 1) * runs / W::SCALES {
                    let mut sums = totals;
                    for token in 0..T {
                        sums[token] = [s.splat_int(tokens[token].starts[run]); 2];
                    }
                    for quad in 0..trips {
                        let quad = run * quads + quad;
                        for panel in 0..together {
                            ahead.next(s);
                            let codes = tile.quad(s, pass + panel, quad);
                            for token in 0..T {
                                let (sum, inputs) = (&mut sums[token][panel], s.splat_int(tokens[token].quads[quad]));
                                *sum = if S::NARROW && !W::ROTATED {
                                    s.dot_pairs(*sum, s.dot_quads(s.splat_int(0), codes, inputs), ones)
                                } else {
                                    s.dot_quads(*sum, codes, inputs)
                                };
                            }
                        }
                    }
                    for token in 0..T {
                        for panel in 0..together {
                            let (total, sum) = (&mut totals[token][panel], sums[token][panel]);
                            *total = if is_bundled::<S, W>() { s.dot_pairs(*total, sum, ones) } else { sum };
                        }
                    }
                }
                for panel in 0..together {
                    let scales = tile.scales(s, pass + panel, part);
                    for token in 0..T {
                        let scale = s.mul(scales, s.splat(tokens[token].scales[part]));
                        out[token][pass + panel] =
                            s.fma(s.float(totals[token][panel]), scale, out[token][pass + panel]);
                    }
                }
            }
        }
    }
    out
}

/// Whether whole bundles are summed in 16 bits.
pub const fn is_bundled<S: Simd, W: Tile>() -> bool {
    S::NARROW && W::ROTATED
}

/// How many sums, each from a start of its own, make up a group.
pub const fn runs<S: Simd, W: Tile>() -> usize {
    if is_bundled::<S, W>() { 4 / BUNDLE_VECTORS } else { W::SCALES }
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
