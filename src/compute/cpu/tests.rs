//! Every kernel that this machine can run, against plain arithmetic in f64.

mod blocks;

use std::io::Write;

use fastrand::Rng;
use half::{bf16, f16};

use super::*;
use crate::compute::packed::{GROUP, Layout};
use crate::compute::{Activation, Pairing};
use crate::format::{Encoding, MappedFile, Tensor};

type Rows = Vec<Vec<f32>>;

fn each_cpu() -> impl Iterator<Item = Cpu> {
    Isa::available().into_iter().map(|isa| Cpu::new(isa, Some(3)))
}

fn random(rng: &mut Rng, rows: usize, width: usize) -> Rows {
    (0..rows).map(|_| (0..width).map(|_| f32::from(rng.i8(-127..=127)) / 64.0).collect()).collect()
}

/// The padding is poisoned, since nothing may depend on it.
fn buffer(rows: &Rows) -> Buffer {
    let mut buffer = Buffer::default();
    buffer.reshape(rows.len(), rows[0].len());
    buffer.values_mut().fill(f32::NAN);
    buffer.rows_mut().zip(rows).for_each(|(out, row)| out[..row.len()].copy_from_slice(row));
    buffer
}

fn rows_of(buffer: &Buffer) -> Rows {
    (0..buffer.rows).map(|row| buffer.row(row)[..buffer.width].to_vec()).collect()
}

/// Int8 holds the values exactly if they are multiples of 1/64, in groups that take turns at two scales.
fn stack(rows: &Rows, encoding: Encoding) -> Stack {
    let values = rows.iter().flatten().copied();
    let bytes: Vec<u8> = match encoding {
        Encoding::F32 => values.flat_map(f32::to_le_bytes).collect(),
        Encoding::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Encoding::Bf16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        Encoding::Blocks(_) => unreachable!("blocks are made of random bytes"),
        Encoding::Int8 { group } => {
            let scale = |index: usize| if index.is_multiple_of(2) { 1.0_f32 / 64.0 } else { -1.0 / 64.0 };
            let scales = (0..rows.len() * rows[0].len() / group).map(scale).flat_map(f32::to_le_bytes);
            values
                .enumerate()
                .map(|(i, value)| ((value / scale(i / group)) as i8).cast_unsigned())
                .chain(scales)
                .collect()
        }
    };
    Stack::new([tensor(&bytes, encoding, [rows.len(), rows[0].len()])])
}

fn tensor(bytes: &[u8], encoding: Encoding, shape: [usize; 2]) -> Tensor {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Tensor::at(&MappedFile::open(file.path()).unwrap(), 0, encoding, shape).unwrap()
}

fn quantized(cpu: &mut Cpu, weights: &Rows, layout: Layout) -> Packed {
    let pending = Pending::new(stack(weights, Encoding::F32), Some(layout));
    OnDemand { cpu, arena: Arena::default(), on_packed: &mut |_| {} }.pack(pending)
}

fn unpacked(cpu: &mut Cpu, packed: &Packed) -> Rows {
    let mut table = Buffer::default();
    cpu.embed(packed, &Vec::from_iter(0..packed.rows as u32), &mut table);
    rows_of(&table)
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Each output may be off by `tolerance` times the lengths of the two vectors behind it.
fn check_product(cpu: &mut Cpu, packed: &Packed, weights: &Rows, inputs: &Rows, tolerance: f64) {
    let mut out = Buffer::default();
    cpu.project(Input::Plain(&buffer(inputs)), packed, Output::Replace(&mut out));
    assert_eq!((out.rows, out.width), (inputs.len(), weights.len()));
    for (token, (input, found)) in inputs.iter().zip(rows_of(&out)).enumerate() {
        for (row, (weights, found)) in weights.iter().zip(found).enumerate() {
            let (expected, allowed) =
                (dot(weights, input), tolerance * (dot(weights, weights) * dot(input, input)).sqrt());
            let place = (cpu.isa, packed.layout, input.len(), token, row);
            assert!((f64::from(found) - expected).abs() <= allowed, "{place:?}: {found} for {expected}");
        }
    }
}

fn assert_close(found: &Rows, expected: &Rows, tolerance: f32, context: impl std::fmt::Debug) {
    assert_eq!(found.concat().len(), expected.concat().len());
    for (index, (found, expected)) in found.concat().into_iter().zip(expected.concat()).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{context:?}, number {index}: {found} for {expected}");
    }
}

