//! Quantizing a model by running it once: each matrix is rounded when a pass first reaches it, to suit the inputs
//! that it sees. The stored weights are never in memory as a whole, and the pass runs at integer speed.

use std::cell::OnceCell;

use super::quantize::quantize;
use crate::compute::cpu::buffer::Buffer;
use crate::compute::cpu::input::Input;
use crate::compute::cpu::simd::{Isa, dispatch};
use crate::compute::cpu::{Cache, Cpu};
use crate::compute::packed::Packed;
use crate::compute::{Arena, Backend, Heads, Output, Pairing, Place};
use crate::format::Stack;
use crate::task::Cancel;

/// A matrix that the pass may not have reached yet.
pub struct Pending {
    stored: Stack,
    packed: OnceCell<Packed>,
}

impl From<Stack> for Pending {
    fn from(stored: Stack) -> Self {
        Self { stored, packed: OnceCell::new() }
    }
}

/// A back end whose passes give no logits, but packed matrices.
pub struct Calibrator<'a> {
    pub cpu: &'a mut Cpu,
    pub arena: &'a mut Arena,
    /// The projections left in the pass.
    pub remaining: usize,
    /// Told the number of weights in each matrix that is done.
    pub on_packed: &'a mut dyn FnMut(usize),
}

impl Calibrator<'_> {
    /// The packed matrix. One that no projection used, such as an embedding table, is rounded now.
    pub fn finish(&mut self, matrix: Pending) -> Packed {
        matrix.packed.into_inner().unwrap_or_else(|| self.quantize(&matrix.stored, None))
    }

    fn quantize(&mut self, stored: &Stack, input_power: Option<&[f32]>) -> Packed {
        let packed = dispatch!(self.cpu.isa, |s| quantize(s, &mut self.cpu.pool, self.arena, stored, input_power));
        (self.on_packed)(packed.rows * packed.columns);
        packed
    }

    /// The mean square of each column.
    fn power(&mut self, input: &Input) -> Vec<f32> {
        let mut rows = Buffer::default();
        dispatch!(self.cpu.isa, |s| input.evaluate(s, &mut self.cpu.pool, &mut rows));
        let (mut power, share) = (vec![0.0; rows.width], 1.0 / rows.rows as f32);
        for row in rows.rows_mut() {
            power.iter_mut().zip(row).for_each(|(power, value)| *power += share * value.powi(2));
        }
        power
    }
}

impl Backend for Calibrator<'_> {
    type Matrix = Pending;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type Cache = Cache;

    fn embed(&mut self, table: &Pending, tokens: &[u32], out: &mut Buffer) {
        out.reshape(tokens.len(), table.stored.columns());
        out.rows_mut().zip(tokens).for_each(|(row, &token)| table.stored.read_row(token as usize, row));
    }

    fn project(&mut self, input: Input, weights: &Pending, out: Output<Buffer>) {
        let power = self.power(&input);
        let packed = weights.packed.get_or_init(|| self.quantize(&weights.stored, Some(&power)));
        self.remaining -= 1;
        // The last product would be the logits of every token: large, and of no use.
        if self.remaining > 0 {
            self.cpu.project(input, packed, out);
        }
    }

    fn read(&mut self, _: &Buffer, _: &mut Vec<f32>) {}

    fn vector(&mut self, values: &[f32]) -> Vec<f32> {
        self.cpu.vector(values)
    }

    fn cache(&mut self, layers: usize, heads: Heads) -> Cache {
        self.cpu.cache(layers, heads)
    }

    fn begin(&mut self, cancel: &Cancel) {
        self.cpu.begin(cancel);
    }

    fn rope(&mut self, qkv: &mut Buffer, heads: Heads, pairing: Pairing, turns: &Vec<f32>) {
        self.cpu.rope(qkv, heads, pairing, turns);
    }

    fn store(&mut self, qkv: &Buffer, places: &[Place], caches: &mut [Cache], layer: usize) {
        self.cpu.store(qkv, places, caches, layer);
    }

    fn attend(&mut self, qkv: &Buffer, places: &[Place], caches: &[Cache], layer: usize, out: &mut Buffer) {
        self.cpu.attend(qkv, places, caches, layer, out);
    }

    fn retain(&mut self, buffer: &mut Buffer, rows: &[usize]) {
        self.cpu.retain(buffer, rows);
    }
}
