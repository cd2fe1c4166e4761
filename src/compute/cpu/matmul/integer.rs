//! The kernel for integer weights.

use bytemuck::{Pod, cast};

use super::PREFETCH_DISTANCE;
use super::activations::Group;
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{Int8Tile, Q8Tile};

/// 32 rows by 64 columns of weights.
pub trait Tile: Pod + Sync {
    /// The scales of each row.
    const SCALES: usize;
    /// The weights were rounded by us: rotated and, where sums are narrow, kept to short octets.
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
#[expect(clippy::needless_range_loop, reason = "indices into arrays unroll into registers")]
pub fn multiply<S: Simd, W: Tile, const T: usize>(s: S, strip: &[W], groups: &[Group]) -> [[S::F; 2]; T] {
    let together = if T <= S::BOTH_PANELS && !S::NARROW { 2 } else { 1 };
    let by_octets = S::NARROW && W::ROTATED;
    let steps = 4 / W::SCALES;
    let mut out = [[s.splat(0.0); 2]; T];
    for (tile, tokens) in strip.iter().zip(groups.as_chunks::<T>().0) {
        let mut ahead = std::ptr::from_ref(tile).cast::<u8>().wrapping_add(PREFETCH_DISTANCE);
        for pass in 0..2 / together {
            for part in 0..W::SCALES {
                let mut sums = [[s.splat_int(0); 2]; T];
                if !by_octets {
                    for token in 0..T {
                        sums[token] = [s.splat_int(tokens[token].starts[part]); 2];
                    }
                }
                for step in part * steps..(part + 1) * steps {
                    for _ in 0..size_of::<W>() / 64 / 8 * together {
                        s.prefetch(ahead);
                        ahead = ahead.wrapping_add(64);
                    }
                    if S::NARROW {
                        add_narrow_step(s, tile, pass, step, tokens, &mut sums);
                        continue;
                    }
                    for quad in 0..4 {
                        for panel in 0..together {
                            let codes = tile.quad(s, pass + panel, 4 * step + quad);
                            for token in 0..T {
                                let inputs = s.splat_int(tokens[token].quads[step][quad]);
                                sums[token][panel] = s.dot_quads(sums[token][panel], codes, inputs);
                            }
                        }
                    }
                }
                for panel in 0..together {
                    let scales = tile.scales(s, pass + panel, part);
                    for token in 0..T {
                        let scale = s.mul(scales, s.splat(tokens[token].scales[part]));
                        out[token][pass + panel] = s.fma(s.float(sums[token][panel]), scale, out[token][pass + panel]);
                    }
                }
            }
        }
        for line in 0..size_of::<W>() / 64 % 8 {
            s.prefetch(ahead.wrapping_add(64 * line));
        }
    }
    out
}

/// Sixteen columns of one panel, summed in 16 bits for as long as that is known to be exact.
#[inline(always)]
fn add_narrow_step<S: Simd, W: Tile, const T: usize>(
    s: S,
    tile: &W,
    panel: usize,
    step: usize,
    tokens: &[Group; T],
    sums: &mut [[S::I; 2]; T],
) {
    let ones = s.splat_int(cast([1_i16; 2]));
    let mut codes = [ones; 4];
    for (quad, codes) in codes.iter_mut().enumerate() {
        *codes = tile.quad(s, panel, 4 * step + quad);
    }
    for (group, [sum, _]) in tokens.iter().zip(sums) {
        if W::ROTATED {
            let mut octets = s.splat_int(group.starts[step]);
            for (&codes, &inputs) in codes.iter().zip(&group.quads[step]) {
                octets = s.dot_quads(octets, codes, s.splat_int(inputs));
            }
            *sum = s.dot_pairs(*sum, octets, ones);
        } else {
            for (&codes, &inputs) in codes.iter().zip(&group.quads[step]) {
                *sum = s.dot_pairs(*sum, s.dot_quads(s.splat_int(0), codes, s.splat_int(inputs)), ones);
            }
        }
    }
}
