//! Rounding weights to bytes.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use half::bf16;

use super::{locate, write_codes};
use crate::compute::Arena;
use crate::compute::cpu::input::ELEMENT_COST;
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::rounding::{Limits, WEIGHT_BUNDLE, scale_and_rotate, smallest_scale};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{GROUP, Lanes, Layout, Packed, Q8Tile, STRIP};
use crate::format::Stack;

/// Enough rows to tell the size of each column's weights.
const SAMPLED_ROWS: usize = 512;
/// Scales tried for each group. Their rounding errors differ by chance, so the best of several is smaller.
const SCALES_TRIED: u16 = 6;

/// `input_power` is the mean square of each input over some ordinary text, where that is known.
pub fn quantize<S: Simd>(
    s: S,
    pool: &mut Pool,
    arena: &mut Arena,
    stack: &Stack,
    input_power: Option<&[f32]>,
) -> Packed {
    let (rows, columns) = (stack.rows(), stack.columns());
    let mut packed = Packed::zeroed(Layout::Q8, rows, columns, arena);
    let (smoothing, strips) = packed.parts_mut();
    smoothing.fill(1.0);
    if let Some(input_power) = input_power {
        balance(input_power, &column_power(stack), smoothing);
    }
    // Random signs keep an offset that is common to all channels from piling up in one of the rotated ones.
    for (channel, factor) in smoothing.iter_mut().enumerate() {
        *factor *= if (channel as u32).wrapping_pow(2).wrapping_mul(0x9e37_79b9) >> 31 == 0 { 1.0 } else { -1.0 };
    }
    let factors: Vec<f32> = smoothing.iter().map(|factor| 1.0 / (GROUP as f32 * factor)).collect();
    pool.for_each(strips, STRIP * columns * 4 * ELEMENT_COST, |strip, bytes| {
        let mut values = vec![0.0; factors.len()];
        s.run(
            #[inline(always)]
            || {
                for row in strip * STRIP..rows.min((strip + 1) * STRIP) {
                    stack.read_row(row, &mut values);
                    let groups = cast_slice(&values).iter().zip(cast_slice(&factors));
                    for (tile, (values, factors)) in cast_slice_mut(bytes).iter_mut().zip(groups) {
                        round(s, &scale_and_rotate(s, values, factors), row, tile);
                    }
                }
            },
        );
    });
    stack.evict();
    packed
}

/// The mean square of each column.
fn column_power(stack: &Stack) -> Vec<f32> {
    let (mut power, mut values) = (vec![0.0; stack.columns()], vec![0.0; stack.columns()]);
    let rows = (0..stack.rows()).step_by(stack.rows().div_ceil(SAMPLED_ROWS));
    let share = 1.0 / rows.len() as f32;
    for row in rows {
        stack.read_row(row, &mut values);
        power.iter_mut().zip(&values).for_each(|(power, value)| *power += share * value * value);
    }
    power
}

/// Factors that give inputs and weights the same profile over the channels, which makes their errors least.
fn balance(input_power: &[f32], weight_power: &[f32], factors: &mut [f32]) {
    // A channel that was silent in the sample may speak elsewhere, so none counts as much below the typical one.
    let floor = |power: &[f32]| {
        let median = *power.to_vec().select_nth_unstable_by(power.len() / 2, f32::total_cmp).1;
        0.1 * median + 1e-12
    };
    let (input_floor, weight_floor) = (floor(input_power), floor(weight_power));
    for ((factor, input), weight) in factors.iter_mut().zip(input_power).zip(weight_power) {
        *factor = ((weight + weight_floor) / (input + input_floor)).sqrt().sqrt();
    }
}

#[inline(always)]
fn round<S: Simd>(s: S, group: &[S::F; 4], row: usize, tile: &mut Q8Tile) {
    let smallest = smallest_scale(s, group, Limits { pairs: false, bundle: S::NARROW.then_some(WEIGHT_BUNDLE) });
    let first = smallest.to_bits().div_ceil(1 << 16) as u16;
    let (mut best, mut least_error) = (bf16::from_bits(first), f32::INFINITY);
    for scale in (0..SCALES_TRIED).map(|step| bf16::from_bits(first.saturating_add(step))) {
        let (inverse, mut squares) = (s.splat(1.0 / scale.to_f32()), s.splat(0.0));
        for &values in group {
            let error = s.fma(s.float(s.round(s.mul(values, inverse))), s.splat(-scale.to_f32()), values);
            squares = s.fma(error, error, squares);
        }
        let error = s.sum(squares);
        if error < least_error {
            (best, least_error) = (scale, error);
        }
    }
    let mut codes: [Lanes<i8>; 4] = cast([0_i8; GROUP]);
    for (codes, &values) in codes.iter_mut().zip(group) {
        *codes = s.narrow_i8(s.round(s.mul(values, s.splat(1.0 / best.to_f32()))));
    }
    let (_, panel, lane) = locate(row);
    // A weight that is not a number must spoil its row, and not pass for a large one.
    tile.scales[panel][lane] = if least_error.is_finite() { best } else { bf16::NAN };
    write_codes(&mut tile.codes, row, codes.as_flattened());
}
