//! Quantizes activations to int8 for the integer kernel.

use bytemuck::{Pod, Zeroable, cast};

use super::tile::{Tile, is_bundled, most_tokens, runs};
use crate::compute::cpu::input::{ELEMENT_COST, Input};
use crate::compute::cpu::pool::Pool;
use crate::compute::cpu::rounding::{ACTIVATION_BUNDLE, Limits, bundle_sums, scale_and_rotate, smallest_scale};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{GROUP, Lanes, QUADS, ZERO_POINT};

/// 64 inputs of one token.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Group<P> {
    pub quads: [i32; QUADS],
    pub parts: P,
}

pub trait Parts: Pod + Send + Sync + AsRef<[Part]> + AsMut<[Part]> {}

impl<const N: usize> Parts for [Part; N] {}

// SAFETY: `Parts` are arrays of `Part`, so all fields are 32-bit numbers and there is no padding.
unsafe impl<P: Parts> Pod for Group<P> {}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    /// The initial value of a run's accumulator, which cancels the weights' zero point. With
    /// bundles, it is two `i16`s.
    pub start: i32,
    pub scale: f32,
    /// The sum of the quantized inputs, by which the weights' offsets are multiplied.
    pub sum: f32,
}

/// Returns `[run of tokens][group][token]`, the order in which the kernel reads them.
pub fn quantize<'a, S: Simd, W: Tile>(
    s: S,
    pool: &mut Pool,
    input: &Input,
    smoothing: &[[Lanes<f32>; 4]],
    scratch: &'a mut Vec<u32>,
) -> &'a [Group<W::Parts>] {
    let per_token = input.width().div_ceil(GROUP);
    let words = input.rows() * per_token * size_of::<Group<W::Parts>>() / size_of::<u32>();
    scratch.resize(words.max(scratch.len()), 0);
    let groups = bytemuck::cast_slice_mut(&mut scratch[..words]);
    let cost = input.rows().min(most_tokens::<S, W>()) * input.width() * ELEMENT_COST;
    pool.for_each(groups.chunks_mut(most_tokens::<S, W>() * per_token), cost, |run, groups| {
        let tokens = groups.len() / per_token;
        let mut row: Vec<[Lanes<f32>; 4]> = bytemuck::zeroed_vec(per_token);
        s.run(
            #[inline(always)]
            || {
                for token in 0..tokens {
                    input.evaluate_row(s, run * most_tokens::<S, W>() + token, bytemuck::cast_slice_mut(&mut row));
                    // The steps for one group form a long dependency chain. Separate loops let the
                    // processor overlap many groups.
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
    groups
}

#[inline(always)]
fn choose_scales<S: Simd, W: Tile>(s: S, values: &[S::F; 4], group: &mut Group<W::Parts>) {
    let pairs = S::NARROW && W::ZERO == ZERO_POINT;
    let limits = Limits { pairs, bundle: (pairs && is_bundled::<S, W>()).then_some(ACTIVATION_BUNDLE) };
    for (part, values) in group.parts.as_mut().iter_mut().zip(values.chunks_exact(4 / W::SCALES)) {
        part.scale = smallest_scale(s, values, limits);
    }
}

#[inline(always)]
fn round<S: Simd, W: Tile>(s: S, values: &[S::F; 4], group: &mut Group<W::Parts>) {
    let (parts, mut codes) = (group.parts.as_mut(), *values);
    for (vector, (codes, quads)) in codes.iter_mut().zip(group.quads.as_chunks_mut::<4>().0).enumerate() {
        let rounded = s.round(s.mul(*codes, s.splat(1.0 / parts[vector * W::SCALES / 4].scale)));
        (*quads, *codes) = (cast(s.narrow_i8(rounded)), s.float(rounded));
    }
    let zero = W::ZERO - if S::SIGNED { ZERO_POINT } else { 0 };
    for (part, run) in parts.iter_mut().zip(codes.chunks_exact(4 / runs::<S, W>())) {
        let mut total = run[0];
        for &codes in &run[1..] {
            total = s.add(total, codes);
        }
        let sums: Lanes<i32> = cast(s.round(bundle_sums(s, total)));
        let [low, high] = [sums[0].wrapping_mul(-zero), sums[2].wrapping_mul(-zero)];
        part.start = if is_bundled::<S, W>() { cast([low as i16, high as i16]) } else { low.wrapping_add(high) };
        part.sum = part.scale * sums[0].wrapping_add(sums[2]) as f32;
    }
}
