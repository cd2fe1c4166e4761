//! RoPE, and causal attention over a paged KV cache.

mod cache;
mod span;

use std::ops::Range;

use cache::{Encoder, Entry, SPAN};
pub use cache::{KvCache, Precision};
use span::{Partials, Queries};

use super::buffer::Buffer;
use super::input::ELEMENT_COST;
use super::pool::Pool;
use super::simd::Simd;
use crate::compute::{AttentionParams, CachePosition, Heads, Pairing, Rotation};

/// The floats of partial results that may exist at once. More rows than that are attended in waves.
const PARTIALS_BUDGET: usize = 4 << 20;

pub fn rope<S: Simd>(
    s: S,
    pool: &mut Pool,
    qkv: &mut Buffer,
    heads: Heads,
    Rotation { pairing, cos_sin }: Rotation<Buffer>,
) {
    let width = heads.key_columns().end;
    let rotated = cos_sin.width;
    pool.for_each(qkv.rows_mut(), width * ELEMENT_COST / 4, |row, values| {
        let (cosines, sines) = cos_sin.row(row)[..rotated].split_at(rotated / 2);
        let rotate =
            |a: &mut f32, b: &mut f32, cos: f32, sin: f32| (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        s.run(
            #[inline(always)]
            || {
                for head in values[..width].chunks_exact_mut(heads.size) {
                    if pairing == Pairing::Adjacent {
                        for (([a, b], &cos), &sin) in head.as_chunks_mut().0.iter_mut().zip(cosines).zip(sines) {
                            rotate(a, b, cos, sin);
                        }
                    } else {
                        let (low, high) = head.split_at_mut(rotated / 2);
                        for (((a, b), &cos), &sin) in low.iter_mut().zip(high).zip(cosines).zip(sines) {
                            rotate(a, b, cos, sin);
                        }
                    }
                }
            },
        );
    });
}

pub fn store<S: Simd>(s: S, pool: &mut Pool, qkv: &Buffer, positions: &[CachePosition], caches: &mut [&mut KvCache]) {
    let mut first = 0;
    for positions in positions.chunk_by(|a, b| (a.cache, a.position / SPAN) == (b.cache, b.position / SPAN)) {
        let cache = &mut *caches[positions[0].cache];
        match cache.precision {
            Precision::F32 => store_in_page::<S, f32>(s, pool, qkv, first, positions, cache),
            Precision::I16 => store_in_page::<S, [i16; 2]>(s, pool, qkv, first, positions, cache),
        }
        first += positions.len();
    }
}

/// Stores the rows from `first` on, whose `positions` are in one page.
fn store_in_page<S: Simd, E: Entry>(
    s: S,
    pool: &mut Pool,
    qkv: &Buffer,
    first: usize,
    positions: &[CachePosition],
    cache: &mut KvCache,
) {
    let Heads { query, key_value, size } = cache.heads;
    let cost = positions.len() * 2 * size * ELEMENT_COST;
    pool.for_each(cache.spans_mut(positions[0].position / SPAN), cost, |head, mut span| {
        let mut encoder = Encoder::new(size);
        let mut words = vec![0; encoder.words()];
        s.run(
            #[inline(always)]
            || {
                for (row, at) in (first..).zip(positions) {
                    let scale = encoder.encode::<S, E>(s, &qkv.row(row)[(query + head) * size..], &mut words);
                    span.write_key(at.position % SPAN, &words, scale);
                    let scale =
                        encoder.encode::<S, E>(s, &qkv.row(row)[(query + key_value + head) * size..], &mut words);
                    span.write_value::<E>(at.position % SPAN, &words[..size / E::COUNT], scale);
                }
            },
        );
    });
}

/// The most floats of partial results that so many `rows` need, if none meets more than so many `pages`.
pub fn partial_floats(heads: Heads, rows: usize, pages: usize) -> usize {
    let width = Partials::width(heads, pages);
    (rows * width).min(PARTIALS_BUDGET.max(width))
}

/// One layer's attention for a batch.
pub struct Attention<'a> {
    pub qkv: &'a Buffer,
    pub positions: &'a [CachePosition],
    pub caches: &'a [&'a KvCache],
    pub params: AttentionParams,
}

impl Attention<'_> {
    /// Each query meets each span on its own, and then a row's spans are merged in order.
    pub fn run<S: Simd>(&self, s: S, pool: &mut Pool, scratch: &mut Buffer, out: &mut Buffer) {
        let KvCache { heads, precision, .. } = *self.caches[self.positions[0].cache];
        let spans = self.positions.iter().map(|at| self.pages(at).len()).max().unwrap_or(1);
        let width = Partials::width(heads, spans);
        let wave = (PARTIALS_BUDGET / width).max(S::ROWS);
        out.reshape(self.positions.len(), heads.output_width());
        for first in (0..self.positions.len()).step_by(wave) {
            let rows = first..(first + wave).min(self.positions.len());
            scratch.reshape(rows.len(), width);
            let tasks = self.tasks(heads, rows.clone(), S::ROWS);
            let partials = Partials::new(scratch, first, heads);
            // A short context makes a short task, and tiny models are quicker on one thread.
            let seen = if spans > 1 { SPAN } else { SPAN.min(self.positions[first].position + rows.len()) };
            pool.run(tasks.len(), 8 * seen * heads.size * tasks[0].count, &|range| match precision {
                Precision::F32 => span::attend::<S, f32>(s, self, &tasks[range], &partials),
                Precision::I16 => span::attend::<S, [i16; 2]>(s, self, &tasks[range], &partials),
            });
            pool.for_each(out.rows_mut().skip(first).take(rows.len()), width * ELEMENT_COST / 4, |row, out| {
                let spans = self.pages(&self.positions[first + row]).len();
                s.run(
                    #[inline(always)]
                    || span::merge(heads, spans, scratch.row(row), out),
                );
            });
        }
    }

    /// The pages that a row's queries meet. The pages before a window cost nothing.
    #[inline(always)]
    fn pages(&self, at: &CachePosition) -> Range<usize> {
        self.params.start(at.position) / SPAN..at.position / SPAN + 1
    }

    /// Tasks that share a span are neighbours, so that it comes from memory once.
    fn tasks(&self, heads: Heads, rows: Range<usize>, most: usize) -> Vec<Queries> {
        let mut tasks = Vec::new();
        let mut row = rows.start;
        let sharing = heads.query / heads.key_value;
        for positions in self.positions[rows].chunk_by(|a, b| a.cache == b.cache) {
            for page in self.pages(&positions[0]).start..self.pages(&positions[positions.len() - 1]).end {
                let end = (row + positions.partition_point(|at| self.pages(at).start <= page)) * sharing;
                let start = (row + positions.partition_point(|at| at.position < page * SPAN)) * sharing;
                for head in 0..heads.key_value {
                    tasks.extend((start..end).step_by(most).map(|first| Queries {
                        page,
                        head,
                        first,
                        count: most.min(end - first),
                    }));
                }
            }
            row += positions.len();
        }
        tasks
    }
}
