//! An engine on a GPU, with the means to load its model again on the CPU.

use super::trial::ROWS;
use crate::compute::DeviceFault;
use crate::model::load::Load;
use crate::model::{Engine, EngineInfo, LoadError, Pace, Part, PassError, Row, SequenceId};
use crate::task::{Cancel, Progress, catch_panic};
use crate::text::TokenId;

/// A pass that has been sent cannot be stopped, so a prompt is cut into passes of about this many seconds.
const LONGEST_PASS: f64 = 0.15;

pub struct CpuFallback {
    /// It is dropped when the model moves to the CPU, which needs its memory.
    engine: Option<Box<dyn Engine>>,
    /// After the first fault, nothing that the engine gives is trusted.
    fault: Option<DeviceFault>,
    info: EngineInfo,
    pace: Pace,
    load: Load,
    /// The fingerprint of the engine that `load` first gave, to notice files that have changed since.
    cpu_fingerprint: Option<String>,
}

impl CpuFallback {
    pub fn new(engine: Box<dyn Engine>, pace: Pace, load: Load, cpu_fingerprint: Option<String>) -> Self {
        let rows = (LONGEST_PASS / pace.prompt_token) as usize / ROWS * ROWS;
        let info = EngineInfo { batch: rows.max(ROWS).min(engine.info().batch), ..engine.info().clone() };
        Self { engine: Some(engine), fault: None, info, pace, load, cpu_fingerprint }
    }

    fn healthy(&mut self) -> Option<&mut Box<dyn Engine>> {
        self.engine.as_mut().filter(|_| self.fault.is_none())
    }
}

impl Engine for CpuFallback {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        let (Some(engine), None) = (&mut self.engine, &self.fault) else {
            return Err(self.fault.clone().unwrap_or(DeviceFault("it was given up".into())).into());
        };
        let fault = match catch_panic("its back end", || engine.forward(rows, cancel)) {
            Err(crash) => DeviceFault(crash.to_string()),
            Ok(Err(PassError::Device(fault))) => fault,
            // A cache of f16 can overflow where the CPU's does not. The last norm spreads that over a whole row.
            Ok(Ok(logits)) if logits.iter().step_by(self.info.vocabulary).any(|logit| logit.is_nan()) => {
                DeviceFault("its output is not a number".into())
            }
            Ok(outcome) => return outcome,
        };
        Err(self.fault.insert(fault).clone().into())
    }

    /// A GPU keeps every position, so it needs no checkpoints. After a fault, the next pass reports that.
    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.healthy().map_or(position, |engine| engine.rewind(sequence, position))
    }

    fn release(&mut self, sequence: SequenceId) {
        if let Some(engine) = self.healthy() {
            engine.release(sequence);
        }
    }

    fn narrow_to(&mut self, likely: &[TokenId]) {
        if let Some(engine) = self.healthy() {
            engine.narrow_to(likely);
        }
    }

    fn fingerprint(&self) -> Option<&str> {
        self.engine.as_ref().filter(|_| self.fault.is_none())?.fingerprint()
    }

    fn save(&mut self, sequence: SequenceId, block: usize, part: Part) -> Option<Vec<u8>> {
        self.healthy()?.save(sequence, block, part)
    }

    fn restore(&mut self, sequence: SequenceId, block: usize, part: Part, bytes: &[u8]) -> bool {
        self.healthy().is_some_and(|engine| engine.restore(sequence, block, part, bytes))
    }

    fn copy_last_block(&mut self, from: SequenceId, to: SequenceId, length: usize) -> bool {
        self.healthy().is_some_and(|engine| engine.copy_last_block(from, to, length))
    }

    fn pace(&self) -> Option<Pace> {
        Some(self.pace)
    }

    fn replacement(
        &mut self,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Engine>, LoadError> {
        self.engine = None;
        let cpu = (self.load)(cancel, progress)?;
        if cpu.fingerprint != self.cpu_fingerprint {
            return Err(LoadError::Unavailable("the model's files have changed; load it again".into()));
        }
        Ok(Box::new(cpu))
    }
}
