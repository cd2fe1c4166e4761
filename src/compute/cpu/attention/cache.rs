//! The keys and values of one sequence.
//!
//! The cache grows by pages of [`SPAN`] positions. In a page, each head's keys form strips of 32 positions and its
//! values strips of 32 channels, so that both products of attention run on the float kernel.

use std::ops::Range;

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};

use crate::compute::cpu::matmul::float::Word;
use crate::compute::cpu::simd::Simd;
use crate::compute::memory::Block;
use crate::compute::packed::{Column, LANES, Lanes, STRIP};
use crate::compute::{CACHE_BLOCK, Heads};
use crate::limits::OutOfMemory;

/// Positions in a page. Attention is cut at multiples of this whatever the batch, which keeps its sums in one order.
pub const SPAN: usize = 256;
const BLOCKS_IN_PAGE: usize = SPAN / CACHE_BLOCK;
const _: () = assert!(SPAN.is_multiple_of(CACHE_BLOCK) && CACHE_BLOCK.is_multiple_of(STRIP));

/// How keys and values are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// Integers with a scale for each vector: more exact than f16, and x86 multiplies them twice as fast.
    I16,
}

/// A [`Word`] of the cache.
pub trait Entry: Word {
    type Number: Pod;
    /// Numbers in a word.
    const COUNT: usize;

    /// The scale that keeps the numbers small enough, given a bound on them. It is never zero.
    fn scale(bound: f32) -> f32;

    fn encode<S: Simd>(s: S, values: &[Lanes<f32>], scale: f32, out: &mut [i32]);
}

impl Entry for f32 {
    type Number = f32;
    const COUNT: usize = 1;

    #[inline(always)]
    fn scale(_: f32) -> f32 {
        1.0
    }

    #[inline(always)]
    fn encode<S: Simd>(_: S, values: &[Lanes<f32>], _: f32, out: &mut [i32]) {
        out[..values.len() * LANES].copy_from_slice(cast_slice(values));
    }
}

/// Queries, keys and values are bounded by their lengths and attention weights by their sum, so
/// that either product stays near `2^30`.
impl Entry for [i16; 2] {
    type Number = i16;
    const COUNT: usize = 2;

    #[inline(always)]
    fn scale(bound: f32) -> f32 {
        (bound + 1e-12) * (1.0 / f32::from(i16::MAX))
    }

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &[Lanes<f32>], scale: f32, out: &mut [i32]) {
        let inverse = s.splat(1.0 / scale);
        for (lanes, out) in values.iter().zip(out.as_chunks_mut::<{ LANES / 2 }>().0) {
            *out = cast(s.narrow_i16(s.round(s.mul(s.load(lanes), inverse))));
        }
    }
}

/// Turns the vectors of single heads into words.
pub struct Encoder {
    size: usize,
    /// Zero past `size`.
    padded: Vec<Lanes<f32>>,
}

impl Encoder {
    pub fn new(size: usize) -> Self {
        Self { size, padded: bytemuck::zeroed_vec(size.div_ceil(LANES)) }
    }

    /// Enough words for one vector.
    pub fn words(&self) -> usize {
        self.padded.len() * LANES
    }

    /// Encodes the head at the start of `vector`, and returns its scale.
    #[inline(always)]
    pub fn encode<S: Simd, E: Entry>(&mut self, s: S, vector: &[f32], out: &mut [i32]) -> f32 {
        self.padded.as_flattened_mut()[..self.size].copy_from_slice(&vector[..self.size]);
        let scale = E::scale(s.sum_of_squares(&self.padded).sqrt());
        E::encode(s, &self.padded, scale, out);
        scale
    }
}

pub struct Cache {
    pub precision: Precision,
    pub heads: Heads,
    layers: usize,
    pages: Vec<Block>,
}

/// One head of one layer in one page.
pub struct Span<'a, E> {
    pub key_scales: &'a [Column<f32>],
    pub value_scales: &'a [Lanes<f32>],
    /// `[strip of positions][channel]`
    pub keys: &'a [Column<E>],
    /// `[strip of channels][position]`
    pub values: &'a [Column<E>],
}

impl Precision {
    /// The bytes of a span's scales, keys and values, which lie in this order.
    fn span_bytes(self, head_size: usize) -> [usize; 3] {
        let number = if self == Self::F32 { size_of::<f32>() } else { size_of::<i16>() };
        [2 * size_of::<f32>(), head_size * number, head_size.next_multiple_of(STRIP) * number].map(|each| each * SPAN)
    }

    pub fn bytes_per_position(self, layers: usize, heads: Heads) -> usize {
        layers * heads.key_value * self.span_bytes(heads.size).iter().sum::<usize>() / SPAN
    }
}

impl Cache {
    /// Raise this with any change to the layout, or to the bits that a pass stores.
    pub const VERSION: u32 = 1;

    pub fn new(precision: Precision, layers: usize, heads: Heads) -> Self {
        Self { precision, heads, layers, pages: Vec::new() }
    }

