//! Quantizes weights to eight or four bits.
//!
//! Two transforms first tame the outlier channels of the activations. Each channel is rescaled to
//! share its range between activations and weights, as in SmoothQuant (arXiv:2211.10438). Then each
//! group is rotated by a Hadamard transform with random signs, as in QuaRot (arXiv:2404.00456).

use bytemuck::{cast, cast_slice, cast_slice_mut};
use half::bf16;

use super::locate;
use crate::compute::Arena;
use crate::compute::cpu::input::ELEMENT_COST;
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::rounding::{Limits, WEIGHT_BUNDLE, scale_and_rotate, smallest_scale};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{GROUP, Lanes, Layout, Packed, Q4_LEVELS, Q4Tile, Q8Tile, STRIP, ZERO_POINT};
use crate::format::Stack;
use crate::limits::OutOfMemory;

/// Enough rows to estimate the magnitude of each column's weights.
const SAMPLED_ROWS: usize = 512;
/// Scales tried for each group. Their rounding errors differ by chance, so the best of several is smaller.
const SCALES_TRIED: u16 = 6;

/// `input_power` is the mean square of each input channel over the calibration text, if there is
/// one.
pub fn quantize<S: Simd>(
    s: S,
    pool: &mut Pool,
    arena: &mut Arena,
    stack: &Stack,
    layout: Layout,
    input_power: Option<&[f32]>,
) -> Result<Packed, OutOfMemory> {
    let rows = stack.rows();
    let columns = stack.columns();
    let mut packed = Packed::zeroed(layout, rows, columns, arena)?;
    let (smoothing, strips) = packed.parts_mut();
    smoothing.fill(1.0);
    if let Some(input_power) = input_power {
        choose_smoothing(input_power, &column_power(stack), smoothing);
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
                    for (index, (values, factors)) in cast_slice(&values).iter().zip(cast_slice(&factors)).enumerate() {
                        let group = scale_and_rotate(s, values, factors);
                        match layout {
                            Layout::Q4 => round_to_levels(s, &group, row, &mut cast_slice_mut(bytes)[index]),
                            _ => round_to_bytes(s, &group, row, &mut cast_slice_mut(bytes)[index]),
                        }
                    }
                }
            },
        );
    });
    stack.evict();
    Ok(packed)
}

/// The mean square of each column.
fn column_power(stack: &Stack) -> Vec<f32> {
    let mut power = vec![0.0; stack.columns()];
    let mut values = vec![0.0; stack.columns()];
    let rows = (0..stack.rows()).step_by(stack.rows().div_ceil(SAMPLED_ROWS));
    let share = 1.0 / rows.len() as f32;
    for row in rows {
        stack.read_row(row, &mut values);
        power.iter_mut().zip(&values).for_each(|(power, value)| *power += share * value * value);
    }
    power
}

/// Computes the smoothing factors. They give inputs and weights the same magnitudes across the
/// channels, which minimizes the quantization error.
fn choose_smoothing(input_power: &[f32], weight_power: &[f32], factors: &mut [f32]) {
    // A channel that was near zero in calibration may be active on other text, so each gets a tenth
    // of the median added.
    let floor = |power: &[f32]| {
        let mut active: Vec<_> = power.iter().copied().filter(|&power| power > 0.0).collect();
        active.sort_unstable_by(f32::total_cmp);
        0.1 * active.get(active.len() / 2).unwrap_or(&0.0) + 1e-12
    };
    let input_floor = floor(input_power);
    let weight_floor = floor(weight_power);
    for ((factor, input), weight) in factors.iter_mut().zip(input_power).zip(weight_power) {
        *factor = ((weight + weight_floor) / (input + input_floor)).sqrt().sqrt();
    }
}

