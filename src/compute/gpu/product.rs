//! Projections: one kernel prepares the inputs, and another multiplies.

use super::Vector;
use super::buffer::Buffer;
use super::device::Device;
use super::kernel::{Form, Kernel, Operation, THREADS, word};
use super::matrix::Matrix;
use crate::compute::packed::STRIP;
use crate::compute::{Activation, Input, Output};

/// The most tokens that the kernel for few takes at once.
const FEW_TOKENS: usize = 8;
/// The rows and the tokens of a workgroup of the tiled kernel.
const TILE: usize = 64;
/// With fewer, most of a tile would be empty, and reading the weights three times is cheaper.
const FEWEST_TILED_TOKENS: usize = 3 * FEW_TOKENS + 1;

/// Inputs as the products read them.
#[derive(Default)]
pub struct Prepared {
    quads: Buffer,
    parts: Buffer,
}

impl Prepared {
    pub fn project(&mut self, device: &mut Device, input: Input<Buffer, Vector>, matrix: &Matrix, out: Output<Buffer>) {
        let (Input::Plain(rows) | Input::Normed { rows, .. } | Input::Gated(rows, _)) = input;
        let (tokens, adds) = (rows.rows, matches!(out, Output::Add(_)));
        let (Output::Replace(out) | Output::Add(out)) = out;
        let out = out.reshape(device, tokens, matrix.rows);
        let mut prepared_as = None;
        for piece in &matrix.pieces {
            let form = Form::of(piece.layout, device.abilities);
            if prepared_as.replace(form) != Some(form) {
                self.prepare(device, &input, matrix, form);
            }
            let (kernel, grid) = if tokens < FEWEST_TILED_TOKENS {
                let run = tokens.next_power_of_two().min(FEW_TOKENS);
                (Kernel::FewProduct(piece.layout, run), [piece.rows.div_ceil(STRIP), tokens.div_ceil(run), 1])
            } else {
                (Kernel::TiledProduct(piece.layout), [tokens.div_ceil(TILE), piece.rows.div_ceil(TILE), 1])
            };
            let job = [
                tokens,
                matrix.columns,
                matrix.quads(),
                piece.strip_length(),
                piece.rows,
                piece.first_row,
                matrix.rows,
                adds.into(),
            ];
            device.dispatch(kernel, &[&piece.strips, self.quads.memory(), self.parts.memory()], &[out], &job, grid);
            if matches!(kernel, Kernel::TiledProduct(_)) {
                device.pace(tokens * piece.rows * matrix.columns);
            }
        }
    }

    fn prepare(&mut self, device: &mut Device, input: &Input<Buffer, Vector>, matrix: &Matrix, form: Form) {
        let nothing = &device.nothing.clone();
        let (before, rows, gain, epsilon) = match *input {
            Input::Plain(rows) => (Operation::Plain, rows, nothing, 0.0),
            Input::Normed { rows, gain, epsilon } => (Operation::Norm, rows, &gain.memory, epsilon),
            Input::Gated(rows, Activation::Silu) => (Operation::Silu, rows, nothing, 0.0),
            Input::Gated(rows, Activation::Gelu) => (Operation::Gelu, rows, nothing, 0.0),
        };
        let quads = matrix.quads();
        let writes = [
            self.quads.reshape(device, rows.rows, 4 * quads),
            self.parts.reshape(device, rows.rows, 2 * quads / form.part_quads),
        ];
        let (job, grid) = ([matrix.columns, quads, word(epsilon)], [quads.div_ceil(THREADS), rows.rows, 1]);
        device.dispatch(Kernel::Prepare(before, form), &[rows.memory(), gain, &matrix.smoothing], &writes, &job, grid);
    }
}
