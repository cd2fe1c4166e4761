//! AVX-512 with VNNI. A vector is one register.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Simd, intrinsics};
use crate::compute::packed::Lanes;

#[derive(Debug, Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let widths = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
        (widths && is_x86_feature_detected!("avx512vnni")).then_some(Self(()))
    }
}

/// This uses assembly because the compiler splits the intrinsic in two to shorten a dependency
/// chain. That only costs time here, since our kernels have many independent chains.
#[target_feature(enable = "avx512vnni")]
#[inline]
fn dot_pairs(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;

    const ROWS: usize = 8;
    const TOKENS: usize = 8;
    const BOTH_PANELS: usize = 8;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat_int(value: i32) -> Self::I { _mm512_set1_epi32(value) }
        fn add(a: Self::F, b: Self::F) -> Self::F { _mm512_add_ps(a, b) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { _mm512_sub_ps(a, b) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { _mm512_mul_ps(a, b) }
        fn div(a: Self::F, b: Self::F) -> Self::F { _mm512_div_ps(a, b) }
        fn max(a: Self::F, b: Self::F) -> Self::F { _mm512_max_ps(a, b) }
        fn fma(a: Self::F, b: Self::F, c: Self::F) -> Self::F { _mm512_fmadd_ps(a, b, c) }

        fn swap<const DISTANCE>(a: Self::F) -> Self::F {
            match DISTANCE {
                1 => _mm512_permute_ps::<0b10_11_00_01>(a),
                2 => _mm512_permute_ps::<0b01_00_11_10>(a),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
            }
        }

        fn round(a: Self::F) -> Self::I { _mm512_cvtps_epi32(a) }
        fn float(a: Self::I) -> Self::F { _mm512_cvtepi32_ps(a) }
        fn pow2(a: Self::I) -> Self::F { cast(_mm512_slli_epi32::<23>(_mm512_add_epi32(a, _mm512_set1_epi32(127)))) }
        fn widen_f16(a: &Lanes<f16>) -> Self::F { _mm512_cvtph_ps(cast(*a)) }
        fn widen_bf16(a: &Lanes<bf16>) -> Self::F { cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*a)))) }
        fn narrow_i16(a: Self::I) -> Lanes<i16> { cast(_mm512_cvtsepi32_epi16(a)) }
        fn narrow_i8(a: Self::I) -> Lanes<i8> { cast(_mm512_cvtsepi32_epi8(a)) }
        fn dot_pairs(sums: Self::I, a: Self::I, b: Self::I) -> Self::I { dot_pairs(sums, a, b) }

        fn widen_i8(a: &Lanes<i8>) -> Self::I { _mm512_cvtepi8_epi32(cast(*a)) }
        fn or(a: Self::I, b: Self::I) -> Self::I { _mm512_or_si512(a, b) }

        fn field(bytes: Self::I, shift: i32, mask: u8) -> Self::I {
            let count = _mm_cvtsi32_si128(shift.abs());
            let bytes = if shift < 0 { _mm512_sll_epi16(bytes, count) } else { _mm512_srl_epi16(bytes, count) };
            _mm512_and_si512(bytes, _mm512_set1_epi8(mask.cast_signed()))
        }

        fn look_up(bytes: Self::I, high: bool, table: &[u8; 16]) -> Self::I {
            let bytes = if high { _mm512_srli_epi16::<4>(bytes) } else { bytes };
            _mm512_shuffle_epi8(cast([*table; 4]), _mm512_and_si512(bytes, _mm512_set1_epi8(15)))
        }

        fn dot_quads(sums: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I {
            _mm512_dpbusd_epi32(sums, unsigned, signed)
        }
    }
}
