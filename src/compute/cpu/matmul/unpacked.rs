//! In prefill, many tokens use each strip. So it is unpacked once, to bytes and floats that stay in
//! the core's own cache.

use std::cell::RefCell;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast, cast_slice, from_bytes};

use super::tile::Tile;
use crate::compute::cpu::simd::Simd;
use crate::compute::packed::{ByteCodes, Column, Layout, QUADS};

const MOST_PARTS: usize = 4;

/// Reads what [`Strip::unpack`] made of a strip of `W`, and gives the kernel the very same numbers.
pub struct Unpacked<W>(PhantomData<W>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct UnpackedTile {
    codes: ByteCodes,
    /// The scales and the offsets of each part.
    factors: [[Column<f32>; 2]; MOST_PARTS],
}

#[derive(Default)]
pub struct Strip(Vec<UnpackedTile>);

thread_local! {
    pub static STRIP: RefCell<Strip> = RefCell::default();
}

impl Strip {
    #[inline(always)]
    pub fn unpack<S: Simd, W: Tile>(&mut self, s: S, layout: Layout, strip: &[u8], tiles: usize) {
        self.0.resize(tiles.max(self.0.len()), UnpackedTile::zeroed());
        for (index, out) in self.0[..tiles].iter_mut().enumerate() {
            let tile = W::view(s, layout, strip, index);
            for panel in 0..2 {
                for quad in 0..QUADS {
                    out.codes[panel][quad] = cast(W::quad(s, &tile, panel, quad));
                }
                for part in 0..W::SCALES {
                    out.factors[part][0][panel] = s.lanes(W::scales(s, &tile, panel, part));
                    if let Some(offsets) = W::offsets(&tile, panel, part) {
                        out.factors[part][1][panel] = s.lanes(offsets);
                    }
                }
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

impl<W: Tile> Tile for Unpacked<W> {
    /// The tile, and whether it has offsets.
    type View<'a, S: Simd> = (&'a UnpackedTile, bool);
    type Parts = W::Parts;

    const SCALES: usize = W::SCALES;
    const NARROW_RUNS: Option<usize> = W::NARROW_RUNS;
    const UNPACKS: bool = false;
    const ZERO: i32 = W::ZERO;

    #[inline(always)]
    fn view<S: Simd>(_: S, layout: Layout, strip: &[u8], index: usize) -> (&UnpackedTile, bool) {
        let tile = from_bytes(&strip[index * size_of::<UnpackedTile>()..][..size_of::<UnpackedTile>()]);
        (tile, W::SCALES > 1 && matches!(layout, Layout::Exact(exact) if exact.has_offsets))
    }

    #[inline(always)]
    fn quad<S: Simd>(_: S, (tile, _): &(&UnpackedTile, bool), panel: usize, quad: usize) -> S::I {
        cast(tile.codes[panel][quad])
    }

    #[inline(always)]
    fn scales<S: Simd>(s: S, (tile, _): &(&UnpackedTile, bool), panel: usize, part: usize) -> S::F {
        s.load(&tile.factors[part][0][panel])
    }

    #[inline(always)]
    fn offsets<S: Simd>(&(tile, has_offsets): &(&UnpackedTile, bool), panel: usize, part: usize) -> Option<S::F> {
        has_offsets.then_some(cast(tile.factors[part][1][panel]))
    }
}
