//! The GEMM kernel for operands without per-group scales: float weights, and the KV cache.

use bytemuck::{Pod, cast};
use half::{bf16, f16};

use crate::compute::cpu::simd::{self, Simd};
use crate::compute::packed::{Column, Lanes};

/// The bytes of a strip that are read before the next strip has its turn.
const TURN: usize = 512;
const PREFETCH_DISTANCE: usize = 2048;

/// What one lane of a strip holds. Vectors travel as floats, whatever their bits mean.
pub trait Word: Pod + Sync {
    fn load<S: Simd>(s: S, lanes: &Lanes<Self>) -> S::F;

    #[inline(always)]
    fn multiply_add<S: Simd>(s: S, words: S::F, input: S::I, sums: S::F) -> S::F {
        s.fma(words, cast(input), sums)
    }

    #[inline(always)]
    fn finish<S: Simd>(_: S, sums: S::F) -> S::F {
        sums
    }
}

impl Word for f32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, lanes: &Lanes<Self>) -> S::F {
        s.load(lanes)
    }
}

impl Word for f16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, lanes: &Lanes<Self>) -> S::F {
        s.widen_f16(lanes)
    }
}

impl Word for bf16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, lanes: &Lanes<Self>) -> S::F {
        s.widen_bf16(lanes)
    }
}

/// Two columns at once. The inputs are pairs too, and the caller must ensure that the sums fit 32
/// bits.
impl Word for [i16; 2] {
    #[inline(always)]
    fn load<S: Simd>(_: S, lanes: &Lanes<Self>) -> S::F {
        cast(*lanes)
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(s: S, words: S::F, input: S::I, sums: S::F) -> S::F {
        cast(s.dot_pairs(cast(sums), cast(words), input))
    }

    #[inline(always)]
    fn finish<S: Simd>(s: S, sums: S::F) -> S::F {
        s.float(cast(sums))
    }
}

/// Multiplies adjacent strips by `T` rows of inputs, and adds to one of `outs` for each strip. The
/// strips are read in turn, a little of each.
#[inline(always)]
pub fn multiply_strips<S: Simd, W: Word, const T: usize>(
    s: S,
    strips: &[Column<W>],
    inputs: &[i32],
    stride: usize,
    outs: &mut [[[S::F; 2]; T]],
) {
    let length = strips.len() / outs.len();
    let turn = if outs.len() == 1 { length } else { TURN / size_of::<Column<W>>() };
    for start in (0..length).step_by(turn) {
        for (strip, out) in strips.chunks_exact(length).zip(&mut *outs) {
            accumulate(s, &strip[start..length.min(start + turn)], &inputs[start..], stride, false, out);
        }
    }
}

/// A strip times `T` rows of inputs.
#[inline(always)]
pub fn multiply<S: Simd, W: Word, const T: usize>(
    s: S,
    strip: &[Column<W>],
    inputs: &[i32],
    stride: usize,
) -> [[S::F; 2]; T] {
    let mut out = [[s.splat(0.0); 2]; T];
    // The processor's own prefetching keeps up with several streams or many rows, but not with one stream and few.
    accumulate(s, strip, inputs, stride, T <= 4, &mut out);
    for sums in out.as_flattened_mut() {
        *sums = W::finish(s, *sums);
    }
    out
}

/// The rows start `stride` words apart.
#[inline(always)]
fn accumulate<S: Simd, W: Word, const T: usize>(
    s: S,
    strip: &[Column<W>],
    inputs: &[i32],
    stride: usize,
    prefetch: bool,
    out: &mut [[S::F; 2]; T],
) {
    let mut rows = [inputs; T];
    for row in 0..T {
        rows[row] = &inputs[row * stride..][..strip.len()];
    }
    let together = if T <= S::BOTH_PANELS { 2 } else { 1 };
    for pass in 0..2 / together {
        let mut sums = [[s.splat(0.0); 2]; T];
        for row in 0..T {
            for panel in 0..together {
                sums[row][panel] = out[row][pass + panel];
            }
        }
        for (index, column) in strip.iter().enumerate() {
            if prefetch {
                let ahead = std::ptr::from_ref(column).addr() + PREFETCH_DISTANCE;
                for line in 0..size_of::<Column<W>>() / 64 {
                    simd::prefetch(ahead + 64 * line);
                }
            }
            for panel in 0..together {
                let words = W::load(s, &column[pass + panel]);
                for row in 0..T {
                    sums[row][panel] = W::multiply_add(s, words, s.splat_int(rows[row][index]), sums[row][panel]);
                }
            }
        }
        for row in 0..T {
            for panel in 0..together {
                out[row][pass + panel] = sums[row][panel];
            }
        }
    }
}
