//! Attention within one span of the cache, and the merging of spans.

use std::f32::consts::LOG2_E;

use super::Attention;
use super::cache::{Encoder, Entry, SPAN};
use crate::compute::Heads;
use crate::compute::cpu::buffer::Buffer;
use crate::compute::cpu::matmul::float::multiply;
use crate::compute::cpu::scatter::Scatter;
use crate::compute::cpu::simd::{Simd, with_count};
use crate::compute::packed::{LANES, Lanes, STRIP};

/// A few of the queries that share one key/value head, to meet one page. They are numbered row by row.
pub struct Queries {
    pub page: usize,
    pub head: usize,
    pub first: usize,
    pub count: usize,
}

/// For each row, `[page that it meets][query head]` of: the greatest score, the sum of the weights relative to it, padding up to a
/// vector, and the weighted sum of the values.
pub struct Partials<'a> {
    values: Scatter<'a, f32>,
    first_row: usize,
    stride: usize,
    heads: Heads,
}

impl<'a> Partials<'a> {
    fn length(heads: Heads) -> usize {
        LANES + heads.size.next_multiple_of(STRIP)
    }

    pub fn width(heads: Heads, spans: usize) -> usize {
        spans * heads.query * Self::length(heads)
    }

    pub fn new(buffer: &'a mut Buffer, first_row: usize, heads: Heads) -> Self {
        Self { stride: buffer.stride(), values: Scatter::new(buffer.values_mut()), first_row, heads }
    }
}

const MOST_QUERIES: usize = 8;

#[repr(align(64))]
struct Scratch {
    scores: [[Lanes<f32>; SPAN / LANES]; MOST_QUERIES],
    weights: [[i32; SPAN]; MOST_QUERIES],
    queries: Vec<i32>,
    encoder: Encoder,
}

pub fn attend<S: Simd, E: Entry>(s: S, attention: &Attention, tasks: &[Queries], partials: &Partials) {
    let encoder = Encoder::new(partials.heads.size);
    let queries = vec![0; MOST_QUERIES * encoder.words()];
    let mut scratch = Scratch { scores: [[[0.0; _]; _]; _], weights: [[0; _]; _], queries, encoder };
    for task in tasks {
        with_count!(task.count, S::ROWS, |T| s.run(
            #[inline(always)]
            || attend_tile::<S, E, T>(s, attention, task, partials, &mut scratch)
        ));
    }
}

