//! From a file's tensors to packed matrices, and single rows back.

mod exact;
mod on_demand;
mod quantize;

use bytemuck::cast;
pub use exact::repack;
use half::{bf16, f16};
pub use on_demand::{OnDemand, Pending};

use super::rounding::rotate;
use super::simd::Simd;
use crate::compute::packed::{
    ByteCodes, Column, GROUP, Int8Tile, LANES, Lanes, Layout, Packed, Q4_LEVELS, Q4Tile, Q8Tile, STRIP, ZERO_POINT,
};

/// Where a row lies: its strip, its panel in that, and its lane in that.
fn locate(row: usize) -> (usize, usize, usize) {
    (row / STRIP, row % STRIP / LANES, row % LANES)
}

/// Puts one row's codes into a tile.
#[inline(always)]
fn write_codes(tile: &mut ByteCodes, row: usize, codes: &[i8]) {
    let (_, panel, lane) = locate(row);
    for (quads, &codes) in tile[panel].iter_mut().zip(codes.as_chunks::<4>().0) {
        quads[lane] = cast(cast::<_, u32>(codes) ^ cast::<_, u32>([ZERO_POINT as u8; 4]));
    }
}

/// Decodes a row into `out`, which has room for whole groups.
#[inline(always)]
pub fn read_row<S: Simd>(s: S, matrix: &Packed, row: usize, out: &mut [f32]) {
    fn floats<W: bytemuck::Pod>(matrix: &Packed, row: usize, out: &mut [f32], widen: impl Fn(W) -> f32) {
        let (strip, panel, lane) = locate(row);
        for (out, column) in out.iter_mut().zip(matrix.strips::<Column<W>>(strip..strip + 1)) {
            *out = widen(column[panel][lane]);
        }
    }

    let (strip, panel, lane) = locate(row);
    let code =
        |codes: &ByteCodes, column: usize| (i32::from(codes[panel][column / 4][lane][column % 4]) - ZERO_POINT) as f32;
    let groups = out.as_chunks_mut::<GROUP>().0.iter_mut();
    match matrix.layout {
        Layout::F32 => floats(matrix, row, out, |value: f32| value),
        Layout::F16 => floats(matrix, row, out, f16::to_f32),
        Layout::Bf16 => floats(matrix, row, out, bf16::to_f32),
        Layout::Int8 => {
            for (out, tile) in groups.zip(matrix.strips::<Int8Tile>(strip..strip + 1)) {
                *out = std::array::from_fn(|i| code(&tile.codes, i) * tile.scales[2 * i / GROUP][panel][lane]);
            }
        }
        Layout::Q4 => {
            for (out, tile) in groups.zip(matrix.strips::<Q4Tile>(strip..strip + 1)) {
                let level = |i: usize| Q4_LEVELS[usize::from(tile.nibbles[i / 4][lane][i % 4] >> (4 * panel) & 15)];
                *out = std::array::from_fn(|i| f32::from(level(i)) * tile.scales[panel][lane].to_f32());
            }
        }
        Layout::Q8 => {
            for (out, tile) in groups.zip(matrix.strips::<Q8Tile>(strip..strip + 1)) {
                *out = std::array::from_fn(|i| code(&tile.codes, i) * tile.scales[panel][lane].to_f32());
            }
        }
    }
    // The weights that the kernel in effect applies to unsmoothed, unrotated inputs.
    for (out, smoothing) in out.as_chunks_mut::<GROUP>().0.iter_mut().zip(matrix.smoothing()) {
        let mut group: [Lanes<f32>; 4] = cast(rotate(s, cast(*out)));
        for (value, factor) in group.as_flattened_mut().iter_mut().zip(smoothing.as_flattened()) {
            *value *= factor;
        }
        *out = cast(group);
    }
}
