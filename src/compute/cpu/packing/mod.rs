//! From a file's tensors to packed matrices, and single rows back.

mod exact;
mod on_demand;
mod quantize;

use bytemuck::cast;
pub use exact::repack;
use half::{bf16, f16};
pub use on_demand::{OnDemand, Pending};

use super::matmul::exact::with_tile;
use super::matmul::tile::Tile;
use super::rounding::rotate;
use super::simd::Simd;
use crate::compute::packed::{Column, GROUP, LANES, Lanes, Layout, Packed, Q4Tile, Q8Tile, QUADS, STRIP};

/// Returns a row's strip, its panel in that strip, and its lane in that panel.
fn locate(row: usize) -> (usize, usize, usize) {
    (row / STRIP, row % STRIP / LANES, row % LANES)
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

    match matrix.layout {
        Layout::F32 => floats(matrix, row, out, |value: f32| value),
        Layout::F16 => floats(matrix, row, out, f16::to_f32),
        Layout::Bf16 => floats(matrix, row, out, bf16::to_f32),
        Layout::Exact(exact) => with_tile!(exact, |W| integers::<S, W>(s, matrix, row, out)),
        Layout::Q4 => integers::<S, Q4Tile>(s, matrix, row, out),
        Layout::Q8 => integers::<S, Q8Tile>(s, matrix, row, out),
    }
    // Undo the rotation and the smoothing, to get the weights as they apply to the original inputs.
    for (out, smoothing) in out.as_chunks_mut::<GROUP>().0.iter_mut().zip(matrix.smoothing()) {
        let mut group: [Lanes<f32>; 4] = cast(rotate(s, cast(*out)));
        for (value, factor) in group.as_flattened_mut().iter_mut().zip(smoothing.as_flattened()) {
            *value *= factor;
        }
        *out = cast(group);
    }
}

/// Reads the tiles as the kernel does.
#[inline(always)]
fn integers<S: Simd, W: Tile>(s: S, matrix: &Packed, row: usize, out: &mut [f32]) {
    let (strip, panel, lane) = locate(row);
    for (index, out) in out.chunks_exact_mut(GROUP).take(matrix.columns.div_ceil(GROUP)).enumerate() {
        let tile = W::view(s, matrix.layout, matrix.strips(strip..strip + 1), index);
        for (quad, out) in out.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let part = quad * W::SCALES / QUADS;
            let scale = s.lanes(W::scales(s, &tile, panel, part))[lane];
            let offset = W::offsets(&tile, panel, part).map_or(0.0, |offsets| s.lanes(offsets)[lane]);
            let codes: Lanes<[u8; 4]> = cast(W::quad(s, &tile, panel, quad));
            *out = codes[lane].map(|code| (i32::from(code) - W::ZERO) as f32 * scale + offset);
        }
    }
}
