//! Runs the shared backend tests on the CPU.

use super::*;
use crate::compute::tests::{Rig, Subject};

impl Subject for Cpu {
    fn rigs() -> Vec<Rig<Self>> {
        let rig =
            |isa| Rig { backend: Self::new(isa, Some(3)), packer: Self::new(isa, Some(3)), name: format!("{isa:?}") };
        Isa::available().into_iter().map(rig).collect()
    }

    fn hold(&mut self, packed: Packed) -> Packed {
        packed
    }

    fn hold_vector(&mut self, values: &[f32]) -> Vec<f32> {
        values.to_vec()
    }

    fn set_precise(&mut self, is_precise: bool) {
        self.precision = if is_precise { Precision::F32 } else { Precision::I16 };
    }

    fn poison(&mut self, buffer: &mut Buffer) {
        let width = buffer.width;
        buffer.rows_mut().for_each(|row| row[width..].fill(f32::NAN));
    }
}
