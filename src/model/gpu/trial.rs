//! The same few passes on the CPU and on a GPU, which show whether the GPU is right and whether it is faster.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::watch::GpuError;
use crate::model::{Engine, Pace, PassError, Row, SequenceId};
use crate::task::Cancel;
use crate::text::TokenId;

/// Not the first, for which a card has set memory aside that must stay so.
pub const TRIED: SequenceId = 1;
pub const ROWS: usize = 32;
/// A GPU has kernels for each of these lengths of a pass, and compiles them at their first use.
const PASSES: [usize; 5] = [ROWS, 8, 4, 2, 1];
/// How far logits may be from the CPU's, beside their spread. The CPU rounds activations to eight bits unless all
/// weights are floats. A wrong kernel gives about 1.
const FLOAT_TOLERANCE: f64 = 0.01;
const QUANTIZED_TOLERANCE: f64 = 0.25;
/// A pass is timed so often, unless that takes longer than this. The quickest counts, since disturbances only slow.
const REPEATS: (usize, Duration) = (16, Duration::from_millis(250));
/// A GPU costs an upload at every start, so it must win clearly.
const MARGIN: f64 = 1.1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Race {
    pub cpu: Pace,
    pub gpu: Pace,
}

impl Race {
    /// By the GPU, over a turn that reads as many tokens as it writes.
    pub fn is_won(&self) -> bool {
        let turn = |pace: Pace| pace.token + pace.prompt_token;
        MARGIN * turn(self.gpu) < turn(self.cpu)
    }

    pub fn is_sound(&self) -> bool {
        [self.cpu, self.gpu].iter().all(|pace| pace.token > 0.0 && pace.prompt_token > 0.0)
    }
}

/// What the CPU made of the trial.
pub struct Reference {
    logits: Vec<f32>,
    tolerance: f64,
    pace: Pace,
}

impl Reference {
    pub fn take(cpu: &mut dyn Engine, has_only_floats: bool, cancel: &Cancel) -> Result<Self, PassError> {
        let tokens = tokens(cpu);
        let logits = cpu.forward(&Row::run(TRIED, 0, &tokens, tokens.len()), cancel)?.to_vec();
        let tolerance = if has_only_floats { FLOAT_TOLERANCE } else { QUANTIZED_TOLERANCE };
        Ok(Self { logits, tolerance, pace: pace(cpu, cancel)? })
    }

    /// Checks the `logits` that [`warm_up`] gave, and times the engine that gave them.
    pub fn race(&self, gpu: &mut dyn Engine, logits: &[Vec<f32>], cancel: &Cancel) -> Result<Race, GpuError> {
        let vocabulary = gpu.info().vocabulary;
        let expected = logits.iter().flat_map(|pass| self.logits[self.logits.len() - pass.len()..].chunks(vocabulary));
        let mut error = 0.0;
        let mut spread = 0.0;
        for (found, expected) in logits.iter().flat_map(|pass| pass.chunks(vocabulary)).zip(expected) {
            for (found, expected) in centered(found).zip(centered(expected)) {
                error += (found - expected).powi(2);
                spread += expected.powi(2);
            }
        }
        // Damaged weights are no fault of the GPU's, and the first reply names them.
        if spread.is_finite() && (error.is_nan() || error > self.tolerance.powi(2) * spread) {
            let off = 100.0 * (error / spread).sqrt();
            return Err(GpuError::Permanent(format!("it failed the self-check, with logits {off:.0}% off the CPU's")));
        }
        Ok(Race { cpu: self.pace, gpu: pace(gpu, cancel)? })
    }
}

/// A shift of a whole row changes no probability.
fn centered(logits: &[f32]) -> impl Iterator<Item = f64> {
    let wide = logits.iter().copied().map(f64::from);
    let mean = wide.clone().sum::<f64>() / logits.len() as f64;
    wide.map(move |logit| logit - mean)
}

/// Runs a pass of each length, all ending at the same position, and returns their logits. Reports the share done.
pub fn warm_up(gpu: &mut dyn Engine, cancel: &Cancel, report: &mut dyn FnMut(f64)) -> Result<Vec<Vec<f32>>, PassError> {
    let tokens = tokens(gpu);
    let rows = Row::run(TRIED, 0, &tokens, tokens.len());
    let pass = |(done, length): (u8, usize)| {
        let logits = run_again(gpu, &rows[rows.len().saturating_sub(length)..], cancel)?.to_vec();
        report(f64::from(done) / PASSES.len() as f64);
        Ok(logits)
    };
    (1..).zip(PASSES).map(pass).collect()
}

/// Runs `rows` in place of what the sequence holds from their start on. It is too short for a rewind to fall short.
fn run_again<'a>(engine: &'a mut dyn Engine, rows: &[Row], cancel: &Cancel) -> Result<&'a [f32], PassError> {
    let _ = engine.rewind(TRIED, rows[0].position);
    engine.forward(rows, cancel)
}

/// Tokenizers number tokens by frequency, so these are mostly ones that the model knows well.
fn tokens(engine: &dyn Engine) -> Vec<TokenId> {
    let info = engine.info();
    let mut random = fastrand::Rng::with_seed(0);
    (0..ROWS.min(info.context)).map(|_| random.u32(..info.vocabulary.min(4096) as TokenId)).collect()
}

fn pace(engine: &mut dyn Engine, cancel: &Cancel) -> Result<Pace, PassError> {
    let rows = Row::run(TRIED, 0, &tokens(engine), 1);
    let mut seconds = |rows: &[Row]| -> Result<f64, PassError> {
        let began = Instant::now();
        let mut quickest = Duration::MAX;
        for _ in (0..REPEATS.0).take_while(|&repeat| repeat == 0 || began.elapsed() < REPEATS.1) {
            let start = Instant::now();
            run_again(engine, rows, cancel)?;
            quickest = quickest.min(start.elapsed());
        }
        Ok(quickest.max(Duration::from_micros(1)).as_secs_f64())
    };
    Ok(Pace { prompt_token: seconds(&rows)? / rows.len() as f64, token: seconds(&rows[rows.len() - 1..])? })
}
