//! Models of random weights, to time a shape without having its files.

use bytemuck::{Pod, cast_slice_mut};
use half::bf16;

use super::quantize::Plan;
use super::{Load, engine, open_cpu};
use crate::compute::Arena;
use crate::compute::cpu::Cpu;
use crate::compute::packed::{Layout, Packed, Q4Tile, Q8Tile};
use crate::limits::OutOfMemory;
use crate::model::gpu::place;
use crate::model::runner::Runner;
use crate::model::tensors::{Manifest, Naming, Wanted};
use crate::model::{Engine, EngineOptions, LoadError, Memory, Spec};
use crate::task::Cancel;

impl Spec {
    /// `auto` is q8, and `stored` is bf16.
    pub fn load_random(&self, options: &EngineOptions) -> Result<Box<dyn Engine>, LoadError> {
        let spec = self.clone();
        let kept = options.clone();
        let load: Load = Box::new(move |_, _| spec.random_on_cpu(&kept));
        place(self.parameters(), load, options, &Cancel::default(), &mut |_| {})
    }

    pub(in crate::model) fn random_on_cpu(&self, options: &EngineOptions) -> Result<Runner<Cpu>, LoadError> {
        let needed = self.weight_bytes(options.quant);
        let total = Memory::measure().total;
        if needed > total {
            return Err(LoadError::Unavailable(format!(
                "this shape needs {needed} bytes of memory, and there are {total}"
            )));
        }
        let plan = Plan::first_for(options.quant);
        let mut arena = Arena::expecting(needed);
        let mut random = fastrand::Rng::with_seed(0);
        let rows = |parts: &[Wanted]| parts.iter().map(|part| part.shape[0]).sum();
        let matrix = |parts: Vec<Wanted>, role| {
            let layout = plan.layout(role).unwrap_or(Layout::Bf16);
            let mut matrix = Packed::zeroed(layout, rows(&parts), parts[0].shape[1], &mut arena)?;
            fill(&mut matrix, &mut random);
            Ok::<_, OutOfMemory>(matrix)
        };
        let manifest = Manifest::of(self, Naming::Safetensors, &|_| false);
        let weights = manifest.try_map(matrix, |parts| Ok(vec![1.0; rows(&parts)]))?;
        Ok(engine(self.clone().settled(options.context), open_cpu(options)?, weights, None, None, options))
    }
}

/// The sizes keep activations near 1, so that no overflow or subnormal number bends the timing.
fn fill(matrix: &mut Packed, random: &mut fastrand::Rng) {
    fn each<T: Pod>(strip: &mut [u8], change: impl FnMut(&mut T)) {
        cast_slice_mut(strip).iter_mut().for_each(change);
    }

    let layout = matrix.layout;
    let size = (matrix.columns as f32).sqrt().recip();
    let scales = |typical_code: f32| [[bf16::from_f32(size / (8.0 * typical_code)); _]; _];
    let (smoothing, strips) = matrix.parts_mut();
    smoothing.fill(1.0);
    for strip in strips {
        random.fill(strip);
        match layout {
            Layout::Q4 => each(strip, |tile: &mut Q4Tile| tile.scales = scales(12.0)),
            Layout::Q8 => each(strip, |tile: &mut Q8Tile| tile.scales = scales(74.0)),
            _ => each(strip, |bits: &mut u16| *bits = (*bits & 0x807f) | (bf16::from_f32(size).to_bits() & 0x7f80)),
        }
    }
}
