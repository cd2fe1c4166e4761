//! Products and embeddings, in the layouts that are not GGUF's.

use super::*;
use crate::compute::packed::GROUP;

/// Every size of run in either back end, and more than a tile of the GPU's.
const BATCHES: [usize; 11] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 19, 67];

#[test]
fn products_and_embeddings_match_in_every_layout_and_size() {
    let rng = &mut Rng::with_seed(1);
    on_each!(|rig| {
        for (rows, columns, group) in [(1, 1, 1), (33, 7, 3), (16, 172, 64), (47, 96, 32), (5, 128, 64), (1190, 64, 64)]
        {
            let weights = random(rng, rows, columns);
            let encodings = [Encoding::F32, Encoding::F16, Encoding::Bf16, Encoding::Int8 { group }];
            let exact = encodings.map(|encoding| rig.pack(stack(&weights, encoding), None));
            assert_eq!(exact[3].layout.is_float(), columns % 32 != 0);
            for packed in exact.into_iter().chain([rig.pack(stack(&weights, Encoding::F32), Some(Layout::Q8))]) {
                let (layout, matrix) = (packed.layout, rig.backend.hold(packed));
                for tokens in BATCHES.into_iter().filter(|tokens| tokens * rows < 30_000) {
                    let tolerance = if layout.is_float() { 1e-6 } else { 0.015 };
                    rig.check_product(&matrix, &weights, &random(rng, tokens, columns), tolerance);
                }
                // Seven standard deviations of the rounding.
                let tolerance = if layout.is_rotated() { 0.06 } else { 0.0 };
                assert_close(&rig.unpack(&matrix, [rows, columns]), &weights, tolerance, (&rig.name, layout));
            }
        }
    });
}

#[test]
fn four_bits_lose_no_more_than_they_must_and_multiply_as_they_read() {
    let rng = &mut Rng::with_seed(4);
    on_each!(|rig| {
        for (rows, columns) in [(1, 1), (33, 7), (47, 172), (64, 256)] {
            let weights = random(rng, rows, columns);
            let matrix = rig.matrix(&weights, Some(Layout::Q4));
            let rounded = rig.unpack(&matrix, [rows, columns]);
            for tokens in BATCHES {
                rig.check_product(&matrix, &rounded, &random(rng, tokens, columns), 0.015);
            }
            // Max (1960) gives 0.0095 for the best sixteen levels on a bell curve of known width.
            let (weights, rounded) = (weights.concat(), rounded.concat());
            let error = 1.0 + (dot(&rounded, &rounded) - 2.0 * dot(&weights, &rounded)) / dot(&weights, &weights);
            assert!(error < 0.0095, "{}, {columns} columns: {error}", rig.name);
        }
    });
}

#[test]
fn a_long_row_gives_the_same_bits_in_any_batch() {
    let rng = &mut Rng::with_seed(5);
    let (weights, inputs) = (random(rng, 5, 2300), random(rng, 26, 2300));
    on_each!(|rig| {
        for layout in [None, Some(Layout::Q8), Some(Layout::Q4)] {
            let matrix = rig.matrix(&weights, layout);
            let rounded = rig.unpack(&matrix, [5, 2300]);
            rig.check_product(&matrix, &rounded, &inputs, 0.003);
            let together = rig.multiply(&matrix, 5, &inputs);
            for tokens in [1, 2, 3, 9] {
                assert_eq!(rig.multiply(&matrix, 5, &inputs[..tokens]), together[..tokens], "{}, {layout:?}", rig.name);
            }
        }
    });
}

#[test]
fn an_excerpt_multiplies_as_the_blocks_that_it_was_given() {
    let rng = &mut Rng::with_seed(6);
    let (weights, input) = (random(rng, 4 * ROW_BLOCK, 70), random(rng, 1, 70));
    on_each!(|rig| {
        let matrix = rig.matrix(&weights, Some(Layout::Q8));
        let mut excerpt = rig.backend.first_blocks(&matrix, 2);
        rig.backend.copy_block(&matrix, 3, &mut excerpt, 1);
        let whole = rig.multiply(&matrix, ROW_BLOCK, &input);
        assert_eq!(rig.multiply(&excerpt, ROW_BLOCK, &input), [&whole[0][..], &whole[3]], "{}", rig.name);
    });
}

/// Weights and inputs that point the same way, or opposite ways, with all their size in some of the places.
#[test]
fn integer_sums_neither_saturate_nor_wrap_at_the_extremes() {
    let places: [fn(usize) -> bool; 6] =
        [|_| true, |i| i == 0, |i| i < 2, |i| i < 32 && i & 2 == 0, |i| i & 2 != 0, |i| i & 1 == 0];
    let signs: [fn(usize) -> f32; 3] = [|_| 1.0, |_| -1.0, |i| if i & 1 == 0 { 1.0 } else { -1.0 }];
    let pattern = |place: fn(usize) -> bool, sign: fn(usize) -> f32| {
        (0..GROUP).map(|i| if place(i) { sign(i) * 127.0 / 64.0 } else { 0.0 }).collect()
    };
    let extremes: Rows = places.into_iter().flat_map(|place| signs.map(|sign| pattern(place, sign))).collect();
    on_each!(|rig| {
        let packed = rig.pack(stack(&extremes, Encoding::Int8 { group: 32 }), None);
        let matrix = rig.backend.hold(packed);
        rig.check_product(&matrix, &extremes, &extremes, 0.015);

        // These become the extremes once they are rotated.
        let flips = rig.pack(stack(&extremes, Encoding::F32), Some(Layout::Q8)).smoothing()[0].concat();
        let hadamard =
            |i: usize| Vec::from_iter((0..GROUP).map(|j| flips[i] * (-1.0_f32).powi((i & j).count_ones() as i32)));
        let unrotated: Rows =
            extremes.iter().map(|row| (0..GROUP).map(|i| dot(&hadamard(i), row) as f32).collect()).collect();
        for layout in [Layout::Q8, Layout::Q4] {
            let matrix = rig.matrix(&unrotated, Some(layout));
            let rounded = rig.unpack(&matrix, [unrotated.len(), GROUP]);
            rig.check_product(&matrix, &rounded, &unrotated, 0.02);
        }
    });
}
