//! In-place operations on rows: biases, scales, and the RMSNorms that are not fused into a
//! projection.

use super::buffer::Buffer;
use super::input::ELEMENT_COST;
use super::pool::Pool;
use super::simd::Simd;

pub type Step<'a> = crate::compute::Step<'a, Buffer, Vec<f32>>;

impl Step<'_> {
    pub fn apply<S: Simd>(&self, s: S, pool: &mut Pool, rows: &mut Buffer) {
        let width = rows.width;
        pool.for_each(rows.rows_mut(), width * ELEMENT_COST / 4, |row, values| {
            s.run(
                #[inline(always)]
                || self.apply_to_row(s, row, &mut values[..width]),
            );
        });
    }

    #[inline(always)]
    fn apply_to_row<S: Simd>(&self, s: S, row: usize, values: &mut [f32]) {
        match *self {
            Self::Scale(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::Bias(bias) => add(values, bias),
            Self::Add(other) => add(values, other.row(row)),
            Self::Norm { gain, ref columns, epsilon } => {
                for run in values[columns.clone()].chunks_exact_mut(gain.len()) {
                    rms_norm(s, run, gain, epsilon);
                }
            }
        }
    }
}

#[inline(always)]
fn add(values: &mut [f32], others: &[f32]) {
    for (value, other) in values.iter_mut().zip(others) {
        *value += other;
    }
}

/// RMSNorm: divides `values` by their root mean square, and multiplies them by `gain`.
#[inline(always)]
pub fn rms_norm<S: Simd>(s: S, values: &mut [f32], gain: &[f32], epsilon: f32) {
    let (vectors, rest) = values.as_chunks();
    let squares = rest.iter().fold(s.sum_of_squares(vectors), |sum, value| sum + value * value);
    let scale = 1.0 / (squares / values.len() as f32 + epsilon).sqrt();
    for (value, gain) in values.iter_mut().zip(gain) {
        *value = gain * (scale * *value);
    }
}
