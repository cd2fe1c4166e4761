//! Activations rounded to bytes, for the integer kernel.

use bytemuck::{Pod, Zeroable, cast};

use super::integer::{Tile, runs};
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
    pub starts: [i32; 4],
    pub scales: [f32; 2],
}

/// Fills `groups` as `[run of S::TOKENS tokens][group][token]`, the order in which the kernel reads them.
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
    let cost = input.rows().min(S::TOKENS) * input.width() * ELEMENT_COST;
    pool.for_each(groups[..length].chunks_mut(S::TOKENS * per_token), cost, |run, groups| {
        let tokens = groups.len() / per_token;
        let mut row: Vec<[Lanes<f32>; 4]> = bytemuck::zeroed_vec(per_token);
        s.run(
            #[inline(always)]
            || {
                for token in 0..tokens {
                    input.evaluate_row(s, run * S::TOKENS + token, bytemuck::cast_slice_mut(&mut row));
                    for (index, values) in row.iter().enumerate() {
                        let values =
                            if W::ROTATED { scale_and_rotate(s, values, &smoothing[index]) } else { cast(*values) };
                        round::<S, W>(s, &values, &mut groups[index * tokens + token]);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn round<S: Simd, W: Tile>(s: S, values: &[S::F; 4], group: &mut Group) {
    let bundled = S::NARROW && W::ROTATED;
    let limits = Limits { pairs: S::NARROW, bundle: bundled.then_some(ACTIVATION_BUNDLE) };
    let mut codes = [s.splat(0.0); 4];
    for part in 0..W::SCALES {
        let vectors = part * 4 / W::SCALES..(part + 1) * 4 / W::SCALES;
        group.scales[part] = smallest_scale(s, &values[vectors.clone()], limits);
        for vector in vectors {
            let rounded = s.round(s.mul(values[vector], s.splat(1.0 / group.scales[part])));
            group.quads.as_chunks_mut::<4>().0[vector] = cast(s.narrow_i8(rounded));
            codes[vector] = s.float(rounded);
        }
    }
    for (start, run) in group.starts.iter_mut().zip(codes.chunks_exact(4 / runs::<S, W>())) {
        let mut total = run[0];
        for &codes in &run[1..] {
            total = s.add(total, codes);
        }
        let starts: Lanes<i32> = cast(s.round(s.mul(bundle_sums(s, total), s.splat(-ZERO_POINT as f32))));
        *start = if bundled { cast([starts[0] as i16, starts[2] as i16]) } else { starts[0].wrapping_add(starts[2]) };
    }
}
