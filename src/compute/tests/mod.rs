//! Every kernel that this machine can run, against plain arithmetic in f64.
//!
//! Each test runs on every instruction set, and with `LLAMATTY_TEST_DEVICE=gpu` on the GPU as well.

/// Runs the body once for each back end.
macro_rules! on_each {
    (|$rig:ident| $body:block) => {
        for $rig in &mut crate::compute::cpu::Cpu::rigs() $body
        #[cfg(feature = "gpu")]
        for $rig in &mut crate::compute::gpu::Gpu::rigs() $body
    };
}

pub mod attention;
mod blocks;
mod products;
mod rows;

use std::io::Write;

use fastrand::Rng;
use half::{bf16, f16};

use super::cpu::{Cpu, OnDemand, Pending};
use super::packed::{Layout, Packed};
use super::*;
use crate::format::{Encoding, MappedFile, Stack, Tensor};

pub type Rows = Vec<Vec<f32>>;

/// What the tests need of a back end, beyond its operations.
pub trait Subject: Excerpt + Sized {
    /// One for each set of kernels.
    fn rigs() -> Vec<Rig<Self>>;

    fn hold(&mut self, packed: Packed) -> Self::Matrix;

    fn hold_vector(&mut self, values: &[f32]) -> Self::Vector;

    /// Whether the caches made from now on are in f32.
    fn set_precise(&mut self, is_precise: bool);

    /// Fills what nothing may depend on with NaN.
    fn poison(&mut self, _: &mut Self::Buffer) {}
}

pub struct Rig<B> {
    pub backend: B,
    pub packer: Cpu,
    pub name: String,
}

impl<B: Subject> Rig<B> {
    /// Rounded to a layout, or else as stored.
    pub fn pack(&mut self, stack: Stack, layout: Option<Layout>) -> Packed {
        OnDemand::new(&mut self.packer, Arena::default(), &mut |_| {}).pack(Pending::new(stack, layout)).unwrap()
    }

    pub fn matrix(&mut self, weights: &Rows, layout: Option<Layout>) -> B::Matrix {
        let packed = self.pack(stack(weights, Encoding::F32), layout);
        self.backend.hold(packed)
    }

    pub fn buffer(&mut self, rows: &[Vec<f32>]) -> B::Buffer {
        let mut buffer = B::Buffer::default();
        self.backend.write(&rows.concat(), rows.len(), &mut buffer);
        self.backend.poison(&mut buffer);
        buffer
    }

    pub fn read(&mut self, buffer: &B::Buffer, width: usize) -> Rows {
        let mut values = Vec::new();
        self.backend.read(buffer, &mut values);
        assert_eq!(self.backend.finish(), Ok(()), "{}", self.name);
        values.chunks(width).map(<[f32]>::to_vec).collect()
    }

    pub fn unpack(&mut self, matrix: &B::Matrix, [rows, columns]: [usize; 2]) -> Rows {
        let mut table = B::Buffer::default();
        self.backend.embed(matrix, &Vec::from_iter(0..rows as u32), &mut table);
        self.read(&table, columns)
    }

    pub fn multiply(&mut self, matrix: &B::Matrix, rows: usize, inputs: &[Vec<f32>]) -> Rows {
        let (inputs, mut out) = (self.buffer(inputs), B::Buffer::default());
        self.backend.project(Input::Plain(&inputs), matrix, Output::Replace(&mut out));
        self.read(&out, rows)
    }

    /// Each output may be off by `tolerance` times the lengths of the two vectors behind it.
    fn check_product(&mut self, matrix: &B::Matrix, weights: &Rows, inputs: &Rows, tolerance: f64) {
        let found = self.multiply(matrix, weights.len(), inputs);
        assert_eq!(found.concat().len(), inputs.len() * weights.len());
        for (token, (input, found)) in inputs.iter().zip(found).enumerate() {
            for (row, (weights, found)) in weights.iter().zip(found).enumerate() {
                let expected = dot(weights, input);
                let allowed = tolerance * (dot(weights, weights) * dot(input, input)).sqrt();
                let place = (&self.name, input.len(), inputs.len(), token, row);
                assert!((f64::from(found) - expected).abs() <= allowed, "{place:?}: {found} for {expected}");
            }
        }
    }
}

pub fn random(rng: &mut Rng, rows: usize, width: usize) -> Rows {
    (0..rows).map(|_| (0..width).map(|_| f32::from(rng.i8(-127..=127)) / 64.0).collect()).collect()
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

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn assert_close(found: &Rows, expected: &Rows, tolerance: f32, context: impl std::fmt::Debug) {
    assert_eq!(found.concat().len(), expected.concat().len());
    for (index, (found, expected)) in found.concat().into_iter().zip(expected.concat()).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{context:?}, number {index}: {found} for {expected}");
    }
}
