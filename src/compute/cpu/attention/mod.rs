//! Rotary embeddings, and causal attention over a paged cache.

mod cache;
mod span;

use std::ops::Range;

pub use cache::{Cache, Precision};
use cache::{Encoder, Entry, SPAN};
use span::{Partials, Queries};

use super::buffer::Buffer;
use super::input::ELEMENT_COST;
use super::pool::Pool;
use super::simd::Simd;
use crate::compute::{Heads, Pairing, Place, Reach, Rotation};

/// The floats of partial results that may exist at once. More rows than that are attended in waves.
const PARTIALS_BUDGET: usize = 4 << 20;

pub fn rope<S: Simd>(
    s: S,
    pool: &mut Pool,
    qkv: &mut Buffer,
    heads: Heads,
    Rotation { pairing, turns }: Rotation<Buffer>,
) {
    let (width, turned) = (heads.key_columns().end, turns.width);
    pool.for_each(qkv.rows_mut(), width * ELEMENT_COST / 4, |row, values| {
        let (cosines, sines) = turns.row(row)[..turned].split_at(turned / 2);
        let turn = |a: &mut f32, b: &mut f32, cos: f32, sin: f32| (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        s.run(
            #[inline(always)]
            || {
                for head in values[..width].chunks_exact_mut(heads.size) {
                    if pairing == Pairing::Adjacent {
                        for (([a, b], &cos), &sin) in head.as_chunks_mut().0.iter_mut().zip(cosines).zip(sines) {
                            turn(a, b, cos, sin);
                        }
                    } else {
                        let (low, high) = head.split_at_mut(turned / 2);
                        for (((a, b), &cos), &sin) in low.iter_mut().zip(high).zip(cosines).zip(sines) {
                            turn(a, b, cos, sin);
                        }
                    }
                }
            },
        );
    });
}

pub fn store<S: Simd>(s: S, pool: &mut Pool, qkv: &Buffer, places: &[Place], caches: &mut [Cache], layer: usize) {
    let mut first = 0;
    for places in places.chunk_by(|a, b| (a.cache, a.position / SPAN) == (b.cache, b.position / SPAN)) {
        let cache = &mut caches[places[0].cache];
        match cache.precision {
            Precision::F32 => store_in_page::<S, f32>(s, pool, qkv, first, places, cache, layer),
            Precision::I16 => store_in_page::<S, [i16; 2]>(s, pool, qkv, first, places, cache, layer),
        }
        first += places.len();
    }
}

/// Stores the rows from `first` on, whose `places` are in one page.
fn store_in_page<S: Simd, E: Entry>(
    s: S,
    pool: &mut Pool,
    qkv: &Buffer,
    first: usize,
    places: &[Place],
    cache: &mut Cache,
    layer: usize,
) {
    let Heads { query, key_value, size } = cache.heads;
    let cost = places.len() * 2 * size * ELEMENT_COST;
    pool.for_each(cache.spans_mut(places[0].position / SPAN, layer), cost, |head, mut span| {
        let mut encoder = Encoder::new(size);
        let mut words = vec![0; encoder.words()];
        s.run(
            #[inline(always)]
            || {
                for (row, place) in (first..).zip(places) {
                    let scale = encoder.encode::<S, E>(s, &qkv.row(row)[(query + head) * size..], &mut words);
                    span.write_key(place.position % SPAN, &words, scale);
                    let scale =
                        encoder.encode::<S, E>(s, &qkv.row(row)[(query + key_value + head) * size..], &mut words);
                    span.write_value::<E>(place.position % SPAN, &words[..size / E::COUNT], scale);
                }
            },
        );
    });
}

/// The most floats of partial results that so many `rows` need, if none lies beyond `position`.
pub fn partial_floats(heads: Heads, rows: usize, position: usize) -> usize {
    let width = Partials::width(heads, position / SPAN + 1);
    (rows * width).min(PARTIALS_BUDGET.max(width))
}

/// One layer's attention for a batch.
pub struct Attention<'a> {
    pub qkv: &'a Buffer,
    pub places: &'a [Place],
    pub caches: &'a [Cache],
    pub reach: Reach,
}

impl Attention<'_> {
    /// Each query meets each span on its own, and then a row's spans are merged in order.
    pub fn run<S: Simd>(&self, s: S, pool: &mut Pool, scratch: &mut Buffer, out: &mut Buffer) {
        let Cache { heads, precision, .. } = self.caches[self.places[0].cache];
        let spans = self.places.iter().map(|place| self.pages(place).len()).max().unwrap_or(1);
        let width = Partials::width(heads, spans);
        let wave = (PARTIALS_BUDGET / width).max(S::ROWS);
        out.reshape(self.places.len(), heads.output_width());
        for first in (0..self.places.len()).step_by(wave) {
            let rows = first..(first + wave).min(self.places.len());
            scratch.reshape(rows.len(), width);
            let tasks = self.tasks(heads, rows.clone(), S::ROWS);
            let partials = Partials::new(scratch, first, heads);
            // A short context makes a short task, and tiny models are quicker on one thread.
            let seen = if spans > 1 { SPAN } else { SPAN.min(self.places[first].position + rows.len()) };
            pool.run(tasks.len(), 8 * seen * heads.size * tasks[0].count, &|range| match precision {
                Precision::F32 => span::attend::<S, f32>(s, self, &tasks[range], &partials),
                Precision::I16 => span::attend::<S, [i16; 2]>(s, self, &tasks[range], &partials),
            });
            pool.for_each(out.rows_mut().skip(first).take(rows.len()), width * ELEMENT_COST / 4, |row, out| {
                let spans = self.pages(&self.places[first + row]).len();
                s.run(
                    #[inline(always)]
                    || span::merge(heads, spans, scratch.row(row), out),
                );
            });
        }
    }

    /// Those that a row's queries meet. The pages before a window cost nothing.
    #[inline(always)]
    fn pages(&self, place: &Place) -> Range<usize> {
        self.reach.start(place.position) / SPAN..place.position / SPAN + 1
    }

    /// Tasks that share a span are neighbours, so that it comes from memory once.
    fn tasks(&self, heads: Heads, rows: Range<usize>, most: usize) -> Vec<Queries> {
        let (mut tasks, mut row) = (Vec::new(), rows.start);
        let sharing = heads.query / heads.key_value;
        for places in self.places[rows].chunk_by(|a, b| a.cache == b.cache) {
            for page in self.pages(&places[0]).start..self.pages(&places[places.len() - 1]).end {
                let end = (row + places.partition_point(|place| self.pages(place).start <= page)) * sharing;
                let start = (row + places.partition_point(|place| place.position < page * SPAN)) * sharing;
                for head in 0..heads.key_value {
                    tasks.extend((start..end).step_by(most).map(|first| Queries {
                        page,
                        head,
                        first,
                        count: most.min(end - first),
                    }));
                }
            }
            row += places.len();
        }
        tasks
    }
}
