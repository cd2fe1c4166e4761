//! From logits to a token: the settings that shape its distribution, and the samplers that draw from it.

mod llama2c;
mod profile;
mod rivals;
mod sampler;

pub use llama2c::Llama2cSampler;
pub(super) use profile::{best, within};
pub use rivals::{Chance, Rival, Rivals};
pub use sampler::{BrokenLogits, Sampler};
pub(super) use sampler::{Noise, penalize};

use serde::{Deserialize, Serialize};

use crate::model::Recommended;

/// They apply in this order: repeat penalty, temperature, top-k, top-p, min-p. The likeliest token always stays.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// Keeps the fewest tokens that make up this share of what top-k left. 1 is off.
    pub top_p: f32,
    /// 0 is off.
    pub top_k: usize,
    /// Drops tokens that are less likely than this share of the likeliest. 0 is off.
    pub min_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of the last 64 tokens. 1 is off.
    pub repeat_penalty: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.7, top_p: 0.9, top_k: 0, min_p: 0.0, repeat_penalty: 1.0 }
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
        check("repeat-penalty", self.repeat_penalty, 0.1..=10.0, "from 0.1 to 10")
    }

    /// What a logit is multiplied by. Finite even at temperature 0, so that the best token's 0 stays 0.
    pub(super) fn sharpness(&self) -> f32 {
        (1.0 / self.temperature.abs()).min(f32::MAX)
    }

    /// How many tokens top-k leaves.
    pub(super) fn most_candidates(&self) -> usize {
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
}

impl SamplingOverrides {
    pub fn over(&self, base: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(base.temperature),
            top_p: self.top_p.unwrap_or(base.top_p),
            top_k: self.top_k.unwrap_or(base.top_k),
            min_p: self.min_p.unwrap_or(base.min_p),
            repeat_penalty: self.repeat_penalty.unwrap_or(base.repeat_penalty),
        }
    }
}

impl From<Recommended> for SamplingOverrides {
    /// A recommendation with a value out of range is left aside.
    fn from(Recommended { temperature, top_p, top_k, min_p, repetition_penalty }: Recommended) -> Self {
        let overrides = Self { temperature, top_p, top_k, min_p, repeat_penalty: repetition_penalty };
        if overrides.over(Sampling::default()).validate().is_ok() { overrides } else { Self::default() }
    }
}