#[inline(always)]
fn attend_tile<S: Simd, E: Entry, const T: usize>(
    s: S,
    attention: &Attention,
    task: &Queries,
    partials: &Partials,
    scratch: &mut Scratch,
) {
    let Scratch { scores, weights, queries, encoder } = scratch;
    let heads = partials.heads;
    let sharing = heads.query / heads.key_value;
    let rows: [usize; T] = std::array::from_fn(|query| (task.first + query) / sharing);
    let query_head = |query: usize| task.head * sharing + (task.first + query) % sharing;
    let at = |query: usize| &attention.positions[rows[query]];
    let passed = |query: usize| attention.params.start(at(query).position).saturating_sub(task.page * SPAN);
    let visible = |query: usize| (at(query).position + 1 - task.page * SPAN).min(SPAN);
    let span = attention.caches[at(0).cache].span::<E>(task.page, task.head);
    let strips = visible(T - 1).div_ceil(STRIP);

    // Scores, in units of the queries' scales.
    let mut scales = [0.0; T];
    for (query, (words, scale)) in queries.chunks_mut(encoder.words()).zip(&mut scales).enumerate() {
        let vector = &attention.qkv.row(rows[query])[query_head(query) * heads.size..];
        *scale = encoder.encode::<S, E>(s, vector, words) * LOG2_E * attention.params.scale;
    }
    for (strip, keys) in span.keys.chunks(heads.size / E::COUNT).take(strips).enumerate() {
        for (scores, products) in scores.iter_mut().zip(multiply::<S, E, T>(s, keys, queries, encoder.words())) {
            for (panel, product) in products.into_iter().enumerate() {
                scores[2 * strip + panel] = s.lanes(s.mul(product, s.load(&span.key_scales[strip][panel])));
            }
        }
    }

    // Weights. Those of masked positions are exactly zero, so it does not matter how many a batch brings along.
    let mut results: [&mut [Lanes<f32>]; T] = std::array::from_fn(|query| {
        let length = Partials::length(heads);
        let page = task.page - attention.pages(at(query)).start;
        let start =
            (rows[query] - partials.first_row) * partials.stride + (page * heads.query + query_head(query)) * length;
        // SAFETY: each query meets each page in one task only.
        unsafe { partials.values.part(start, length) }.as_chunks_mut().0
    });
    for query in 0..T {
        let scores = &mut scores[query][..2 * strips];
        scores.as_flattened_mut()[..passed(query)].fill(f32::NEG_INFINITY);
        scores.as_flattened_mut()[visible(query)..].fill(f32::NEG_INFINITY);
        let (greatest, sum, bound) = exponentiate::<S, E>(s, scores, scales[query], span.value_scales);
        results[query][0][0] = greatest;
        results[query][0][1] = sum;
        scales[query] = E::scale(bound);
        E::encode(s, scores, scales[query], &mut weights[query]);
    }

    let columns = visible(T - 1).div_ceil(E::COUNT);
    for (strip, values) in span.values.chunks(SPAN / E::COUNT).enumerate() {
        let sums = multiply::<S, E, T>(s, &values[..columns], weights.as_flattened(), SPAN);
        for ((result, sums), scale) in results.iter_mut().zip(sums).zip(scales) {
            for (panel, sum) in sums.into_iter().enumerate() {
                result[1 + 2 * strip + panel] = s.lanes(s.mul(sum, s.splat(scale)));
            }
        }
    }
}

/// Turns scores into weights times the values' scales. Returns the greatest score as a power of two, the sum of the
/// weights, and the sum of what was written.
#[inline(always)]
fn exponentiate<S: Simd, E: Entry>(
    s: S,
    scores: &mut [Lanes<f32>],
    scale: f32,
    value_scales: &[Lanes<f32>],
) -> (f32, f32, f32) {
    let mut greatest = s.splat(f32::NEG_INFINITY);
    for scores in &*scores {
        greatest = s.max(greatest, s.load(scores));
    }
    let greatest = s.greatest(greatest) * scale;
    let mut sum = s.splat(0.0);
    let mut bound = s.splat(0.0);
    for (scores, value_scales) in scores.iter_mut().zip(value_scales) {
        let exponents = s.fma(s.load(scores), s.splat(scale), s.splat(-greatest));
        let weights = if E::COUNT > 1 { s.exp2::<true>(exponents) } else { s.exp2::<false>(exponents) };
        let scaled = s.mul(weights, s.load(value_scales));
        sum = s.add(sum, weights);
        bound = s.add(bound, scaled);
        *scores = s.lanes(scaled);
    }
    (greatest, s.sum(sum), s.sum(bound))
}

/// Merges one row's partial results for the `spans` pages that it meets.
#[inline(always)]
pub fn merge(heads: Heads, spans: usize, partials: &[f32], out: &mut [f32]) {
    let length = Partials::length(heads);
    for (head, out) in out.chunks_exact_mut(heads.size).take(heads.query).enumerate() {
        let pages = (0..spans).map(|page| &partials[(page * heads.query + head) * length..][..length]);
        let greatest = pages.clone().fold(f32::NEG_INFINITY, |greatest, page| greatest.max(page[0]));
        let mut sum = 0.0;
        out.fill(0.0);
        for page in pages {
            let weight = (page[0] - greatest).exp2();
            sum += weight * page[1];
            for (out, value) in out.iter_mut().zip(&page[LANES..]) {
                *out += weight * value;
            }
        }
        let inverse = 1.0 / sum;
        for out in out {
            *out *= inverse;
        }
    }
}