#[test]
fn products_and_embeddings_match_in_every_layout_and_size() {
    let rng = &mut Rng::with_seed(1);
    for mut cpu in each_cpu() {
        for (rows, columns, group) in [(1, 1, 1), (33, 7, 3), (16, 172, 64), (47, 96, 32), (5, 128, 64), (1190, 64, 64)]
        {
            let weights = random(rng, rows, columns);
            let encodings = [Encoding::F32, Encoding::F16, Encoding::Bf16, Encoding::Int8 { group }];
            let exact = encodings.map(|encoding| cpu.repack(&mut Arena::default(), &stack(&weights, encoding)));
            assert_eq!(exact[3].layout.is_float(), columns % 32 != 0);
            for packed in exact.into_iter().chain([quantized(&mut cpu, &weights, Layout::Q8)]) {
                for tokens in (1..=9).chain([19]) {
                    let tolerance = if packed.layout.is_float() { 1e-6 } else { 0.015 };
                    check_product(&mut cpu, &packed, &weights, &random(rng, tokens, columns), tolerance);
                }
                // Seven standard deviations of the rounding.
                let tolerance = if packed.layout.is_rotated() { 0.06 } else { 0.0 };
                assert_close(&unpacked(&mut cpu, &packed), &weights, tolerance, (cpu.isa, packed.layout));
            }
        }
    }
}

#[test]
fn four_bits_lose_no_more_than_they_must_and_multiply_as_they_read() {
    let rng = &mut Rng::with_seed(4);
    for mut cpu in each_cpu() {
        for (rows, columns) in [(1, 1), (33, 7), (47, 172), (64, 256)] {
            let weights = random(rng, rows, columns);
            let packed = quantized(&mut cpu, &weights, Layout::Q4);
            let rounded = unpacked(&mut cpu, &packed);
            for tokens in (1..=9).chain([19]) {
                check_product(&mut cpu, &packed, &rounded, &random(rng, tokens, columns), 0.015);
            }
            // Max (1960) gives 0.0095 for the best sixteen levels on a bell curve of known width.
            let (weights, rounded) = (weights.concat(), rounded.concat());
            let error = 1.0 + (dot(&rounded, &rounded) - 2.0 * dot(&weights, &rounded)) / dot(&weights, &weights);
            assert!(error < 0.0095, "{:?}, {columns} columns: {error}", cpu.isa);
        }
    }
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
    for mut cpu in each_cpu() {
        let packed = cpu.repack(&mut Arena::default(), &stack(&extremes, Encoding::Int8 { group: 32 }));
        check_product(&mut cpu, &packed, &extremes, &extremes, 0.015);

        // These become the extremes once they are rotated.
        let flips = quantized(&mut cpu, &extremes, Layout::Q8).smoothing()[0].concat();
        let hadamard =
            |i: usize| Vec::from_iter((0..GROUP).map(|j| flips[i] * (-1.0_f32).powi((i & j).count_ones() as i32)));
        let unrotated: Rows =
            extremes.iter().map(|row| (0..GROUP).map(|i| dot(&hadamard(i), row) as f32).collect()).collect();
        for layout in [Layout::Q8, Layout::Q4] {
            let packed = quantized(&mut cpu, &unrotated, layout);
            let rounded = unpacked(&mut cpu, &packed);
            check_product(&mut cpu, &packed, &rounded, &unrotated, 0.02);
        }
    }
}

#[test]
fn norms_gates_and_residuals_match() {
    let rng = &mut Rng::with_seed(2);
    for (mut cpu, width) in each_cpu().zip(std::iter::repeat(37)).chain(each_cpu().zip(std::iter::repeat(128))) {
        let identity = (0..width).map(|i| (0..width).map(|j| f32::from(i == j)).collect()).collect();
        let identity = cpu.repack(&mut Arena::default(), &stack(&identity, Encoding::F32));
        let (rows, gain, mut out) = (random(rng, 3, width), random(rng, 1, width).concat(), Buffer::default());

        cpu.project(
            Input::Normed { rows: &buffer(&rows), gain: &gain, epsilon: 0.5 },
            &identity,
            Output::Replace(&mut out),
        );
        let root = |row: &[f32]| (dot(row, row) / width as f64 + 0.5).sqrt() as f32;
        let normed = rows.iter().map(|row| row.iter().zip(&gain).map(|(x, gain)| x * gain / root(row)).collect());
        assert_close(&rows_of(&out), &normed.collect(), 1e-6, cpu.isa);

        let (mut both, mut out) = (random(rng, 3, 2 * width), buffer(&rows));
        both[0][..4].copy_from_slice(&[-200.0, -80.0, 9.0, -9.0]);
        cpu.project(Input::Gated(&buffer(&both), Activation::Silu), &identity, Output::Add(&mut out));
        let gated =
            |row: usize, i: usize| rows[row][i] + both[row][i] / (1.0 + (-both[row][i]).exp()) * both[row][width + i];
        let expected = (0..3).map(|row| (0..width).map(|i| gated(row, i)).collect());
        assert_close(&rows_of(&out), &expected.collect(), 4e-6, cpu.isa);
    }
}

