//! Rows of activations.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::compute::packed::{GROUP, LANES, Lanes};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine(Lanes<f32>);

/// A `[rows, width]` matrix. Each row is padded so that kernels may touch whole groups. The
/// padding's values are unspecified.
#[derive(Default)]
pub struct Buffer {
    lines: Vec<CacheLine>,
    pub rows: usize,
    pub width: usize,
}

impl Buffer {
    /// Leaves the values unspecified.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        self.rows = rows;
        self.width = width;
        let lines = rows * self.stride() / LANES;
        if lines > self.lines.len() {
            // Free the old allocation first, so that the two are never held together.
            self.lines = Vec::new();
            self.lines = bytemuck::zeroed_vec(lines);
        }
    }

    /// The extra line keeps the rows of a power-of-two width from all falling into the same cache sets.
    pub fn stride(&self) -> usize {
        self.width.next_multiple_of(GROUP) + LANES
    }

    pub fn values(&self) -> &[f32] {
        &cast_slice(&self.lines)[..self.rows * self.stride()]
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        let length = self.rows * self.stride();
        &mut cast_slice_mut(&mut self.lines)[..length]
    }

    /// Returns a row, including its padding.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.stride()..][..self.stride()]
    }

    /// Returns the rows, including their padding.
    pub fn rows_mut(&mut self) -> std::slice::ChunksMut<'_, f32> {
        let stride = self.stride();
        self.values_mut().chunks_mut(stride)
    }

    pub fn retain(&mut self, rows: &[usize]) {
        let stride = self.stride();
        for (to, &from) in rows.iter().enumerate().filter(|&(to, &from)| to != from) {
            self.values_mut().copy_within(from * stride..(from + 1) * stride, to * stride);
        }
        self.rows = rows.len();
    }
}
