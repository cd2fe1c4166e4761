//! NEON with the dot-product extension. A vector is four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::{bf16, f16};

use super::{Simd, intrinsics};
use crate::compute::packed::Lanes;

#[derive(Debug, Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

/// Evaluates `$body` for each quarter of the named vectors.
macro_rules! quarters {
    (|$($vector:ident),*| $body:expr) => {[
        { $(let $vector = $vector[0];)* $body },
        { $(let $vector = $vector[1];)* $body },
        { $(let $vector = $vector[2];)* $body },
        { $(let $vector = $vector[3];)* $body },
    ]};
}

/// Adds to each lane the products of its four `i8`s with those of `quad`. Rust has no stable intrinsic for this.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, bytes: int32x4_t, quad: i32) -> int32x4_t {
    // SAFETY: this function runs only where the instruction exists, and it touches nothing but its operands.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {bytes:v}.16b, {quad:v}.4b[0]",
            sums = inout(vreg) sums,
            bytes = in(vreg) bytes,
            quad = in(vreg) f32::from_bits(quad.cast_unsigned()),
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Takes bytes from unsigned with a zero point of 128 to signed, or back.
#[inline]
#[target_feature(enable = "neon")]
fn flip(bytes: int32x4_t) -> int32x4_t {
    veorq_s32(bytes, cast([0x80_u8; 16]))
}

impl Simd for Neon {
    type F = [float32x4_t; 4];
    type I = [int32x4_t; 4];

    const ROWS: usize = 5;
    const TOKENS: usize = 6;
    const BOTH_PANELS: usize = 2;
    const SIGNED: bool = true;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found this feature.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat_int(value: i32) -> Self::I { [vdupq_n_s32(value); 4] }
        fn add(a: Self::F, b: Self::F) -> Self::F { quarters!(|a, b| vaddq_f32(a, b)) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { quarters!(|a, b| vsubq_f32(a, b)) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { quarters!(|a, b| vmulq_f32(a, b)) }
        fn div(a: Self::F, b: Self::F) -> Self::F { quarters!(|a, b| vdivq_f32(a, b)) }
        fn max(a: Self::F, b: Self::F) -> Self::F { quarters!(|a, b| vmaxq_f32(a, b)) }
        fn abs(a: Self::F) -> Self::F { quarters!(|a| vabsq_f32(a)) }
        fn fma(a: Self::F, b: Self::F, c: Self::F) -> Self::F { quarters!(|a, b, c| vfmaq_f32(c, a, b)) }

        fn swap<const DISTANCE>(a: Self::F) -> Self::F {
            match DISTANCE {
                1 => quarters!(|a| vrev64q_f32(a)),
                2 => quarters!(|a| vextq_f32::<2>(a, a)),
                4 => [a[1], a[0], a[3], a[2]],
                _ => [a[2], a[3], a[0], a[1]],
            }
        }

        fn round(a: Self::F) -> Self::I { quarters!(|a| vcvtnq_s32_f32(a)) }
        fn float(a: Self::I) -> Self::F { quarters!(|a| vcvtq_f32_s32(a)) }
        fn pow2(a: Self::I) -> Self::F { cast(quarters!(|a| vshlq_n_s32::<23>(vaddq_s32(a, vdupq_n_s32(127))))) }

        fn widen_f16(a: &Lanes<f16>) -> Self::F {
            let [a, b]: [uint16x8_t; 2] = cast(*a);
            let a = [vget_low_u16(a), vget_high_u16(a), vget_low_u16(b), vget_high_u16(b)];
            // `vreinterpret_f16_u16` asks for half-precision arithmetic, and would stay a call without it.
            quarters!(|a| vcvt_f32_f16(std::mem::transmute::<uint16x4_t, float16x4_t>(a)))
        }

        fn widen_bf16(a: &Lanes<bf16>) -> Self::F {
            let ([a, b], zero): ([uint16x8_t; 2], _) = (cast(*a), vdupq_n_u16(0));
            cast([vzip1q_u16(zero, a), vzip2q_u16(zero, a), vzip1q_u16(zero, b), vzip2q_u16(zero, b)])
        }

        fn widen_i8(a: &Lanes<i8>) -> Self::I {
            let [low, high] = [vmovl_s8(vget_low_s8(cast(*a))), vmovl_high_s8(cast(*a))];
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }

        fn or(a: Self::I, b: Self::I) -> Self::I { quarters!(|a, b| vorrq_s32(a, b)) }

        fn field(bytes: Self::I, shift: i32, mask: u8) -> Self::I {
            let bytes: [uint8x16_t; 4] = cast(bytes);
            cast(quarters!(|bytes| vandq_u8(vshlq_u8(bytes, vdupq_n_s8(-shift as i8)), vdupq_n_u8(mask))))
        }

        fn narrow_i16(a: Self::I) -> Lanes<i16> {
            cast([vqmovn_high_s32(vqmovn_s32(a[0]), a[1]), vqmovn_high_s32(vqmovn_s32(a[2]), a[3])])
        }

        fn narrow_i8(a: Self::I) -> Lanes<i8> {
            let [low, high] = [vqmovn_high_s32(vqmovn_s32(a[0]), a[1]), vqmovn_high_s32(vqmovn_s32(a[2]), a[3])];
            cast(vqmovn_high_s16(vqmovn_s16(low), high))
        }

        // The table is flipped while compiling, and the flip of the result cancels the one in `dot_quads`.
        fn look_up(bytes: Self::I, high: bool, table: &[u8; 16]) -> Self::I {
            let (bytes, table): ([uint8x16_t; 4], _) = (cast(bytes), cast(flip(cast(*table))));
            let codes = quarters!(|bytes| if high { vshrq_n_u8::<4>(bytes) } else { vandq_u8(bytes, vdupq_n_u8(15)) });
            quarters!(|codes| flip(cast(vqtbl1q_u8(table, codes))))
        }

        // The compiler unzips `a` once for all the rows of a tile, which leaves two instructions a register.
        fn dot_pairs(sums: Self::I, a: Self::I, pair: Self::I) -> Self::I {
            let (mut sums, a, pair): (_, [int16x8_t; 4], int16x8_t) = (sums, cast(a), cast(pair[0]));
            for low in [0, 2] {
                let (firsts, seconds) = (vuzp1q_s16(a[low], a[low + 1]), vuzp2q_s16(a[low], a[low + 1]));
                sums[low] = vmlal_laneq_s16::<0>(sums[low], vget_low_s16(firsts), pair);
                sums[low] = vmlal_laneq_s16::<1>(sums[low], vget_low_s16(seconds), pair);
                sums[low + 1] = vmlal_high_laneq_s16::<0>(sums[low + 1], firsts, pair);
                sums[low + 1] = vmlal_high_laneq_s16::<1>(sums[low + 1], seconds, pair);
            }
            sums
        }

        // In the same way, the compiler flips the weights once for all the tokens.
        fn dot_quads(sums: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I {
            let quad = vgetq_lane_s32::<0>(signed[0]);
            quarters!(|sums, unsigned| sdot(sums, flip(unsigned), quad))
        }
    }
}
