//! The layouts that hold a file's quantized weights without loss, in about as many bytes as the
//! file.
//!
//! A weight is `scale * code + offset`, with a scale for each *part* of 16 or 32 columns. The width
//! of the codes selects the kernel. The format of the scales is checked at run time, so that six
//! kernels serve every tensor type.
//!
//! A strip is a run of *bands*. A band has the scales and offsets of one or four tiles, and then those tiles' codes.

use super::packed::{Column, GROUP, QUADS, STRIP};
use crate::format::blocks::{Blocks, SUPER_BLOCK};

/// One byte for each of 16 rows and 4 columns.
pub type Quad = [u8; 64];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Exact {
    /// The width of a code: 3, 4, 5, 6 or 8. Codes are stored with half their range added.
    pub bits: usize,
    /// Codes stand for the levels of [`crate::format::blocks::CURVE`].
    pub is_curved: bool,
    pub scales: Scales,
    /// Offsets are stored after the scales and in the same format. They apply to the codes as
    /// stored.
    pub has_offsets: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Scales {
    /// A [`Column`] for each part.
    F32,
    F16,
    /// A column of f16 for the whole band, times a column of `i8` for each part, tile by tile.
    Nested,
}

/// Returns the number of parts in a tile whose codes have this width.
pub const fn parts(bits: usize) -> usize {
    if bits.is_multiple_of(3) { 4 } else { 2 }
}

/// Codes are split into two bit planes, so that no field straddles a byte. Returns each plane's
/// width and lowest bit.
pub const fn planes(bits: usize) -> [(usize, usize); 2] {
    let low = 1 << bits.ilog2();
    [(low, 0), (bits - low, low)]
}

/// Locates one plane of a panel's four columns. Returns the index of its [`Quad`] in the tile, and
/// its shift in each byte.
#[inline(always)]
pub const fn field((width, lowest): (usize, usize), panel: usize, quad: usize) -> (usize, usize) {
    let bit = (2 * quad + panel) * width;
    (lowest * 2 * QUADS / 8 + bit / 8, bit % 8)
}

impl Exact {
    /// The layout of llama2.c's int8 checkpoints.
    pub const INT8: Self = Self { bits: 8, is_curved: false, scales: Scales::F32, has_offsets: false };

    pub fn of(blocks: Blocks) -> Self {
        let form = blocks.form();
        let scales = if form.weights == SUPER_BLOCK { Scales::Nested } else { Scales::F16 };
        // Two-bit codes are widened to three, because they are too rare to deserve their own
        // kernel.
        Self { bits: form.bits.max(3) as usize, is_curved: form.is_curved, scales, has_offsets: form.has_offsets }
    }

    #[inline(always)]
    pub fn tiles_per_band(self) -> usize {
        if self.scales == Scales::Nested { SUPER_BLOCK / GROUP } else { 1 }
    }

    /// The bytes of a band's common factors, of one tile's scales and offsets, and of one tile's codes.
    #[inline(always)]
    fn sizes(self) -> [usize; 3] {
        let (common, each) = match self.scales {
            Scales::F32 => (0, size_of::<Column<f32>>()),
            Scales::F16 => (0, size_of::<Column<u16>>()),
            Scales::Nested => (size_of::<Column<u16>>(), size_of::<Column<i8>>()),
        };
        let kinds = 1 + usize::from(self.has_offsets);
        [kinds * common, kinds * parts(self.bits) * each, self.bits * STRIP * GROUP / 8]
    }

    #[inline(always)]
    pub fn band_bytes(self) -> usize {
        let [common, each, codes] = self.sizes();
        common + self.tiles_per_band() * (each + codes)
    }

    /// Where in a strip a tile's common factors, its own factors and its codes lie.
    #[inline(always)]
    pub fn locate(self, tile: usize) -> [std::ops::Range<usize>; 3] {
        let [common, each, codes] = self.sizes();
        let tiles = self.tiles_per_band();
        let band = (tile >> tiles.trailing_zeros()) * self.band_bytes();
        let tile = tile & (tiles - 1);
        let own = band + common + tile * each;
        let first_code = band + common + tiles * each + tile * codes;
        [band..band + common, own..own + each, first_code..first_code + codes]
    }
}
