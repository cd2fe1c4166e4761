//! Running a model straight from its files: each matrix is packed when a pass reaches it.
//!
//! That is how a model is quantized. A matrix is rounded to suit the inputs that it then sees, the stored weights are
//! never in memory as a whole, and the pass runs at integer speed.

use std::cell::OnceCell;

use super::quantize::quantize;
use crate::compute::cpu::buffer::Buffer;
use crate::compute::cpu::input::Input;
use crate::compute::cpu::simd::{Isa, dispatch};
use crate::compute::cpu::steps::Step;
use crate::compute::cpu::{Cpu, KvCache};
use crate::compute::packed::{Layout, Packed};
use crate::compute::{Arena, AttentionParams, Backend, CachePosition, Demand, Heads, Output, Rotation};
use crate::format::Stack;
use crate::limits::OutOfMemory;
use crate::task::Cancel;

/// A matrix that the pass may not have reached yet.
pub struct Pending {
    stored: Stack,
    /// What to round it to. Without one it is used as it is stored, and not kept.
    layout: Option<Layout>,
    packed: OnceCell<Packed>,
}

impl Pending {
    pub fn new(stored: Stack, layout: Option<Layout>) -> Self {
        Self { stored, layout, packed: OnceCell::new() }
    }
}

pub struct OnDemand<'a> {
    cpu: &'a mut Cpu,
    arena: Arena,
    on_packed: &'a mut dyn FnMut(usize),
    /// Once a matrix has found no memory, the rest of the pass means nothing.
    refusal: Option<OutOfMemory>,
}

impl<'a> OnDemand<'a> {
    /// `on_packed` is told the number of weights in each matrix that is done.
    pub fn new(cpu: &'a mut Cpu, arena: Arena, on_packed: &'a mut dyn FnMut(usize)) -> Self {
        Self { cpu, arena, on_packed, refusal: None }
    }

    /// Whether every matrix that a pass reached could be packed.
    pub fn check(&self) -> Result<(), OutOfMemory> {
        self.refusal.map_or(Ok(()), Err)
    }

    /// The packed matrix. One that no projection used, such as an embedding table, is packed now.
    pub fn pack(&mut self, matrix: Pending) -> Result<Packed, OutOfMemory> {
        match (matrix.packed.into_inner(), matrix.layout) {
            (Some(packed), _) => Ok(packed),
            (None, Some(layout)) => self.quantize(&matrix.stored, layout, None),
            (None, None) => {
                (self.on_packed)(matrix.stored.rows() * matrix.stored.columns());
                self.cpu.repack(&mut self.arena, &matrix.stored)
            }
        }
    }

    /// Packs a matrix for the projection of `input`.
    fn pack_for(&mut self, input: &Input, matrix: &Pending) -> Result<Packed, OutOfMemory> {
        self.check()?;
        let Some(layout) = matrix.layout else {
            (self.on_packed)(matrix.stored.rows() * matrix.stored.columns());
            return self.cpu.repack(&mut Arena::default(), &matrix.stored);
        };
        self.quantize(&matrix.stored, layout, Some(input))
    }

    fn quantize(&mut self, stored: &Stack, layout: Layout, input: Option<&Input>) -> Result<Packed, OutOfMemory> {
        let power = input.map(|input| self.power(input));
        let Self { cpu, arena, .. } = self;
        let packed = dispatch!(cpu.isa, |s| quantize(s, &mut cpu.pool, arena, stored, layout, power.as_deref()))?;
        (self.on_packed)(packed.rows * packed.columns);
        Ok(packed)
    }

    /// The mean square of each column.
    fn power(&mut self, input: &Input) -> Vec<f32> {
        let mut rows = Buffer::default();
        dispatch!(self.cpu.isa, |s| input.evaluate(s, &mut self.cpu.pool, &mut rows));
        let mut power = vec![0.0; rows.width];
        let share = 1.0 / rows.rows as f32;
        for row in rows.rows_mut() {
            power.iter_mut().zip(row).for_each(|(power, value)| *power += share * value.powi(2));
        }
        power
    }
}

impl Backend for OnDemand<'_> {
    type Matrix = Pending;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type KvCache = KvCache;

    const FREES_PAGES: bool = Cpu::FREES_PAGES;

    fn embed(&mut self, table: &Pending, tokens: &[u32], out: &mut Buffer) {
        out.reshape(tokens.len(), table.stored.columns());
        out.rows_mut().zip(tokens).for_each(|(row, &token)| table.stored.read_row(token as usize, row));
    }

    fn project(&mut self, input: Input, matrix: &Pending, out: Output<Buffer>) {
        if let Some(packed) = matrix.packed.get() {
            return self.cpu.project(input, packed, out);
        }
        match self.pack_for(&input, matrix) {
            Ok(packed) if matrix.layout.is_some() => self.cpu.project(input, matrix.packed.get_or_init(|| packed), out),
            Ok(packed) => self.cpu.project(input, &packed, out),
            Err(refusal) => {
                self.refusal = Some(refusal);
                // The steps that follow still expect the shape.
                if let Output::Replace(out) = out {
                    out.reshape(input.rows(), matrix.stored.rows());
                }
            }
        }
    }

    fn read(&mut self, buffer: &Buffer, out: &mut Vec<f32>) {
        self.cpu.read(buffer, out);
    }

    fn write(&mut self, values: &[f32], rows: usize, out: &mut Buffer) {
        self.cpu.write(values, rows, out);
    }

    fn kv_cache(&mut self, heads: Heads) -> KvCache {
        self.cpu.kv_cache(heads)
    }

    fn kv_bytes_per_position(&self, heads: Heads) -> usize {
        self.cpu.kv_bytes_per_position(heads)
    }

    fn reserve(&mut self, demand: Demand<KvCache>) -> Result<(), OutOfMemory> {
        self.cpu.reserve(demand)
    }

    fn save(&mut self, caches: &[&KvCache], block: usize, out: &mut Vec<u8>) {
        self.cpu.save(caches, block, out);
    }

    fn restore(&mut self, caches: &mut [&mut KvCache], block: usize, bytes: &[u8]) {
        self.cpu.restore(caches, block, bytes);
    }

    fn begin(&mut self, cancel: &Cancel) {
        self.cpu.begin(cancel);
    }

    fn apply(&mut self, rows: &mut Buffer, step: Step) {
        self.cpu.apply(rows, step);
    }

    fn store(
        &mut self,
        qkv: &mut Buffer,
        rotation: Option<Rotation<Buffer>>,
        positions: &[CachePosition],
        caches: &mut [&mut KvCache],
    ) {
        self.cpu.store(qkv, rotation, positions, caches);
    }

    fn attend(
        &mut self,
        qkv: &Buffer,
        positions: &[CachePosition],
        caches: &[&KvCache],
        params: AttentionParams,
        out: &mut Buffer,
    ) {
        self.cpu.attend(qkv, positions, caches, params, out);
    }

    fn retain(&mut self, buffer: &mut Buffer, rows: &[usize]) {
        self.cpu.retain(buffer, rows);
    }
}