    #[inline(always)]
    pub fn span<E: Entry>(&self, page: usize, layer: usize, head: usize) -> Span<'_, E> {
        let [scales, keys, values] = self.precision.span_bytes(self.heads.size);
        let bytes = &self.pages[page][(layer * self.heads.key_value + head) * (scales + keys + values)..];
        Span {
            key_scales: cast_slice(&bytes[..scales / 2]),
            value_scales: cast_slice(&bytes[scales / 2..scales]),
            keys: cast_slice(&bytes[scales..][..keys]),
            values: cast_slice(&bytes[scales + keys..][..values]),
        }
    }

    pub fn save(&self, block: usize, out: &mut Vec<u8>) {
        let page = &self.pages[block / BLOCKS_IN_PAGE];
        self.pieces(block).for_each(|piece| out.extend_from_slice(&page[piece]));
    }

    pub fn restore(&mut self, block: usize, mut bytes: &[u8]) {
        let (pieces, page) = (self.pieces(block), self.page_mut(block / BLOCKS_IN_PAGE));
        for piece in pieces {
            let (head, rest) = bytes.split_at(piece.len());
            page[piece].copy_from_slice(head);
            bytes = rest;
        }
    }

    /// Where a block lies in its page. It has an equal share of each part of a span that runs by positions.
    fn pieces(&self, block: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let [scales, keys, values] = self.precision.span_bytes(self.heads.size);
        let strips = self.heads.size.div_ceil(STRIP);
        let parts = [vec![scales / 2, scales / 2, keys], vec![values / strips; strips]].concat();
        parts.repeat(self.layers * self.heads.key_value).into_iter().scan(0, move |end, part| {
            let share = part / BLOCKS_IN_PAGE;
            let start = *end + block % BLOCKS_IN_PAGE * share;
            *end += part;
            Some(start..start + share)
        })
    }

    pub fn block_bytes(&self) -> usize {
        self.precision.bytes_per_position(self.layers, self.heads) * CACHE_BLOCK
    }

    fn page_bytes(&self) -> usize {
        self.block_bytes() * BLOCKS_IN_PAGE
    }

    /// The memory that it must take to hold `position`.
    pub fn missing_bytes(&self, position: usize) -> usize {
        (position / SPAN + 1).saturating_sub(self.pages.len()) * Block::footprint(self.page_bytes())
    }

    pub fn grow_to(&mut self, position: usize) -> Result<(), OutOfMemory> {
        while self.pages.len() <= position / SPAN {
            self.pages.push(Block::new(self.page_bytes())?);
        }
        Ok(())
    }

    /// Frees the pages after `position`. One is spared, since rejected drafts often step back over a page's edge.
    pub fn shrink_to(&mut self, position: usize) {
        self.pages.truncate(position / SPAN + 2);
    }

    fn page_mut(&mut self, page: usize) -> &mut [u8] {
        self.grow_to(page * SPAN).expect("a caller that must survive a lack of memory reserves its pages");
        &mut self.pages[page]
    }

    /// The span of each head of a layer, to write to.
    pub fn spans_mut(&mut self, page: usize, layer: usize) -> impl Iterator<Item = SpanMut<'_>> {
        let heads = self.heads.key_value;
        let [scales, keys, values] = self.precision.span_bytes(self.heads.size);
        let spans = self.page_mut(page).chunks_mut(scales + keys + values);
        spans.skip(layer * heads).take(heads).map(move |bytes| {
            let (scales, rest) = bytes.split_at_mut(scales);
            let (keys, values) = rest.split_at_mut(keys);
            SpanMut { scales: cast_slice_mut(scales), keys: cast_slice_mut(keys), values }
        })
    }
}

pub struct SpanMut<'a> {
    scales: &'a mut [f32],
    keys: &'a mut [[i32; STRIP]],
    values: &'a mut [u8],
}

impl SpanMut<'_> {
    /// `slot` is the position within the page.
    #[inline(always)]
    pub fn write_key(&mut self, slot: usize, words: &[i32], scale: f32) {
        let per_strip = self.keys.len() / (SPAN / STRIP);
        for (column, &word) in self.keys[slot / STRIP * per_strip..][..per_strip].iter_mut().zip(words) {
            column[slot % STRIP] = word;
        }
        self.scales[slot] = scale;
    }

    #[inline(always)]
    pub fn write_value<E: Entry>(&mut self, slot: usize, words: &[i32], scale: f32) {
        let (column, place) = (slot / E::COUNT, slot % E::COUNT);
        let strips = cast_slice_mut::<u8, E::Number>(self.values).chunks_mut(SPAN * STRIP);
        for (strip, numbers) in strips.zip(cast_slice::<i32, E::Number>(words).chunks(STRIP)) {
            let column = &mut strip[column * STRIP * E::COUNT..][..STRIP * E::COUNT];
            for (word, &number) in column.chunks_exact_mut(E::COUNT).zip(numbers) {
                word[place] = number;
            }
        }
        self.scales[SPAN + slot] = scale;
    }
}
