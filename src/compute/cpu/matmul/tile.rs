//! How the integer kernel reads each layout of weights.

use bytemuck::{Pod, cast};

use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{Int8Tile, Q4_LEVELS, Q4Tile, Q8Tile, ZERO_POINT};

/// 32 rows by 64 columns of weights.
pub trait Tile: Pod + Sync {
    /// The scales of each row.
    const SCALES: usize;
    /// The 16-bit sums that a group needs, if the weights were rounded so that such sums are exact.
    const NARROW_RUNS: Option<usize>;
    /// Its codes go through a table, which takes registers.
    const LOOKS_UP: bool = false;

    /// The unsigned codes of a panel for four columns.
    fn quad<S: Simd>(&self, s: S, panel: usize, quad: usize) -> S::I;

    fn scales<S: Simd>(&self, s: S, panel: usize, part: usize) -> S::F;
}

impl Tile for Q8Tile {
    const SCALES: usize = 1;
    const NARROW_RUNS: Option<usize> = Some(2);

    #[inline(always)]
    fn quad<S: Simd>(&self, _: S, panel: usize, quad: usize) -> S::I {
        cast(self.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(&self, s: S, panel: usize, _: usize) -> S::F {
        s.widen_bf16(&self.scales[panel])
    }
}

impl Tile for Int8Tile {
    const SCALES: usize = 2;
    const NARROW_RUNS: Option<usize> = None;

    #[inline(always)]
    fn quad<S: Simd>(&self, _: S, panel: usize, quad: usize) -> S::I {
        cast(self.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(&self, s: S, panel: usize, part: usize) -> S::F {
        s.load(&self.scales[part][panel])
    }
}

impl Tile for Q4Tile {
    const SCALES: usize = 1;
    /// Its levels are small, and so bundles of twice the size still fit.
    const NARROW_RUNS: Option<usize> = Some(1);
    const LOOKS_UP: bool = true;

    #[inline(always)]
    fn quad<S: Simd>(&self, s: S, panel: usize, quad: usize) -> S::I {
        const TABLE: [u8; 16] = {
            let (mut table, mut code) = ([0; 16], 0);
            while code < table.len() {
                table[code] = (Q4_LEVELS[code] as i32 + ZERO_POINT) as u8;
                code += 1;
            }
            table
        };
        s.look_up(cast(self.nibbles[quad]), panel == 1, &TABLE)
    }

    #[inline(always)]
    fn scales<S: Simd>(&self, s: S, panel: usize, _: usize) -> S::F {
        s.widen_bf16(&self.scales[panel])
    }
}

/// Whether whole bundles are summed in 16 bits.
pub const fn is_bundled<S: Simd, W: Tile>() -> bool {
    S::NARROW && W::NARROW_RUNS.is_some()
}

/// How many sums, each from a start of its own, make up a group.
pub const fn runs<S: Simd, W: Tile>() -> usize {
    match W::NARROW_RUNS {
        Some(runs) if S::NARROW => runs,
        _ => W::SCALES,
    }
}

/// How many tokens the kernel takes at once.
pub const fn most_tokens<S: Simd, W: Tile>() -> usize {
    if W::LOOKS_UP && S::BOTH_PANELS < S::TOKENS { S::TOKENS - 1 } else { S::TOKENS }
}
