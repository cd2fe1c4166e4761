//! Moving a loaded model to a real adapter.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use super::choice::Candidate;
use super::watch::GpuError;
use crate::compute::cpu::{Cpu, Precision};
use crate::compute::gpu::{Adapter, CACHE_VERSION, Gpu};
use crate::compute::packed::Packed;
use crate::compute::{Backend, DeviceFault};
use crate::model::load::digest;
use crate::model::runner::Runner;
use crate::model::transformer::Transformer;
use crate::model::{Engine, EngineInfo, Memory, RingSize, Row};
use crate::task::Cancel;

pub const NO_ROOM: &str = "the weights and the context do not fit; try --quant q4 or a smaller --context";
/// The driver holds a copy of what is on its way, so the upload is waited for after this much.
const BYTES_IN_FLIGHT: u64 = 64 << 20;

pub fn bytes_of(matrix: &Packed) -> u64 {
    matrix.pieces().map(|piece| piece.bytes.len() as u64).sum()
}

impl Candidate for Adapter {
    fn name(&self) -> String {
        Self::name(self)
    }

    fn identity(&self) -> String {
        Self::identity(self)
    }

    /// A driver that shares the machine's memory would rather swap than refuse. macOS advises about this share.
    fn room(&self, memory: &Memory) -> Option<u64> {
        self.shares_memory().then_some(memory.total / 3 * 2)
    }

    fn take(
        &self,
        cpu: Runner<Cpu>,
        cancel: &Cancel,
        report: &mut dyn FnMut(f64),
    ) -> Result<Box<dyn Engine>, GpuError> {
        let Runner { transformer: Transformer { spec, backend, weights, .. }, info, fingerprint, .. } = cpu;
        let mut gpu = self.open().map_err(|fault| GpuError::Transient(format!("it cannot be opened ({fault})")))?;
        gpu.is_precise = backend.precision == Precision::F32;
        break_on_cue(&gpu);
        let widest =
            spec.widest(|layer| layer.mixer.projected_width().max(2 * layer.hidden)).max(spec.vocabulary).max(spec.dim);
        let info = EngineInfo {
            batch: info.batch.min(gpu.most_rows(widest)).max(1),
            device: "gpu",
            device_detail: Self::name(self),
            cache_bytes_per_position: spec
                .attention_layers()
                .map(|layer| gpu.kv_bytes_per_position(layer.heads) as u64)
                .sum(),
            ring: RingSize::of(&spec, &gpu),
            ..info
        };

        let no_room = |fault: DeviceFault| GpuError::Transient(format!("{NO_ROOM} ({fault})"));
        let total = weights.matrices().map(bytes_of).sum::<u64>();
        let mut sent = 0;
        let mut arrived = 0;
        let gpu = RefCell::new(gpu);
        let matrix = |packed: Packed, _| -> Result<_, GpuError> {
            cancel.check()?;
            let matrix = gpu.borrow_mut().matrix(&packed);
            sent += bytes_of(&packed);
            drop(packed);
            if sent - arrived >= BYTES_IN_FLIGHT {
                gpu.borrow_mut().finish().map_err(no_room)?;
                arrived = sent;
            }
            report(sent as f64 / total as f64);
            Ok(matrix)
        };
        let weights = weights.try_map(matrix, |vector| Ok(gpu.borrow_mut().vector(&vector)))?;
        let mut transformer = Transformer::new(spec, gpu.into_inner(), weights);
        // A card does not tell what it has free. So the first sequence takes its whole context now, and keeps it.
        // Software does the same, since it stands in for a card in the tests.
        if !self.shares_memory() || self.is_software() {
            let last = Row { sequence: 0, position: info.context - 1, token: 0, needs_logits: true };
            transformer.forward(&[last], cancel, &mut Vec::new())?;
        }
        transformer.backend.finish().map_err(no_room)?;
        let fingerprint = fingerprint.map(|cpu| format!("{cpu} {CACHE_VERSION} {}", Self::identity(self)));
        Ok(Box::new(Runner::new(transformer, info, fingerprint.map(|all| digest(all.as_bytes())))))
    }
}

/// For tests of the whole program: the device is destroyed once the file that this variable names appears.
fn break_on_cue(gpu: &Gpu) {
    let Some(cue) = std::env::var_os("LLAMATTY_TEST_BREAK_GPU").map(PathBuf::from) else { return };
    let break_device = gpu.breaker();
    std::thread::spawn(move || {
        while !cue.exists() {
            std::thread::sleep(Duration::from_millis(5));
        }
        break_device();
        std::fs::remove_file(cue)
    });
}
