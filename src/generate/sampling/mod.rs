//! Sampling: the settings that shape the distribution over the next token, and the samplers that
//! draw from it.

mod histogram;
mod llama2c;
mod logprobs;
mod penalties;
mod sampler;

pub(super) use histogram::{best, within};
pub use llama2c::Llama2cSampler;
pub use logprobs::{Chance, TokenLogprob, TopLogprobs};
pub(super) use penalties::{History, Penalizer};
pub(super) use sampler::Noise;
pub use sampler::{BrokenLogits, Sampler};

use serde::{Deserialize, Serialize};

use crate::model::Recommended;

/// Sampling settings. They apply in this order: penalties, temperature, top-k, top-p, min-p. The
/// likeliest token is never removed.
///
/// To add a setting, give it a field here and in [`SamplingOverrides`], and a key in `config`. One
/// that changes logits belongs in `penalties.rs`. One that removes candidates belongs in
/// [`Sampler`], and in [`TopLogprobs::chances`], which previews it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// At 0, decoding is greedy.
    pub temperature: f32,
    /// Nucleus sampling keeps the fewest tokens that make up this share of the probability that
    /// top-k left. 1 is off. See Holtzman et al., "The Curious Case of Neural Text Degeneration"
    /// (arXiv:1904.09751).
    pub top_p: f32,
    /// Keeps this many of the likeliest tokens. 0 is off.
    pub top_k: usize,
    /// Drops tokens whose probability is below this share of the likeliest token's. 0 is off. See
    /// "Turning Up the Heat: Min-p Sampling for Creative and Coherent LLM Outputs"
    /// (arXiv:2407.01082).
    pub min_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of the last 64 tokens. 1 is off.
    pub repeat_penalty: f32,
    /// Subtracted from the logit of each token that is already in the reply. 0 is off.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub presence_penalty: f32,
    /// Subtracted from a token's logit once for each time that it is in the reply. 0 is off.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub frequency_penalty: f32,
}

fn is_zero(value: &f32) -> bool {
    *value == 0.0
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.7,
            top_p: 0.9,
            top_k: 0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
        }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{setting} must be {range}, not {value}")]
pub struct InvalidSampling {
    pub setting: &'static str,
    range: &'static str,
    value: f32,
}

impl Sampling {
    pub fn validate(&self) -> Result<(), InvalidSampling> {
        let check = |setting, value: f32, allowed: std::ops::RangeInclusive<f32>, range| {
            if allowed.contains(&value) { Ok(()) } else { Err(InvalidSampling { setting, range, value }) }
        };
        check("temperature", self.temperature, 0.0..=f32::MAX, "a number from 0 up")?;
        check("top-p", self.top_p, 0.0..=1.0, "from 0 to 1")?;
        check("min-p", self.min_p, 0.0..=1.0, "from 0 to 1")?;
        check("repeat-penalty", self.repeat_penalty, 0.1..=10.0, "from 0.1 to 10")?;
        check("presence-penalty", self.presence_penalty, -2.0..=2.0, "from -2 to 2")?;
        check("frequency-penalty", self.frequency_penalty, -2.0..=2.0, "from -2 to 2")
    }

    /// What a logit is multiplied by. Finite even at temperature 0, so that the best token's 0 stays 0.
    pub(super) fn inverse_temperature(&self) -> f32 {
        (1.0 / self.temperature.abs()).min(f32::MAX)
    }

    /// How many tokens top-k leaves.
    pub(super) fn max_candidates(&self) -> usize {
        match self.top_k {
            _ if self.temperature == 0.0 => 1,
            0 => usize::MAX,
            k => k,
        }
    }
}

/// What one source of settings says about sampling.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SamplingOverrides {
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub repeat_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
}

impl SamplingOverrides {
    pub fn over(&self, base: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(base.temperature),
            top_p: self.top_p.unwrap_or(base.top_p),
            top_k: self.top_k.unwrap_or(base.top_k),
            min_p: self.min_p.unwrap_or(base.min_p),
            repeat_penalty: self.repeat_penalty.unwrap_or(base.repeat_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(base.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(base.frequency_penalty),
        }
    }

    /// The fewest overrides that turn `from` into `to`.
    pub fn between(from: Sampling, to: Sampling) -> Self {
        fn change<T: PartialEq>(from: T, to: T) -> Option<T> {
            (from != to).then_some(to)
        }
        Self {
            temperature: change(from.temperature, to.temperature),
            top_p: change(from.top_p, to.top_p),
            top_k: change(from.top_k, to.top_k),
            min_p: change(from.min_p, to.min_p),
            repeat_penalty: change(from.repeat_penalty, to.repeat_penalty),
            presence_penalty: change(from.presence_penalty, to.presence_penalty),
            frequency_penalty: change(from.frequency_penalty, to.frequency_penalty),
        }
    }

    /// These, with the gaps filled from a `weaker` source.
    pub fn or(&self, weaker: Self) -> Self {
        Self {
            temperature: self.temperature.or(weaker.temperature),
            top_p: self.top_p.or(weaker.top_p),
            top_k: self.top_k.or(weaker.top_k),
            min_p: self.min_p.or(weaker.min_p),
            repeat_penalty: self.repeat_penalty.or(weaker.repeat_penalty),
            presence_penalty: self.presence_penalty.or(weaker.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(weaker.frequency_penalty),
        }
    }
}

impl From<Sampling> for SamplingOverrides {
    fn from(sampling: Sampling) -> Self {
        Self {
            temperature: Some(sampling.temperature),
            top_p: Some(sampling.top_p),
            top_k: Some(sampling.top_k),
            min_p: Some(sampling.min_p),
            repeat_penalty: Some(sampling.repeat_penalty),
            presence_penalty: Some(sampling.presence_penalty),
            frequency_penalty: Some(sampling.frequency_penalty),
        }
    }
}

impl From<Recommended> for SamplingOverrides {
    /// If any recommended value is out of range, the whole recommendation is ignored.
    fn from(recommended: Recommended) -> Self {
        let overrides = Self {
            temperature: recommended.temperature,
            top_p: recommended.top_p,
            top_k: recommended.top_k,
            min_p: recommended.min_p,
            repeat_penalty: recommended.repetition_penalty,
            presence_penalty: recommended.presence_penalty,
            frequency_penalty: recommended.frequency_penalty,
        };
        if overrides.over(Sampling::default()).validate().is_ok() { overrides } else { Self::default() }
    }
}
