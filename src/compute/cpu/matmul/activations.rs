//! Activations rounded to bytes, for the integer kernel.

use bytemuck::{Pod, Zeroable, cast};

use super::integer::Tile;
use crate::compute::cpu::input::{ELEMENT_COST, Input};
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::rounding::{ACTIVATION_OCTET, Limits, octet_sums, scale_and_rotate, smallest_scale};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{GROUP, Lanes, ZERO_POINT};

/// 64 inputs of one token, in four steps of four quads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    pub quads: [[i32; 4]; 4],
    /// What a sum starts from, to cancel the weights' zero point: for each scale or, where sums are made by
    /// octets, two `i16`s for each step.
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
    let by_octets = S::NARROW && W::ROTATED;
    let limits = Limits { pairs: S::NARROW, octet: by_octets.then_some(ACTIVATION_OCTET) };
    let steps = 4 / W::SCALES;
    for part in 0..W::SCALES {
        let scale = smallest_scale(s, &values[part * steps..][..steps], limits);
        let (inverse, mut total) = (s.splat(1.0 / scale), s.splat(0.0));
        for (step, &values) in values.iter().enumerate().skip(part * steps).take(steps) {
            let codes = s.round(s.mul(values, inverse));
            group.quads[step] = cast(s.narrow_i8(codes));
            if by_octets {
                let starts: Lanes<i32> =
                    cast(s.round(s.mul(octet_sums(s, s.float(codes)), s.splat(-ZERO_POINT as f32))));
                group.starts[step] = cast([starts[0] as i16, starts[2] as i16]);
            } else {
                total = s.add(total, s.float(codes));
            }
        }
        if !by_octets {
            // Only a NaN can make this overflow, and then the scale spoils the result as it should.
            group.starts[part] = i32::from(s.sum(total) as i16) * -ZERO_POINT;
        }
        group.scales[part] = scale;
    }
}
