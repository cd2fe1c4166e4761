//! Weights on the device: the very bytes that the CPU's kernels read, in pieces that each fit a binding.

use super::device::{Device, Memory};
use super::kernel::UNIT;
use crate::compute::packed::{GROUP, Layout, Packed, QUADS, STRIP};

pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    /// Means nothing unless the layout is rotated.
    pub smoothing: Memory,
    pub pieces: Vec<Piece>,
}

/// Whole strips of one layout.
pub struct Piece {
    pub layout: Layout,
    pub first_row: usize,
    pub rows: usize,
    pub strips: Memory,
    strip_bytes: usize,
}

impl Piece {
    pub fn strip_length(&self) -> usize {
        self.strip_bytes / UNIT
    }
}

impl Matrix {
    pub fn upload(device: &mut Device, packed: &Packed) -> Self {
        let smoothing = match bytemuck::cast_slice(packed.smoothing()) {
            [] => device.nothing.clone(),
            bytes => device.hold(bytes),
        };
        let mut matrix = Self { rows: 0, columns: packed.columns, smoothing, pieces: Vec::new() };
        for alike in packed.pieces() {
            let first_row = matrix.rows;
            for piece in matrix.extend(device, alike.layout, alike.rows) {
                let first = (piece.first_row - first_row) / STRIP;
                device.send(alike.strips(first..first + piece.rows.div_ceil(STRIP)), (&piece.strips, 0));
            }
        }
        matrix
    }

    pub fn first_strips(&self, device: &mut Device, strips: usize) -> Self {
        let mut excerpt =
            Self { rows: 0, columns: self.columns, smoothing: self.smoothing.clone(), pieces: Vec::new() };
        excerpt.extend(device, self.pieces[0].layout, strips * STRIP);
        (0..strips).for_each(|strip| self.copy_strip(device, strip, &excerpt, strip));
        excerpt
    }

    pub fn copy_strip(&self, device: &mut Device, strip: usize, excerpt: &Self, place: usize) {
        device.copy(self.locate(strip), excerpt.locate(place), self.pieces[0].strip_bytes);
    }

    /// Of a row, padded to whole tiles.
    pub fn quads(&self) -> usize {
        self.columns.div_ceil(GROUP) * QUADS
    }

    /// Adds rows of zeros, and returns the pieces that hold them.
    fn extend(&mut self, device: &mut Device, layout: Layout, rows: usize) -> &[Piece] {
        let (strip_bytes, known, end) = (layout.strip_bytes(self.columns), self.pieces.len(), self.rows + rows);
        let most_rows = (device.abilities.largest_binding / strip_bytes).max(1) * STRIP;
        for first_row in (self.rows..end).step_by(most_rows) {
            let rows = most_rows.min(end - first_row);
            let strips = device.allocate(rows.div_ceil(STRIP) * strip_bytes);
            self.pieces.push(Piece { layout, first_row, rows, strips, strip_bytes });
        }
        self.rows = end;
        &self.pieces[known..]
    }

    fn locate(&self, strip: usize) -> (&Memory, usize) {
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.first_row <= strip * STRIP) - 1];
        (&piece.strips, (strip - piece.first_row / STRIP) * piece.strip_bytes)
    }
}
