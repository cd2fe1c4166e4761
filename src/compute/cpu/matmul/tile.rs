//! How the integer kernel reads each layout of weights.

use bytemuck::{cast, from_bytes};

use super::activations::{Part, Parts};
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{Layout, Q4_LEVELS, Q4Tile, Q8Tile, ZERO_POINT};

/// A kind of GEMM tile: 32 rows by 64 columns of weights.
pub trait Tile {
    /// One tile, ready for the kernel.
    type View<'a, S: Simd>;
    /// The scale and sums that a group of activations carries for each of its runs.
    type Parts: Parts;

    /// The number of scales in each row.
    const SCALES: usize;
    /// How many 16-bit sums a group needs, or `None` if such sums could overflow with these
    /// weights.
    const NARROW_RUNS: Option<usize>;
    /// Whether its codes need unpacking, which takes registers.
    const UNPACKS: bool;
    /// Whether its codes are assembled from two bit planes.
    const HAS_PLANES: bool = false;
    /// The code that stands for zero. If it is less than [`ZERO_POINT`], codes are too small for any sum to overflow.
    const ZERO: i32 = ZERO_POINT;

    fn view<S: Simd>(s: S, layout: Layout, strip: &[u8], index: usize) -> Self::View<'_, S>;

    /// The unsigned codes of a panel for four columns.
    fn quad<S: Simd>(s: S, tile: &Self::View<'_, S>, panel: usize, quad: usize) -> S::I;

    fn scales<S: Simd>(s: S, tile: &Self::View<'_, S>, panel: usize, part: usize) -> S::F;

    /// What is added to each weight of a part.
    #[inline(always)]
    fn offsets<S: Simd>(_tile: &Self::View<'_, S>, _panel: usize, _part: usize) -> Option<S::F> {
        None
    }
}

impl Tile for Q8Tile {
    type View<'a, S: Simd> = &'a Self;
    type Parts = [Part; 2];

    const SCALES: usize = 1;
    const NARROW_RUNS: Option<usize> = Some(2);
    const UNPACKS: bool = false;

    #[inline(always)]
    fn view<S: Simd>(_: S, _: Layout, strip: &[u8], index: usize) -> &Self {
        from_bytes(&strip[index * size_of::<Self>()..][..size_of::<Self>()])
    }

    #[inline(always)]
    fn quad<S: Simd>(_: S, tile: &&Self, panel: usize, quad: usize) -> S::I {
        cast(tile.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(s: S, tile: &&Self, panel: usize, _: usize) -> S::F {
        s.widen_bf16(&tile.scales[panel])
    }
}

impl Tile for Q4Tile {
    type View<'a, S: Simd> = &'a Self;
    type Parts = [Part; 1];

    const SCALES: usize = 1;
    /// Its levels are small, and so bundles of twice the size still fit.
    const NARROW_RUNS: Option<usize> = Some(1);
    const UNPACKS: bool = true;

    #[inline(always)]
    fn view<S: Simd>(_: S, _: Layout, strip: &[u8], index: usize) -> &Self {
        from_bytes(&strip[index * size_of::<Self>()..][..size_of::<Self>()])
    }

    #[inline(always)]
    fn quad<S: Simd>(s: S, tile: &&Self, panel: usize, quad: usize) -> S::I {
        s.look_up(cast(tile.nibbles[quad]), panel == 1, &const { unsigned(Q4_LEVELS) })
    }

    #[inline(always)]
    fn scales<S: Simd>(s: S, tile: &&Self, panel: usize, _: usize) -> S::F {
        s.widen_bf16(&tile.scales[panel])
    }
}

pub const fn unsigned(levels: [i8; 16]) -> [u8; 16] {
    let (mut table, mut code) = ([0; 16], 0);
    while code < table.len() {
        table[code] = (levels[code] as i32 + ZERO_POINT) as u8;
        code += 1;
    }
    table
}

/// Whether whole bundles are summed in 16 bits.
pub const fn is_bundled<S: Simd, W: Tile>() -> bool {
    S::NARROW && W::NARROW_RUNS.is_some()
}

/// The number of separately initialized sums in a group.
pub const fn runs<S: Simd, W: Tile>() -> usize {
    match W::NARROW_RUNS {
        Some(runs) if S::NARROW => runs,
        _ => W::SCALES,
    }
}

/// How many tokens the kernel takes at once.
pub const fn most_tokens<S: Simd, W: Tile>() -> usize {
    if W::UNPACKS && S::BOTH_PANELS < S::TOKENS { S::TOKENS - 1 } else { S::TOKENS }
}
