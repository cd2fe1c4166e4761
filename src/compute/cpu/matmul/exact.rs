//! GEMM tiles for weights that keep the quantization of their file.

#![expect(clippy::needless_range_loop, reason = "the arrays are registers, and these loops unroll")]

use bytemuck::{cast, from_bytes};
use half::f16;

use super::activations::Part;
use super::tile::{Tile, unsigned};
use crate::compute::cpu::simd::Simd;
use crate::compute::exact::{Exact, Quad, Scales, field, planes};
use crate::compute::packed::{Column, Layout, ZERO_POINT};
use crate::format::blocks::CURVE;

/// The tiles of an [`Exact`] layout.
pub struct ExactTile<const BITS: usize, const PARTS: usize, const CURVED: bool = false>;

pub struct View<'a, S: Simd, const PARTS: usize> {
    codes: &'a [Quad],
    scales: [[S::F; 2]; PARTS],
    /// The offsets, adjusted for codes from which the zero point has been subtracted.
    offsets: Option<[[S::F; 2]; PARTS]>,
}

impl<const BITS: usize, const PARTS: usize, const CURVED: bool> Tile for ExactTile<BITS, PARTS, CURVED> {
    type View<'a, S: Simd> = View<'a, S, PARTS>;
    type Parts = [Part; PARTS];

    const SCALES: usize = PARTS;
    /// A 16-bit sum covers half a part. With activations up to 127, that just fits for centred
    /// codes up to 16, or up to 32 if the part is short.
    const NARROW_RUNS: Option<usize> = if Self::ZERO < ZERO_POINT { Some(PARTS) } else { None };
    const UNPACKS: bool = BITS < 8;
    const HAS_PLANES: bool = !BITS.is_power_of_two();
    const ZERO: i32 = if CURVED { ZERO_POINT } else { 1 << (BITS - 1) };

    #[inline(always)]
    fn view<S: Simd>(s: S, layout: Layout, strip: &[u8], index: usize) -> View<'_, S, PARTS> {
        let Layout::Exact(exact) = layout else { unreachable!("the layout chose this kernel") };
        // Constants let the compiler drop the cases that these codes never meet.
        let scales = if PARTS > 2 { Scales::Nested } else { exact.scales };
        let has_offsets = !CURVED && BITS <= 5 && exact.has_offsets;
        match scales {
            Scales::Nested => {
                Self::read(s, Exact { bits: BITS, scales: Scales::Nested, has_offsets, ..exact }, strip, index)
            }
            Scales::F32 if BITS == 8 => Self::read(s, Exact::INT8, strip, index),
            _ => Self::read(s, Exact { bits: BITS, scales: Scales::F16, has_offsets, ..exact }, strip, index),
        }
    }

    #[inline(always)]
    fn quad<S: Simd>(s: S, tile: &View<S, PARTS>, panel: usize, quad: usize) -> S::I {
        let [low, high] = const { planes(BITS) };
        let (vector, shift) = field(low, panel, quad);
        let bytes = cast(tile.codes[vector]);
        if BITS == 8 {
            return bytes;
        } else if CURVED {
            return s.look_up(bytes, shift > 0, &const { unsigned(CURVE) });
        }
        let codes = s.field(bytes, shift as i32, (1 << low.0) - 1);
        if high.0 == 0 {
            return codes;
        }
        let (vector, shift) = field(high, panel, quad);
        s.or(codes, s.field(cast(tile.codes[vector]), shift as i32 - high.1 as i32, ((1 << high.0) - 1) << high.1))
    }

    #[inline(always)]
    fn scales<S: Simd>(_: S, tile: &View<S, PARTS>, panel: usize, part: usize) -> S::F {
        tile.scales[part][panel]
    }

    #[inline(always)]
    fn offsets<S: Simd>(tile: &View<S, PARTS>, panel: usize, part: usize) -> Option<S::F> {
        Some(tile.offsets.as_ref()?[part][panel])
    }
}

impl<const BITS: usize, const PARTS: usize, const CURVED: bool> ExactTile<BITS, PARTS, CURVED> {
    #[inline(always)]
    fn read<S: Simd>(s: S, exact: Exact, strip: &[u8], index: usize) -> View<'_, S, PARTS> {
        let [common, own, codes] = exact.locate(index);
        let (common, own) = (&strip[common], &strip[own]);
        let mut view =
            View { codes: strip[codes].as_chunks().0, scales: factors(s, exact, common, own, 0), offsets: None };
        if exact.has_offsets {
            let mut offsets = factors::<S, PARTS>(s, exact, common, own, 1);
            for part in 0..PARTS {
                for panel in 0..2 {
                    let zero = s.splat((1 << (BITS - 1)) as f32);
                    offsets[part][panel] = s.fma(view.scales[part][panel], zero, offsets[part][panel]);
                }
            }
            view.offsets = Some(offsets);
        }
        view
    }
}

/// A tile's scales (`kind` 0) or its offsets (1).
#[inline(always)]
fn factors<S: Simd, const PARTS: usize>(
    s: S,
    exact: Exact,
    common: &[u8],
    own: &[u8],
    kind: usize,
) -> [[S::F; 2]; PARTS] {
    #[inline(always)]
    fn column<T: bytemuck::Pod>(bytes: &[u8], index: usize) -> &Column<T> {
        from_bytes(&bytes[index * size_of::<Column<T>>()..][..size_of::<Column<T>>()])
    }

    let mut factors = [[s.splat(0.0); 2]; PARTS];
    for part in 0..PARTS {
        for panel in 0..2 {
            let index = kind * PARTS + part;
            factors[part][panel] = match exact.scales {
                Scales::F32 => s.load(&column(own, index)[panel]),
                Scales::F16 => s.widen_f16(&column(own, index)[panel]),
                Scales::Nested => s.mul(
                    s.widen_f16(&column::<f16>(common, kind)[panel]),
                    s.float(s.widen_i8(&column(own, index)[panel])),
                ),
            };
        }
    }
    factors
}

/// Evaluates `$body` with the type `$tile` that reads an [`Exact`] layout.
macro_rules! with_tile {
    ($exact:expr, |$tile:ident| $body:expr) => {
        with_tile!($exact, |$tile| $body, (3, false) (4, false) (4, true) (5, false) (6, false) (8, false))
    };
    ($exact:expr, |$tile:ident| $body:expr, $(($bits:literal, $curved:literal))*) => {
        match ($exact.bits, $exact.is_curved) {
            $(($bits, $curved) => {
                type $tile = $crate::compute::cpu::matmul::exact::ExactTile<$bits, { $crate::compute::exact::parts($bits) }, $curved>;
                $body
            })*
            _ => unreachable!("no file has {:?}", $exact),
        }
    };
}
pub(in crate::compute::cpu) use with_tile;
