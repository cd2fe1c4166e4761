//! Weights as the kernels read them.
//!
//! A matrix is cut into *strips* of 32 rows, and a strip into two *panels* of 16. Within a strip
//! the rows are interleaved, so one vector instruction on a broadcast input serves 16 outputs, no
//! sum runs across lanes, and the whole matrix is read front to back.
//!
//! Quantized strips are cut further into GEMM *tiles* of 64 columns. A *quad* is four adjacent
//! columns, which one dot-product instruction multiplies.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::exact::Exact;
use super::memory::{Arena, Block};
use crate::limits::OutOfMemory;

pub const LANES: usize = 16;
/// The rows of a strip: two panels of [`LANES`].
pub const STRIP: usize = 2 * LANES;
/// The columns of a tile of integer weights.
pub const GROUP: usize = 64;
/// Bytes are multiplied four columns at a time.
pub const QUADS: usize = GROUP / 4;
/// Integer weights are stored plus this, because x86 multiplies unsigned bytes by signed ones.
pub const ZERO_POINT: i32 = 128;

pub type Lanes<T> = [T; LANES];
/// One value for each row of a strip.
pub type Column<T> = [Lanes<T>; 2];
/// For each panel and each four columns, the four codes of each row.
pub type ByteCodes = [[Lanes<[u8; 4]>; QUADS]; 2];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Layout {
    /// Strips of [`Column`]s.
    F32,
    F16,
    Bf16,
    /// A file's own quantized weights, without loss.
    Exact(Exact),
    /// Strips of [`Q8Tile`]s, which we smoothed, rotated and quantized.
    Q8,
    /// Strips of [`Q4Tile`]s, likewise.
    Q4,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8Tile {
    pub scales: Column<bf16>,
    pub codes: ByteCodes,
}

/// The values of 4-bit codes. They are close to the best sixteen for a normal distribution, and
/// small enough that a group's products with activations sum in 16 bits.
pub const Q4_LEVELS: [i8; 16] = [-22, -17, -13, -10, -8, -5, -3, -1, 1, 3, 5, 8, 10, 13, 17, 22];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q4Tile {
    pub scales: Column<bf16>,
    /// The first panel is in the low halves of the bytes.
    pub nibbles: [Lanes<[u8; 4]>; QUADS],
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Exact(exact) => ["int3", "int4", "int5", "int6", "", "int8"][exact.bits - 3],
            Self::Q8 => "q8",
            Self::Q4 => "q4",
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// Whether the weights, and so the inputs, are smoothed and rotated.
    pub fn is_rotated(self) -> bool {
        matches!(self, Self::Q8 | Self::Q4)
    }

    pub fn strip_bytes(self, columns: usize) -> usize {
        match self {
            Self::F32 => columns * size_of::<Column<f32>>(),
            Self::F16 | Self::Bf16 => columns * size_of::<Column<bf16>>(),
            Self::Exact(exact) => columns.div_ceil(exact.tiles_per_band() * GROUP) * exact.band_bytes(),
            Self::Q8 => columns.div_ceil(GROUP) * size_of::<Q8Tile>(),
            Self::Q4 => columns.div_ceil(GROUP) * size_of::<Q4Tile>(),
        }
    }
}

/// A matrix, padded with zeros to whole strips and tiles.
#[derive(Debug)]
pub struct Packed {
    pub layout: Layout,
    pub rows: usize,
    pub columns: usize,
    /// The smoothing factors, if the layout is rotated, and then the strips.
    pub bytes: Block,
    /// More rows, in another layout. Only stacks of a file's own tensors have them.
    pub rest: Option<Box<Packed>>,
}

impl Packed {
    pub fn zeroed(layout: Layout, rows: usize, columns: usize, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { layout, rows, columns, bytes: arena.take(Self::size(layout, rows, columns))?, rest: None })
    }

    /// The bytes of a matrix of this shape.
    pub fn size(layout: Layout, rows: usize, columns: usize) -> usize {
        Self::smoothing_bytes(layout, columns) + rows.div_ceil(STRIP) * layout.strip_bytes(columns)
    }

    /// Iterates over this matrix and the chain of [`Self::rest`].
    pub fn pieces(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |piece| piece.rest.as_deref())
    }

    fn smoothing_bytes(layout: Layout, columns: usize) -> usize {
        if layout.is_rotated() { columns.next_multiple_of(GROUP) * size_of::<f32>() } else { 0 }
    }

    /// What each input is multiplied by before it is rotated. Empty if the layout is not rotated.
    pub fn smoothing(&self) -> &[[Lanes<f32>; 4]] {
        bytemuck::cast_slice(&self.bytes[..Self::smoothing_bytes(self.layout, self.columns)])
    }

    #[inline]
    pub fn strips<T: Pod>(&self, strips: std::ops::Range<usize>) -> &[T] {
        let start = Self::smoothing_bytes(self.layout, self.columns);
        let length = self.layout.strip_bytes(self.columns);
        bytemuck::cast_slice(&self.bytes[start + strips.start * length..start + strips.end * length])
    }

    /// The smoothing factors and the strips, to be filled in.
    pub fn parts_mut(&mut self) -> (&mut [f32], std::slice::ChunksMut<'_, u8>) {
        let (smoothing, strips) = self.bytes.split_at_mut(Self::smoothing_bytes(self.layout, self.columns));
        (bytemuck::cast_slice_mut(smoothing), strips.chunks_mut(self.layout.strip_bytes(self.columns)))
    }
}
