//! Deciding between the CPU and one GPU.

use std::time::Duration;

use super::fallback::CpuFallback;
use super::notes::{Finding, Notes};
use super::trial::{Race, Reference, TRIED, warm_up};
use super::upload::{NO_ROOM, bytes_of};
use super::watch::{GpuError, watch};
use crate::compute::cpu::Cpu;
use crate::compute::packed::Packed;
use crate::files::si;
use crate::model::load::{Load, digest};
use crate::model::runner::Runner;
use crate::model::{Engine, LoadError, Memory};
use crate::task::{Cancel, Cancelled, Progress};

/// The hundredths of the progress that go to the upload, and to the first passes. The rest is the timing.
const UPLOAD: f64 = 70.0;
const WARM_UP: f64 = 25.0;

/// An adapter, or a test's script of one.
pub trait Candidate: Send + 'static {
    fn name(&self) -> String;

    /// Changes with the driver.
    fn identity(&self) -> String;

    /// The bytes that it may take, where that is known without trying.
    fn room(&self, memory: &Memory) -> Option<u64>;

    /// Moves a model over, freeing the CPU's copy as it goes. Reports the share that is done.
    fn take(&self, cpu: Runner<Cpu>, cancel: &Cancel, report: &mut dyn FnMut(f64))
    -> Result<Box<dyn Engine>, GpuError>;
}

pub struct Choice<'a> {
    pub load: Load,
    pub notes: Notes,
    /// How long a driver may be silent. `None` is `--device gpu`, which takes the GPU however slow, or fails.
    pub stall_timeout: Option<Duration>,
    pub cancel: &'a Cancel,
    pub progress: &'a mut dyn FnMut(Progress),
}

/// What vouches for a GPU.
enum Proof {
    Remembered(Race),
    Awaited(Reference),
}

impl Choice<'_> {
    pub fn make(mut self, gpu: impl Candidate) -> Result<Box<dyn Engine>, LoadError> {
        let insists = self.stall_timeout.is_none();
        let name = gpu.name();
        let refusal = |reason| LoadError::Unavailable(format!("cannot run on {name}: {reason}; use --device cpu"));
        let mut cpu = (self.load)(self.cancel, self.progress)?;
        if let Some(shortage) = shortage(&gpu, &cpu) {
            return if insists { Err(refusal(shortage)) } else { Ok(Box::new(cpu)) };
        }
        let note = note_name(&gpu, &cpu);
        let (proof, turn) = match self.notes.read(&note) {
            Some(finding) if finding.rules_out() && !insists => return Ok(Box::new(cpu)),
            Some(Finding::Measured(race)) => (Proof::Remembered(race), None),
            _ => match self.notes.turn() {
                None if !insists => return Ok(Box::new(cpu)),
                turn => (Proof::Awaited(reference(&mut cpu, self.cancel)?), turn),
            },
        };
        if let Some(turn) = &turn {
            self.notes.begin(&note, turn);
            self.notes.secure(&note);
        }

        let is_first = matches!(proof, Proof::Awaited(_));
        let fingerprint = cpu.fingerprint.clone();
        let outcome = self.move_over(gpu, cpu, proof);
        match &outcome {
            Ok((_, race)) if is_first => self.notes.write(&note, &Finding::Measured(*race)),
            // A GPU that has done well before is not held to a day on which another program fills it.
            Err(error) if is_first || matches!(error, GpuError::Permanent(_)) => self.notes.give_up(&note, error),
            _ => {}
        }
        drop(turn);
        match outcome {
            Ok((engine, race)) if insists || race.is_won() => {
                return Ok(Box::new(CpuFallback::new(engine, race.gpu, self.load, fingerprint)));
            }
            Ok(slower) => drop(slower),
            Err(GpuError::Stopped { .. }) => return Err(Cancelled.into()),
            Err(error) if insists => return Err(refusal(error.to_string())),
            Err(_) => {}
        }
        Ok(Box::new((self.load)(self.cancel, self.progress)?))
    }

    fn move_over(
        &mut self,
        gpu: impl Candidate,
        cpu: Runner<Cpu>,
        proof: Proof,
    ) -> Result<(Box<dyn Engine>, Race), GpuError> {
        watch(self.stall_timeout, self.cancel, self.progress, move |cancel, report| {
            report(0);
            let mut engine = gpu.take(cpu, cancel, &mut |share| report((UPLOAD * share) as u64))?;
            let logits = warm_up(&mut *engine, cancel, &mut |share| report((UPLOAD + WARM_UP * share) as u64))?;
            let race = match proof {
                Proof::Remembered(race) => race,
                Proof::Awaited(reference) => reference.race(&mut *engine, &logits, cancel)?,
            };
            engine.release(TRIED);
            report(100);
            Ok((engine, race))
        })
    }
}

fn reference(cpu: &mut Runner<Cpu>, cancel: &Cancel) -> Result<Reference, LoadError> {
    let has_only_floats = cpu.transformer.weights.matrices().flat_map(Packed::pieces).all(|it| it.layout.is_float());
    let taken = Reference::take(cpu, has_only_floats, cancel);
    cancel.check()?;
    taken.map_err(|error| LoadError::Unavailable(error.to_string()))
}

/// Why the weights and a full context are sure not to fit, if they are.
fn shortage(gpu: &impl Candidate, cpu: &Runner<Cpu>) -> Option<String> {
    let weights: u64 = cpu.transformer.weights.matrices().map(bytes_of).sum();
    let needed = weights + cpu.info.cache_bytes_per_position * cpu.info.context as u64;
    let room = gpu.room(&Memory::measure()).filter(|&room| room < needed)?;
    let [needed, room] = [needed, room].map(si);
    Some(format!("{NO_ROOM} (they take {needed}, and it may have {room})"))
}

/// A digest of all that a verdict depends on. The fingerprint stands for the weights and for this build of the program.
fn note_name(gpu: &impl Candidate, cpu: &Runner<Cpu>) -> String {
    let Runner { transformer, info, fingerprint, .. } = cpu;
    let model = (&transformer.spec, &info.weights, info.context, fingerprint);
    let all = (env!("CARGO_PKG_VERSION"), gpu.identity(), &info.device_detail, model);
    format!("{}.json", digest(&serde_json::to_vec(&all).unwrap_or_default()))
}
