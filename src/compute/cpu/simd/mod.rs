//! Vectors of 16 lanes on every instruction set, so that each kernel is written once.
//!
//! A value of a [`Simd`] type proves that the processor has its instructions. Kernels are `#[inline(always)]` down
//! from a call of [`Simd::run`], which is where they are compiled for those instructions.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use bytemuck::{Pod, cast};
use half::{bf16, f16};
pub use isa::Isa;
pub(super) use isa::dispatch;

use crate::compute::packed::Lanes;

pub trait Simd: Copy + Send + Sync {
    type F: Pod;
    type I: Pod;

    /// How many input rows the float kernel takes at once, at most 8.
    const ROWS: usize;
    /// How many tokens the integer kernel takes at once, at most 8.
    const TOKENS: usize;
    /// Up to this many rows or tokens, the registers hold sums for both panels of a strip.
    const BOTH_PANELS: usize;
    /// [`Simd::dot_quads`] sums in 16 bits.
    const NARROW: bool = false;
    /// Whether [`Simd::dot_quads`] first subtracts 128 from each unsigned byte.
    const SIGNED: bool = false;

    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn fma(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Lane `i` takes lane `i ^ DISTANCE`, for a distance of 1, 2, 4 or 8.
    fn swap<const DISTANCE: usize>(self, a: Self::F) -> Self::F;

    /// Rounds to the nearest integer, with ties to even.
    fn round(self, a: Self::F) -> Self::I;
    fn float(self, a: Self::I) -> Self::F;
    /// `2^a` for `a` up to 127, and 0 for -127.
    fn pow2(self, a: Self::I) -> Self::F;
    fn widen_f16(self, a: &Lanes<f16>) -> Self::F;
    fn widen_bf16(self, a: &Lanes<bf16>) -> Self::F;
    fn widen_i8(self, a: &Lanes<i8>) -> Self::I;
    /// Saturates.
    fn narrow_i16(self, a: Self::I) -> Lanes<i16>;
    /// Saturates.
    fn narrow_i8(self, a: Self::I) -> Lanes<i8>;

    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    /// Shifts right, or left for a negative `shift`, and keeps the bits of `mask` in each byte. The mask must keep
    /// nothing that came from another byte.
    fn field(self, bytes: Self::I, shift: i32, mask: u8) -> Self::I;
    /// Replaces each byte by the entry of `table` that its low or its `high` four bits name.
    fn look_up(self, bytes: Self::I, high: bool, table: &[u8; 16]) -> Self::I;

    /// Adds to each lane the products of its two `i16`s in `a` and `b`. All lanes of `b` must be the same.
    fn dot_pairs(self, sums: Self::I, a: Self::I, b: Self::I) -> Self::I;
    /// Adds to each lane the products of its four `u8`s and `i8`s. All lanes of `signed` must be the same.
    ///
    /// If [`Simd::NARROW`], a lane is two wrapping `i16` sums, each of which gains two products that saturate together.
    fn dot_quads(self, sums: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I;

    fn splat_int(self, value: i32) -> Self::I;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F {
        cast(self.splat_int(cast(value)))
    }

    #[inline(always)]
    fn load(self, lanes: &Lanes<f32>) -> Self::F {
        cast(*lanes)
    }

    #[inline(always)]
    fn lanes(self, a: Self::F) -> Lanes<f32> {
        cast(a)
    }

    #[inline(always)]
    fn abs(self, a: Self::F) -> Self::F {
        self.max(a, self.sub(self.splat(0.0), a))
    }

    /// Each lane plus lane `i ^ DISTANCE`.
    #[inline(always)]
    fn add_across<const DISTANCE: usize>(self, a: Self::F) -> Self::F {
        self.add(a, self.swap::<DISTANCE>(a))
    }

    #[inline(always)]
    fn sum(self, a: Self::F) -> f32 {
        self.lanes(self.add_across::<1>(self.add_across::<2>(self.add_across::<4>(self.add_across::<8>(a)))))[0]
    }

    #[inline(always)]
    fn greatest(self, a: Self::F) -> f32 {
        let a = self.max(a, self.swap::<8>(a));
        let a = self.max(a, self.swap::<4>(a));
        let a = self.max(a, self.swap::<2>(a));
        self.lanes(self.max(a, self.swap::<1>(a)))[0]
    }

    #[inline(always)]
    fn sum_of_squares(self, values: &[Lanes<f32>]) -> f32 {
        let mut squares = self.splat(0.0);
        for lanes in values {
            squares = self.fma(self.load(lanes), self.load(lanes), squares);
        }
        self.sum(squares)
    }

    /// `2^a` for `a` up to 127, and exactly 0 below -126.5. If `ROUGH`, it is good to 1e-4; else to the last place.
    #[inline(always)]
    fn exp2<const ROUGH: bool>(self, a: Self::F) -> Self::F {
        /// The cubic with the least relative error from -1/2 to 1/2, and Taylor's series.
        const TERMS: [&[f32]; 2] = [
            &[0.055_008_93, 0.242_210_98, 0.693_282_9, 1.0],
            &[1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0],
        ];
        let a = self.max(self.splat(-127.0), a);
        let whole = self.round(a);
        let fraction = self.sub(a, self.float(whole));
        let terms = TERMS[usize::from(!ROUGH)];
        let mut power = self.splat(terms[0]);
        for &term in &terms[1..] {
            power = self.fma(power, fraction, self.splat(term));
        }
        self.mul(power, self.pow2(whole))
    }
}

/// Prefetches a cache line. The address need not be valid.
#[inline(always)]
pub fn prefetch(_address: usize) {
    // SAFETY: every x86-64 has this instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(_address));
    }
    // SAFETY: likewise for AArch64.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nomem, nostack, preserves_flags));
    }
}

/// Evaluates `$body` with the constant `$name` equal to `$count`, which is from 1 to `$most`.
macro_rules! with_count {
    ($count:expr, $most:expr, |$name:ident| $body:expr) => {
        with_count!($count, $most, |$name| $body, 1 2 3 4 5 6 7 8)
    };
    ($count:expr, $most:expr, |$name:ident| $body:expr, $($each:literal)*) => {
        match $count {
            $($each if const { $each <= $most } => {
                const $name: usize = $each;
                $body
            })*
            count => unreachable!("a tile of {count} rows"),
        }
    };
}
pub(super) use with_count;

/// Defines methods of [`Simd`] whose bodies call intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident $(<const $constant:ident>)? ($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name $(<const $constant: usize>)? (self, $($argument: $type),*) -> $output {
            // SAFETY: `self` exists only where its instructions were detected, and none of these takes a pointer.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
