//! What is done to rows, before a product or in place.

use super::*;

fn identity(width: usize) -> Rows {
    (0..width).map(|i| (0..width).map(|j| f32::from(i == j)).collect()).collect()
}

fn normed(values: &[f32], gain: &[f32], epsilon: f64) -> Vec<f32> {
    let root = (dot(values, values) / values.len() as f64 + epsilon).sqrt() as f32;
    values.iter().zip(gain).map(|(x, gain)| x * gain / root).collect()
}

#[test]
fn norms_gates_and_residuals_match() {
    let rng = &mut Rng::with_seed(2);
    on_each!(|rig| {
        for width in [37, 128, 520] {
            let identity = rig.matrix(&identity(width), None);
            let (rows, gain, mut out) = (random(rng, 3, width), random(rng, 1, width).concat(), Default::default());

            let input = Input::Normed { rows: &rig.buffer(&rows), gain: &rig.backend.hold_vector(&gain), epsilon: 0.5 };
            rig.backend.project(input, &identity, Output::Replace(&mut out));
            let expected = rows.iter().map(|row| normed(row, &gain, 0.5)).collect();
            assert_close(&rig.read(&out, width), &expected, 1e-6, &rig.name);

            let (mut both, mut out) = (random(rng, 3, 2 * width), rig.buffer(&rows));
            both[0][..4].copy_from_slice(&[-200.0, -80.0, 9.0, -9.0]);
            let input = Input::Gated(&rig.buffer(&both), Activation::Silu);
            rig.backend.project(input, &identity, Output::Add(&mut out));
            let gated = |row: usize, i: usize| {
                rows[row][i] + both[row][i] / (1.0 + (-both[row][i]).exp()) * both[row][width + i]
            };
            let expected = (0..3).map(|row| (0..width).map(|i| gated(row, i)).collect());
            assert_close(&rig.read(&out, width), &expected.collect(), 4e-6, &rig.name);
        }
    });
}

#[test]
fn a_norm_or_a_gate_gives_the_same_bits_in_any_batch() {
    let rng = &mut Rng::with_seed(7);
    for columns in [70, 4160] {
        let weights = random(rng, 5, columns);
        let gain = random(rng, 1, columns).concat();
        let rows = random(rng, 26, columns);
        let gates = random(rng, 26, 2 * columns);
        on_each!(|rig| {
            let gain = rig.backend.hold_vector(&gain);
            for layout in [None, Some(Layout::Q8), Some(Layout::Q4)] {
                let matrix = rig.matrix(&weights, layout);
                let first_rows = [1, 2, 26].map(|tokens| {
                    let rows = rig.buffer(&rows[..tokens]);
                    let gates = rig.buffer(&gates[..tokens]);
                    let mut out = Default::default();
                    let normed = Input::Normed { rows: &rows, gain: &gain, epsilon: 1e-5 };
                    rig.backend.project(normed, &matrix, Output::Replace(&mut out));
                    for activation in [Activation::Silu, Activation::Gelu] {
                        rig.backend.project(Input::Gated(&gates, activation), &matrix, Output::Add(&mut out));
                    }
                    rig.read(&out, weights.len()).swap_remove(0)
                });
                assert_eq!(first_rows[..2], first_rows[1..], "{}, {layout:?}, {columns} columns", rig.name);
            }
        });
    }
}

#[test]
fn gelu_matches_even_far_from_zero() {
    let gates = vec![-1e20, -300.0, -9.0, -2.0, -0.5, 0.0, 0.5, 2.0, 9.0, 300.0, 1e20];
    let gelu = |&x: &f32| 0.5 * x * (1.0 + ((2.0 / std::f32::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    on_each!(|rig| {
        let (identity, mut out) = (rig.matrix(&identity(gates.len()), None), Default::default());
        let both = rig.buffer(&[[gates.clone(), vec![1.0; gates.len()]].concat()]);
        rig.backend.project(Input::Gated(&both, Activation::Gelu), &identity, Output::Replace(&mut out));
        assert_close(&rig.read(&out, gates.len()), &vec![gates.iter().map(gelu).collect()], 1e-6, &rig.name);
    });
}

#[test]
fn steps_change_rows_in_place_and_some_rows_are_kept() {
    let (rng, width, columns) = (&mut Rng::with_seed(3), 300, 10..290);
    let (rows, others) = (random(rng, 5, width), random(rng, 5, width));
    let (bias, gain) = (random(rng, 1, width).concat(), random(rng, 1, 140).concat());
    let expected = [1, 2, 4].map(|row| {
        let mut values = Vec::from_iter((0..width).map(|i| 3.0 * rows[row][i] + bias[i] + others[row][i]));
        values[columns.clone()].chunks_mut(gain.len()).for_each(|run| run.copy_from_slice(&normed(run, &gain, 0.25)));
        values
    });
    on_each!(|rig| {
        let (mut buffer, others) = (rig.buffer(&rows), rig.buffer(&others));
        let [bias, gain] = [&bias, &gain].map(|values| rig.backend.hold_vector(values));
        let norm = Step::Norm { gain: &gain, columns: columns.clone(), epsilon: 0.25 };
        for step in [Step::Scale(3.0), Step::Bias(&bias), Step::Add(&others), norm] {
            rig.backend.apply(&mut buffer, step);
        }
        rig.backend.retain(&mut buffer, &[1, 2, 4]);
        assert_close(&rig.read(&buffer, width), &expected.to_vec(), 2e-6, &rig.name);
    });
}
