//! The layouts that hold GGUF's types.

use super::*;
use crate::format::Blocks::{self, *};

const ALL: [Blocks; 12] = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS];

/// Random blocks of one size. In the first two rows, nearly all codes are the lowest or the highest.
fn random_blocks(rng: &mut Rng, blocks: Blocks, [rows, columns]: [usize; 2]) -> Tensor {
    let (form, mut bytes) = (blocks.form(), Vec::new());
    let is_sane = |block: &[u8]| {
        let factors = blocks.unpack(block, &mut [0; 256]);
        factors
            .iter()
            .take(1 + usize::from(form.has_offsets))
            .all(|factor| (0.1..1.0).contains(&factor.common.to_f32().abs()))
    };
    for row in 0..rows {
        for _ in 0..columns / form.weights {
            let mut block = vec![[0, 255][row % 2]; form.bytes];
            if row >= 2 {
                rng.fill(&mut block);
            }
            // Every type has its floats in its first or its last four bytes.
            while !is_sane(&block) {
                rng.fill(&mut block[..4]);
                rng.fill(&mut block[form.bytes - 4..]);
            }
            bytes.extend(block);
        }
    }
    tensor(&bytes, Encoding::Blocks(blocks), [rows, columns])
}

fn decoded(stack: &Stack) -> Rows {
    let mut rows = vec![vec![0.0; stack.columns()]; stack.rows()];
    rows.iter_mut().enumerate().for_each(|(row, out)| stack.read_row(row, out));
    rows
}

#[test]
fn every_type_is_repacked_without_loss_and_multiplies_without_overflow() {
    let rng = &mut Rng::with_seed(1);
    on_each!(|rig| {
        for blocks in ALL {
            let columns = blocks.form().weights * if blocks.form().weights == 32 { 5 } else { 2 };
            let stack = Stack::new([random_blocks(rng, blocks, [35, columns])]);
            let (weights, packed) = (decoded(&stack), rig.pack(stack, None));
            let matrix = rig.backend.hold(packed);
            let largest = weights.concat().into_iter().fold(0.0, |most, weight| weight.abs().max(most));
            assert_close(&rig.unpack(&matrix, [35, columns]), &weights, 2e-7 * largest, (&rig.name, blocks));
            for tokens in [1, 2, 3, 26] {
                rig.check_product(&matrix, &weights, &random(rng, tokens, columns), 0.003);
            }
            let inputs = random(rng, 26, columns);
            let [alone, together] = [&inputs[..1], &inputs].map(|inputs| rig.multiply(&matrix, 35, inputs).remove(0));
            assert_eq!(alone, together, "{}, {blocks:?}", rig.name);
            rig.check_product(&matrix, &weights, &vec![vec![1.0; columns], vec![-1.0; columns]], 0.01);
        }
    });
}

#[test]
fn a_layout_takes_about_the_bytes_of_its_type() {
    let rig = &mut Cpu::rigs()[0];
    for blocks in ALL.into_iter().filter(|&blocks| blocks != Q2_K) {
        let tensor = random_blocks(&mut Rng::with_seed(2), blocks, [32, 256]);
        let (stored, packed) = (tensor.bytes().len(), rig.pack(Stack::new([tensor]), None));
        assert!(packed.bytes.len() * 100 <= stored * 104, "{blocks:?}");
    }
}

#[test]
fn a_stack_may_mix_types() {
    let rng = &mut Rng::with_seed(3);
    on_each!(|rig| {
        for (rows, pieces) in [([32, 32, 7], 2), ([16, 8, 8], 1)] {
            let types = [(Q4_K, rows[0]), (Q4_K, rows[1]), (Q6_K, rows[2])];
            let stack = Stack::new(types.map(|(blocks, rows)| random_blocks(rng, blocks, [rows, 256])));
            let (weights, packed) = (decoded(&stack), rig.pack(stack, None));
            assert_eq!(packed.pieces().count(), pieces);
            let matrix = rig.backend.hold(packed);
            rig.check_product(&matrix, &weights, &random(rng, 3, 256), 0.003);
        }
    });
}
