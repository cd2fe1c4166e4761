//! The KV cache of one layer of one sequence.
//!
//! It is a table of pages of [`SPAN`] positions, which may have holes. In a page, each head's keys form strips of 32 positions and its
//! values strips of 32 channels, so that both products of attention run on the float kernel.

use std::ops::Range;

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};

use crate::compute::cpu::matmul::float::Word;
use crate::compute::cpu::simd::Simd;
use crate::compute::memory::Block;
use crate::compute::packed::{Column, LANES, Lanes, STRIP};
use crate::compute::{CACHE_BLOCK, CACHE_PAGE, CacheGroup, Heads};
use crate::limits::OutOfMemory;

/// Positions in a page. Attention is cut at multiples of this whatever the batch, which keeps its sums in one order.
pub const SPAN: usize = CACHE_PAGE;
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

pub struct KvCache {
    pub precision: Precision,
    pub heads: Heads,
    pages: Vec<Option<Block>>,
}

/// One head in one page.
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

    pub fn bytes_per_position(self, heads: Heads) -> usize {
        heads.key_value * self.span_bytes(heads.size).iter().sum::<usize>() / SPAN
    }
}

impl KvCache {
    /// Raise this with any change to the layout, or to the bits that a pass stores.
    pub const VERSION: u32 = 1;

    pub fn new(precision: Precision, heads: Heads) -> Self {
        Self { precision, heads, pages: Vec::new() }
    }

    #[inline(always)]
    pub fn span<E: Entry>(&self, page: usize, head: usize) -> Span<'_, E> {
        let [scales, keys, values] = self.precision.span_bytes(self.heads.size);
        let bytes = &self.page(page)[head * (scales + keys + values)..];
        Span {
            key_scales: cast_slice(&bytes[..scales / 2]),
            value_scales: cast_slice(&bytes[scales / 2..scales]),
            keys: cast_slice(&bytes[scales..][..keys]),
            values: cast_slice(&bytes[scales + keys..][..values]),
        }
    }

    pub fn save(&self, block: usize, out: &mut Vec<u8>) {
        let page = self.page(block / BLOCKS_IN_PAGE);
        self.pieces(block).for_each(|piece| out.extend_from_slice(&page[piece]));
    }

    pub fn restore(&mut self, block: usize, mut bytes: &[u8]) {
        let pieces = self.pieces(block);
        let page = self.page_mut(block / BLOCKS_IN_PAGE);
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
        parts.repeat(self.heads.key_value).into_iter().scan(0, move |end, part| {
            let share = part / BLOCKS_IN_PAGE;
            let start = *end + block % BLOCKS_IN_PAGE * share;
            *end += part;
            Some(start..start + share)
        })
    }

    pub fn block_bytes(&self) -> usize {
        self.precision.bytes_per_position(self.heads) * CACHE_BLOCK
    }

    fn page_bytes(&self) -> usize {
        self.block_bytes() * BLOCKS_IN_PAGE
    }

    /// The memory that its pages take.
    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.pages.iter().flatten().map(|page| page.len()).sum()
    }

    fn has(&self, page: usize) -> bool {
        self.pages.get(page).is_some_and(Option::is_some)
    }

    fn entry(&mut self, page: usize) -> &mut Option<Block> {
        self.pages.resize_with(self.pages.len().max(page + 1), || None);
        &mut self.pages[page]
    }

    #[inline(always)]
    fn page(&self, page: usize) -> &[u8] {
        self.pages[page].as_ref().expect("only pages that were written are read")
    }

    fn page_mut(&mut self, page: usize) -> &mut [u8] {
        let bytes = self.page_bytes();
        let allocate = || Block::new(bytes).expect("a caller that must survive a lack of memory reserves its pages");
        self.entry(page).get_or_insert_with(allocate)
    }

    /// The span of each head in a page, to write to.
    pub fn spans_mut(&mut self, page: usize) -> impl Iterator<Item = SpanMut<'_>> {
        let [scales, keys, values] = self.precision.span_bytes(self.heads.size);
        self.page_mut(page).chunks_mut(scales + keys + values).map(move |bytes| {
            let (scales, rest) = bytes.split_at_mut(scales);
            let (keys, values) = rest.split_at_mut(keys);
            SpanMut { scales: cast_slice_mut(scales), keys: cast_slice_mut(keys), values }
        })
    }
}

impl CacheGroup<'_, KvCache> {
    fn missing_pages(&self) -> Vec<usize> {
        self.pages.iter().copied().filter(|&page| self.caches.iter().any(|cache| !cache.has(page))).collect()
    }

    /// Moves the pages that are no longer needed to where pages are missing, and frees the rest. So a sliding window
    /// goes round a ring of pages. Their old contents do no harm, since attention masks what it must not see.
    pub(in crate::compute) fn recycle(&mut self) {
        // The page after the last is spared, since rejected drafts often step back over a page's edge.
        let spared = self.pages.last().map_or(0, |last| last + 1);
        let is_unused = |page: &usize| *page != spared && self.pages.binary_search(page).is_err();
        let Some(first) = self.caches.first() else { return };
        let unused: Vec<_> = (0..first.pages.len()).filter(|&page| first.has(page)).filter(is_unused).collect();
        let mut missing = self.missing_pages().into_iter();
        for old in unused {
            let new = missing.next();
            for cache in &mut self.caches {
                let memory = cache.pages[old].take();
                if let Some(new) = new {
                    *cache.entry(new) = memory;
                }
            }
        }
    }

    /// The memory that [`Self::allocate`] will take.
    pub(in crate::compute) fn missing_bytes(&self) -> usize {
        self.missing_pages().len() * Block::footprint(self.caches.iter().map(|cache| cache.page_bytes()).sum())
    }

    /// One layer's page is smaller than a huge page, so the same page of all layers lies in one mapping.
    pub(in crate::compute) fn allocate(&mut self) -> Result<(), OutOfMemory> {
        for page in self.missing_pages() {
            let lengths: Vec<_> = self.caches.iter().map(|cache| cache.page_bytes()).collect();
            for (cache, memory) in self.caches.iter_mut().zip(Block::several(&lengths)?) {
                *cache.entry(page) = Some(memory);
            }
        }
        Ok(())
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
        let column = slot / E::COUNT;
        let index = slot % E::COUNT;
        let strips = cast_slice_mut::<u8, E::Number>(self.values).chunks_mut(SPAN * STRIP);
        for (strip, numbers) in strips.zip(cast_slice::<i32, E::Number>(words).chunks(STRIP)) {
            let column = &mut strip[column * STRIP * E::COUNT..][..STRIP * E::COUNT];
            for (word, &number) in column.chunks_exact_mut(E::COUNT).zip(numbers) {
                word[index] = number;
            }
        }
        self.scales[SPAN + slot] = scale;
    }
}
