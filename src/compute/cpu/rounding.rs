//! Quantizing groups of 64 numbers to int8: the steps that weights and activations share.
//!
//! A few outlier channels are so large that they would leave the rest of their group only a handful
//! of levels. So weights and activations are both rotated by the same Hadamard transform, as in
//! QuaRot (arXiv:2404.00456). That preserves their product, and spreads the outliers over the
//! group.
//!
//! Plain AVX2 has no byte product that sums into 32 bits. Its 16-bit one is nearly twice as fast as
//! widening first, and is exact as long as the sums fit, so on AVX2 the scales are chosen to make
//! them fit. One 16-bit sum takes the products of sixteen columns, a *bundle*: the low or the high
//! pairs of eight adjacent quads. By Cauchy-Schwarz, that sum is at most the product of the two
//! bundles' Euclidean lengths, so we limit those.

use super::simd::Simd;
use crate::compute::packed::{Lanes, Q4_LEVELS};

pub const LARGEST_CODE: f32 = 127.0;
/// The vectors that two bundles fill.
const BUNDLE_VECTORS: usize = 2;
pub const WEIGHT_BUNDLE: f32 = 181.0;
pub const ACTIVATION_BUNDLE: f32 = 181.0;
const _: () = assert!(WEIGHT_BUNDLE * ACTIVATION_BUNDLE <= i16::MAX as f32);
/// With 4-bit weights, one 16-bit sum takes two bundles.
const _: () = assert!(2.0 * (4 * Q4_LEVELS[15]) as f32 * ACTIVATION_BUNDLE <= i16::MAX as f32);
/// Rounding sixteen numbers lengthens their bundle by at most `sqrt(16) / 2`.
const ROUNDING_SLACK: f32 = 2.0;

/// The Hadamard transform of size 64, not normalized: applied twice, it multiplies by 64.
#[inline(always)]
pub fn rotate<S: Simd>(s: S, mut group: [S::F; 4]) -> [S::F; 4] {
    for part in &mut group {
        *part = butterfly::<S, 8>(s, butterfly::<S, 4>(s, butterfly::<S, 2>(s, butterfly::<S, 1>(s, *part))));
    }
    let [a, b, c, d] = group;
    let [a, b, c, d] = [s.add(a, b), s.sub(a, b), s.add(c, d), s.sub(c, d)];
    [s.add(a, c), s.add(b, d), s.sub(a, c), s.sub(b, d)]
}

#[inline(always)]
fn butterfly<S: Simd, const DISTANCE: usize>(s: S, a: S::F) -> S::F {
    let signs = const {
        let (mut signs, mut lane) = ([1.0; 16], 0);
        while lane < signs.len() {
            signs[lane] = if lane & DISTANCE == 0 { 1.0 } else { -1.0 };
            lane += 1;
        }
        signs
    };
    s.fma(a, s.load(&signs), s.swap::<DISTANCE>(a))
}

/// `values * factors`, rotated.
#[inline(always)]
pub fn scale_and_rotate<S: Simd>(s: S, values: &[Lanes<f32>; 4], factors: &[Lanes<f32>; 4]) -> [S::F; 4] {
    let mut group = [s.splat(0.0); 4];
    for part in 0..4 {
        group[part] = s.mul(s.load(&values[part]), s.load(&factors[part]));
    }
    rotate(s, group)
}

/// Gives every lane the sum of the lanes that share its bundle.
#[inline(always)]
pub fn bundle_sums<S: Simd>(s: S, a: S::F) -> S::F {
    s.add_across::<1>(s.add_across::<4>(s.add_across::<8>(a)))
}

/// Constraints on the codes, besides fitting a byte.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Adjacent codes sum to at most 128 either way, so that two products with unsigned bytes cannot saturate.
    pub pairs: bool,
    /// The greatest length of a bundle.
    pub bundle: Option<f32>,
}

/// The smallest scale with which the codes of `parts` keep to `limits`. It is never zero.
#[inline(always)]
pub fn smallest_scale<S: Simd>(s: S, parts: &[S::F], limits: Limits) -> f32 {
    let (mut largest, mut longest) = (s.splat(1e-30), s.splat(0.0));
    for &part in parts {
        largest = s.max(largest, s.abs(part));
        if limits.pairs {
            largest = s.max(largest, s.abs(s.add_across::<1>(part)));
        }
    }
    for bundles in parts.chunks_exact(BUNDLE_VECTORS).filter(|_| limits.bundle.is_some()) {
        let mut squares = s.splat(0.0);
        for &part in bundles {
            squares = s.fma(part, part, squares);
        }
        longest = s.max(longest, bundle_sums(s, squares));
    }
    let scale = s.greatest(largest) * (1.0 / LARGEST_CODE);
    match limits.bundle {
        Some(length) => scale.max(s.greatest(longest).sqrt() * (1.0 / (length - ROUNDING_SLACK))),
        None => scale,
    }
}