#[inline(always)]
fn round_to_bytes<S: Simd>(s: S, group: &[S::F; 4], row: usize, tile: &mut Q8Tile) {
    let smallest = smallest_scale(s, group, Limits { pairs: false, bundle: S::NARROW.then_some(WEIGHT_BUNDLE) });
    let first = smallest.to_bits().div_ceil(1 << 16) as u16;
    let mut best = bf16::from_bits(first);
    let mut least_error = f32::INFINITY;
    for scale in (0..SCALES_TRIED).map(|step| bf16::from_bits(first.saturating_add(step))) {
        let inverse = s.splat(1.0 / scale.to_f32());
        let mut squares = s.splat(0.0);
        for &values in group {
            let error = s.fma(s.float(s.round(s.mul(values, inverse))), s.splat(-scale.to_f32()), values);
            squares = s.fma(error, error, squares);
        }
        let error = s.sum(squares);
        if error < least_error {
            best = scale;
            least_error = error;
        }
    }
    let mut codes: [Lanes<i8>; 4] = cast([0_i8; GROUP]);
    for (codes, &values) in codes.iter_mut().zip(group) {
        *codes = s.narrow_i8(s.round(s.mul(values, s.splat(1.0 / best.to_f32()))));
    }
    let (_, panel, lane) = locate(row);
    // A NaN weight must make its row NaN, rather than be clamped to a large value.
    tile.scales[panel][lane] = if least_error.is_finite() { best } else { bf16::NAN };
    for (quads, codes) in tile.codes[panel].iter_mut().zip(cast::<_, Lanes<u32>>(codes)) {
        quads[lane] = cast(codes ^ cast::<_, u32>([ZERO_POINT as u8; 4]));
    }
}

/// The best scale is rarely the one that fits the largest weight: clipping it a little gives the rest finer levels.
#[inline(always)]
fn round_to_levels<S: Simd>(s: S, group: &[S::F; 4], row: usize, tile: &mut Q4Tile) {
    /// Scales to try, as the level that the group's root mean square falls on.
    const TYPICAL_LEVELS: [f32; 8] = [6.6, 7.2, 7.7, 8.2, 8.7, 9.2, 9.8, 10.5];
    /// The nearest code for each half of a unit from -32 on. Midpoints between levels are all whole halves.
    const CODES: [u8; 128] = {
        let mut codes = [0; 128];
        let mut half = 0;
        let mut code = 0;
        while half < codes.len() {
            code += (code < 15 && half as i8 - 64 >= Q4_LEVELS[code] + Q4_LEVELS[code + 1]) as usize;
            codes[half] = code as u8;
            half += 1;
        }
        codes
    };
    let typical = (s.sum_of_squares(&cast::<_, [Lanes<f32>; 4]>(*group)) / GROUP as f32).sqrt() + 1e-30;
    let mut best = bf16::NAN;
    let mut most_saved = f32::NEG_INFINITY;
    for level in TYPICAL_LEVELS {
        // (x - l)² is x² less 2xl - l², so the nearest level is the one for which that saving is greatest.
        let scale = bf16::from_f32(typical / level);
        let mut savings = s.splat(0.0);
        for &values in group {
            let sizes = s.mul(s.abs(values), s.splat(1.0 / scale.to_f32()));
            let mut saving = s.splat(f32::NEG_INFINITY);
            for &level in &Q4_LEVELS[8..] {
                saving =
                    s.max(saving, s.fma(sizes, s.splat(2.0 * f32::from(level)), s.splat(-f32::from(level).powi(2))));
            }
            savings = s.add(savings, saving);
        }
        let saved = s.sum(savings) * (scale.to_f32() / typical).powi(2);
        if saved > most_saved {
            best = scale;
            most_saved = saved;
        }
    }
    let (_, panel, lane) = locate(row);
    tile.scales[panel][lane] = best;
    for (quads, &values) in tile.nibbles.as_chunks_mut::<4>().0.iter_mut().zip(group) {
        let halves = s.narrow_i8(s.round(s.fma(values, s.splat(2.0 / best.to_f32()), s.splat(63.5))));
        for (quad, halves) in quads.iter_mut().zip(halves.as_chunks::<4>().0) {
            let codes: u32 = cast(halves.map(|half| CODES[half.max(0) as usize]));
            quad[lane] = cast(cast::<_, u32>(quad[lane]) | codes << (4 * panel));
        }
    }
}
