//! Activations rounded to bytes, for the integer kernel.

use bytemuck::{Pod, Zeroable, cast};

use super::tile::{Tile, is_bundled, most_tokens, runs};
use crate::compute::cpu::input::{ELEMENT_COST, Input};
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::rounding::{ACTIVATION_BUNDLE, Limits, bundle_sums, scale_and_rotate, smallest_scale};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{GROUP, Lanes, QUADS, ZERO_POINT};

/// 64 inputs of one token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    pub quads: [i32; QUADS],
    /// What each run's sum starts from, to cancel the weights' zero point. For bundles, that is two `i16`s.
    pub starts: [i32; 2],
    pub scales: [f32; 2],
}

/// Fills `groups` as `[run of tokens][group][token]`, the order in which the kernel reads them.
pub fn quantize<S: Simd, W: Tile>(
    s: S,
    pool: &mut Pool,
    input: &Input,
    smoothing: &[[Lanes<f32>; 4]],
    groups: &mut Vec<Group>,
) {
    let per_token = input.width().div_ceil(GROUP);
    let length = input.rows() * per_token;
    groups.resize(length.max(groups.len()), Group::zeroed());
    let cost = input.rows().min(most_tokens::<S, W>()) * input.width() * ELEMENT_COST;
    pool.for_each(groups[..length].chunks_mut(most_tokens::<S, W>() * per_token), cost, |run, groups| {
        let tokens = groups.len() / per_token;
        let mut row: Vec<[Lanes<f32>; 4]> = bytemuck::zeroed_vec(per_token);
        s.run(
            #[inline(always)]
            || {
                for token in 0..tokens {
                    input.evaluate_row(s, run * most_tokens::<S, W>() + token, bytemuck::cast_slice_mut(&mut row));
                    // A group's steps form one long chain. In separate loops, the processor overlaps many groups.
                    for (values, smoothing) in row.iter_mut().zip(smoothing) {
                        *values = cast(scale_and_rotate(s, values, smoothing));
                    }
                    for (index, values) in row.iter().enumerate() {
                        choose_scales::<S, W>(s, &cast(*values), &mut groups[index * tokens + token]);
                    }
                    for (index, values) in row.iter().enumerate() {
                        round::<S, W>(s, &cast(*values), &mut groups[index * tokens + token]);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn choose_scales<S: Simd, W: Tile>(s: S, values: &[S::F; 4], group: &mut Group) {
    let limits = Limits { pairs: S::NARROW, bundle: is_bundled::<S, W>().then_some(ACTIVATION_BUNDLE) };
    for (scale, values) in group.scales.iter_mut().zip(values.chunks_exact(4 / W::SCALES)) {
        *scale = smallest_scale(s, values, limits);
    }
}

#[inline(always)]
fn round<S: Simd, W: Tile>(s: S, values: &[S::F; 4], group: &mut Group) {
    let (scales, mut codes) = (group.scales, *values);
    for (vector, (codes, quads)) in codes.iter_mut().zip(group.quads.as_chunks_mut::<4>().0).enumerate() {
        let rounded = s.round(s.mul(*codes, s.splat(1.0 / scales[vector * W::SCALES / 4])));
        (*quads, *codes) = (cast(s.narrow_i8(rounded)), s.float(rounded));
    }
    if S::SIGNED {
        group.starts = [0; _];
        return;
    }
    for (start, run) in group.starts.iter_mut().zip(codes.chunks_exact(4 / runs::<S, W>())) {
        let mut total = run[0];
        for &codes in &run[1..] {
            total = s.add(total, codes);
        }
        let starts: Lanes<i32> = cast(s.round(s.mul(bundle_sums(s, total), s.splat(-ZERO_POINT as f32))));
        *start = if is_bundled::<S, W>() {
            cast([starts[0] as i16, starts[2] as i16])
        } else {
            starts[0].wrapping_add(starts[2])
        };
    }
}
