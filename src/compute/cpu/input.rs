//! The operations that are fused into a projection's input: RMSNorm, and the gating of SwiGLU and
//! GeGLU.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use super::buffer::Buffer;
use super::pool::Pool;
use super::simd::Simd;
use super::steps::rms_norm;
use crate::compute::Activation;
use crate::compute::packed::{GROUP, LANES};

pub type Input<'a> = crate::compute::Input<'a, Buffer, Vec<f32>>;

/// Roughly what one element of a row costs to prepare, in multiply-adds of a matrix product.
pub const ELEMENT_COST: usize = 16;
/// `2 * sqrt(2 / π)`, from the tanh approximation of GELU.
const GELU_SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;

impl Input<'_> {
    pub fn rows(&self) -> usize {
        let (Self::Plain(rows) | Self::Normed { rows, .. } | Self::Gated(rows, _)) = self;
        rows.rows
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Plain(rows) | Self::Normed { rows, .. } => rows.width,
            Self::Gated(rows, _) => rows.width / 2,
        }
    }

    /// Writes one row into `out`, and zeros up to a whole group.
    #[inline(always)]
    pub fn evaluate_row<S: Simd>(&self, s: S, row: usize, out: &mut [f32]) {
        let width = self.width();
        let out = &mut out[..width.next_multiple_of(GROUP)];
        match *self {
            Self::Plain(rows) => out[..width].copy_from_slice(&rows.row(row)[..width]),
            Self::Normed { rows, gain, epsilon } => {
                out[..width].copy_from_slice(&rows.row(row)[..width]);
                rms_norm(s, &mut out[..width], gain, epsilon);
            }
            Self::Gated(rows, activation) => {
                let gates = rows.row(row).as_chunks().0;
                let ups = rows.row(row)[width..].as_chunks().0;
                for ((out, gate), up) in out.as_chunks_mut::<LANES>().0.iter_mut().zip(gates).zip(ups) {
                    // Each activation is its input times a sigmoid, since (1 + tanh x) / 2 is the sigmoid of 2x.
                    let gate = s.load(gate);
                    let argument = match activation {
                        Activation::Silu => gate,
                        Activation::Gelu => {
                            s.mul(gate, s.fma(s.mul(gate, gate), s.splat(GELU_SLOPE * 0.044715), s.splat(GELU_SLOPE)))
                        }
                    };
                    // The argument is clamped, because far below zero the exponential would
                    // overflow. The sigmoid is zero there anyway.
                    let exponent = s.mul(s.max(s.splat(-80.0), argument), s.splat(-LOG2_E));
                    let product = s.mul(gate, s.load(up));
                    *out = s.lanes(s.div(product, s.add(s.splat(1.0), s.exp2::<false>(exponent))));
                }
            }
        }
        out[width..].fill(0.0);
    }

    pub fn evaluate<S: Simd>(&self, s: S, pool: &mut Pool, out: &mut Buffer) {
        out.reshape(self.rows(), self.width());
        pool.for_each(out.rows_mut(), self.width() * ELEMENT_COST, |row, out| {
            s.run(
                #[inline(always)]
                || self.evaluate_row(s, row, out),
            );
        });
    }
}
