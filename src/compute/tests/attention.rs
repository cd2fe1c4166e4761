//! Rotation, the cache and attention.

use super::*;

fn plain_attention(qkv: &Rows, heads: Heads, window: Option<usize>, position: usize) -> Vec<f32> {
    let vector = |row: usize, head: usize| &qkv[row][head * heads.size..][..heads.size];
    let attend = |head: usize| {
        let key = heads.query + head / (heads.query / heads.key_value);
        let weight = |row| (dot(vector(position, head), vector(row, key)) / (heads.size as f64).sqrt()).exp();
        let seen = |row| window.is_none_or(|window| row + window > position);
        let weights: Vec<f64> = (0..=position).map(|row| if seen(row) { weight(row) } else { 0.0 }).collect();
        let sum = |i: usize| {
            weights.iter().enumerate().map(|(row, w)| w * f64::from(vector(row, key + heads.key_value)[i])).sum::<f64>()
        };
        (0..heads.size).map(|i| (sum(i) / weights.iter().sum::<f64>()) as f32).collect::<Vec<_>>()
    };
    (0..heads.query).flat_map(attend).collect()
}

/// Rotates the pairs of channels in the queries and keys of a row.
fn plain_rotation(row: &[f32], cos_sin: &[f32], heads: Heads, pairing: Pairing) -> Vec<f32> {
    let (mut row, (cosines, sines)) = (row.to_vec(), cos_sin.split_at(cos_sin.len() / 2));
    for head in row[..heads.key_columns().end].chunks_mut(heads.size) {
        for (i, (cosine, sine)) in cosines.iter().zip(sines).enumerate() {
            let (a, b) = if pairing == Pairing::Halves { (i, i + sines.len()) } else { (2 * i, 2 * i + 1) };
            (head[a], head[b]) = (head[a] * cosine - head[b] * sine, head[a] * sine + head[b] * cosine);
        }
    }
    row
}

pub fn positions(cache: usize, positions: std::ops::Range<usize>) -> Vec<CachePosition> {
    positions.map(|position| CachePosition { cache, position }).collect()
}

fn params(heads: Heads, window: Option<usize>) -> AttentionParams {
    AttentionParams { window, scale: (heads.size as f32).sqrt().recip() }
}

impl<B: Subject> Rig<B> {
    pub fn store(&mut self, rows: &[Vec<f32>], positions: &[CachePosition], caches: &mut [B::KvCache]) {
        let mut qkv = self.buffer(rows);
        self.backend.store(&mut qkv, None, positions, &mut Vec::from_iter(caches));
    }

    pub fn attend(
        &mut self,
        rows: &[Vec<f32>],
        positions: &[CachePosition],
        caches: &[B::KvCache],
        (heads, window): (Heads, Option<usize>),
    ) -> Rows {
        let (qkv, mut out) = (self.buffer(rows), B::Buffer::default());
        self.backend.attend(&qkv, positions, &Vec::from_iter(caches), params(heads, window), &mut out);
        self.read(&out, heads.output_width())
    }
}

#[test]
fn queries_and_keys_turn_in_pairs_in_all_or_part_of_a_head() {
    let (rng, heads, positions) =
        (&mut Rng::with_seed(1), Heads { query: 4, key_value: 2, size: 10 }, positions(0, 0..5));
    on_each!(|rig| {
        for (pairing, turning) in
            [(Pairing::Adjacent, 10), (Pairing::Halves, 10), (Pairing::Adjacent, 6), (Pairing::Halves, 6)]
        {
            let (rows, cos_sin) = (random(rng, 5, heads.projected_width()), random(rng, 5, turning));
            let turned = Vec::from_iter(
                rows.iter().zip(&cos_sin).map(|(row, cos_sin)| plain_rotation(row, cos_sin, heads, pairing)),
            );
            rig.backend.set_precise(true);
            let (mut qkv, mut caches, mut out) = (rig.buffer(&rows), [rig.backend.kv_cache(heads)], Default::default());
            let rotation = Rotation { pairing, cos_sin: &rig.buffer(&cos_sin) };
            rig.backend.store(&mut qkv, Some(rotation), &positions, &mut caches.each_mut());
            rig.backend.attend(&qkv, &positions, &caches.each_ref(), params(heads, None), &mut out);
            let expected = (0..5).map(|position| plain_attention(&turned, heads, None, position)).collect();
            assert_close(&rig.read(&out, heads.output_width()), &expected, 1e-5, (&rig.name, pairing, turning));
        }
    });
}

#[test]
fn attention_matches_across_pages_for_any_heads_and_window() {
    let rng = &mut Rng::with_seed(3);
    on_each!(|rig| {
        for (query, key_value, size, length, window) in [
            (1, 1, 2, 600, None),
            (6, 2, 10, 262, None),
            (2, 2, 80, 40, None),
            (7, 1, 64, 33, None),
            (2, 1, 300, 12, None),
            (2, 1, 4, 560, Some(300)),
            (3, 1, 4, 262, Some(1)),
        ] {
            let heads = Heads { query, key_value, size };
            let (rows, positions) = (random(rng, length, heads.projected_width()), positions(1, 0..length));
            for (is_precise, tolerance) in [(true, 2e-6), (false, 3e-3)] {
                rig.backend.set_precise(is_precise);
                let mut caches = [rig.backend.kv_cache(heads), rig.backend.kv_cache(heads)];
                rig.store(&rows, &positions, &mut caches);
                for asked in (1..=8).map(|count| length - count..length).chain([0..3, length - 11..length - 1]) {
                    let found = rig.attend(&rows[asked.clone()], &positions[asked.clone()], &caches, (heads, window));
                    let expected = asked.map(|position| plain_attention(&rows, heads, window, position)).collect();
                    assert_close(&found, &expected, tolerance, (&rig.name, is_precise, heads));
                }
            }
        }
    });
}

#[test]
fn a_row_attends_alike_in_any_batch_and_from_a_cache_that_grew_or_was_restored() {
    let (heads, length) = (Heads { query: 6, key_value: 2, size: 10 }, 5 * CACHE_BLOCK);
    let (rows, first) = (random(&mut Rng::with_seed(4), length, heads.projected_width()), positions(0, 0..length));
    on_each!(|rig| {
        let mut caches = [0; 3].map(|_| rig.backend.kv_cache(heads));
        rig.store(&rows, &first, &mut caches);
        let together = rig.attend(&rows, &first, &caches, (heads, Some(200)));

        // What a sequence held before it was cut back must not show.
        rig.store(&vec![vec![f32::NAN; heads.projected_width()]; 100], &positions(1, 0..100), &mut caches);
        for (rows, positions) in rows.chunks(90).zip(positions(1, 0..length).chunks(90)) {
            rig.store(rows, positions, &mut caches);
        }
        for block in 0..length / CACHE_BLOCK {
            let mut bytes = Vec::new();
            rig.backend.save(&[&caches[0]], block, &mut bytes);
            rig.backend.restore(&mut [&mut caches[2]], block, &bytes);
        }
        let mixed = [(0, 0), (1, 127), (1, 128), (2, 255), (2, 319), (0, 318)]
            .map(|(cache, position)| CachePosition { cache, position });
        let found = rig.attend(&mixed.map(|at| rows[at.position].clone()), &mixed, &caches, (heads, Some(200)));
        assert_eq!(found, mixed.map(|at| together[at.position].clone()), "{}", rig.name);
    });
}
