//! The steps that come just before a projection: normalizing and gating.

use std::f32::consts::LOG2_E;

use super::buffer::Buffer;
use super::pool::Pool;
use super::simd::Simd;
use crate::compute::packed::{GROUP, LANES};

pub type Input<'a> = crate::compute::Input<'a, Buffer, Vec<f32>>;

/// Roughly what one element of a row costs to prepare, in multiply-adds of a matrix product.
pub const ELEMENT_COST: usize = 16;

impl Input<'_> {
    pub fn rows(&self) -> usize {
        let (Self::Plain(rows) | Self::Normed { rows, .. } | Self::Gated(rows)) = self;
        rows.rows
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Plain(rows) | Self::Normed { rows, .. } => rows.width,
            Self::Gated(rows) => rows.width / 2,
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
                out[width..].fill(0.0);
                let scale = 1.0 / (s.sum_of_squares(out.as_chunks().0) / width as f32 + epsilon).sqrt();
                for (value, gain) in out.iter_mut().zip(gain) {
                    *value = gain * (scale * *value);
                }
            }
            Self::Gated(rows) => {
                let (gates, ups) = (rows.row(row).as_chunks().0, rows.row(row)[width..].as_chunks().0);
                for ((out, gate), up) in out.as_chunks_mut::<LANES>().0.iter_mut().zip(gates).zip(ups) {
                    // Far enough below zero the sigmoid is nothing, and its exponential would overflow.
                    let exponent = s.mul(s.max(s.splat(-80.0), s.load(gate)), s.splat(-LOG2_E));
                    let product = s.mul(s.load(gate), s.load(up));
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