#[test]
fn gelu_matches_even_far_from_zero() {
    let gates = vec![-1e20, -300.0, -9.0, -2.0, -0.5, 0.0, 0.5, 2.0, 9.0, 300.0, 1e20];
    let gelu = |&x: &f32| 0.5 * x * (1.0 + ((2.0 / std::f32::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    let both = buffer(&vec![[gates.clone(), vec![1.0; gates.len()]].concat()]);
    for mut cpu in each_cpu() {
        let mut out = Buffer::default();
        dispatch!(cpu.isa, |s| Input::Gated(&both, Activation::Gelu).evaluate(s, &mut cpu.pool, &mut out));
        assert_close(&rows_of(&out), &vec![gates.iter().map(gelu).collect()], 1e-6, cpu.isa);
    }
}

#[test]
fn a_quarter_turn_swaps_each_pair_of_queries_and_keys() {
    let heads = Heads { query: 1, key_value: 1, size: 4 };
    let values = [9.0, 10.0, 11.0, 12.0];
    for mut cpu in each_cpu() {
        for (pairing, turned) in [
            (Pairing::Adjacent, [-2.0, 1.0, 3.0, 4.0, -6.0, 5.0, 7.0, 8.0]),
            (Pairing::Halves, [-3.0, 2.0, 1.0, 4.0, -7.0, 6.0, 5.0, 8.0]),
        ] {
            let mut qkv = buffer(&vec![(1..=12).map(|i| i as f32).collect()]);
            let (turns, mut caches) = (&buffer(&vec![vec![0.0, 1.0, 1.0, 0.0]]), [cpu.cache(1, heads)]);
            cpu.store(&mut qkv, Some(Rotation { pairing, turns }), &[Place { cache: 0, position: 0 }], &mut caches, 0);
            assert_eq!(rows_of(&qkv), [[&turned[..], &values].concat()]);
        }
    }
}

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

#[test]
fn attention_matches_across_pages_for_any_heads_and_window() {
    let rng = &mut Rng::with_seed(3);
    for (query, key_value, size, length, window) in [
        (1, 1, 2, 600, None),
        (6, 2, 10, 262, None),
        (2, 2, 80, 40, None),
        (7, 1, 64, 33, None),
        (2, 1, 4, 560, Some(300)),
        (3, 1, 4, 262, Some(1)),
    ] {
        let reach = Reach { layer: 1, window, scale: (size as f32).sqrt().recip() };
        let heads = Heads { query, key_value, size };
        let rows = random(rng, length, heads.projected_width());
        let places: Vec<_> = (0..length).map(|position| Place { cache: 1, position }).collect();
        for (precision, tolerance) in [(Precision::F32, 2e-6), (Precision::I16, 3e-3)] {
            for mut cpu in each_cpu() {
                cpu.precision = precision;
                let (mut caches, mut out) = ([cpu.cache(2, heads), cpu.cache(2, heads)], Buffer::default());
                cpu.store(&mut buffer(&rows), None, &places, &mut caches, 1);
                for asked in (1..=8).map(|count| length - count..length).chain([0..3, length - 11..length - 1]) {
                    cpu.attend(
                        &buffer(&rows[asked.clone()].to_vec()),
                        &places[asked.clone()],
                        &caches,
                        reach,
                        &mut out,
                    );
                    let expected = asked.map(|position| plain_attention(&rows, heads, window, position)).collect();
                    assert_close(&rows_of(&out), &expected, tolerance, (cpu.isa, precision, heads));
                }
            }
        }
    }
}
