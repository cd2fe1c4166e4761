//! Rotary position embeddings (RoPE), and the ways of stretching them over a longer context.

use std::f32::consts::TAU;

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Rope {
    /// Radians a position, for each pair of channels that is rotated. The rest of a head stays as it is.
    frequencies: Vec<f32>,
    /// What the rotated channels are multiplied by.
    pub(super) gain: f32,
    /// LongRoPE's other frequencies, for contexts above a length.
    long: Option<(usize, Vec<f32>)>,
}

/// Peng et al., "YaRN" (2023). Slow pairs are slowed by `factor`, fast ones stay, and those between are blended.
pub(super) struct Yarn {
    pub factor: f32,
    pub original_context: usize,
    /// Turns over the original context above which a pair is fast.
    pub fast: Option<f32>,
    pub slow: Option<f32>,
    /// The blend starts and ends at whole pairs.
    pub truncate: Option<bool>,
    pub gain: Option<f32>,
}

impl Yarn {
    pub fn usual_gain(factor: f32, weight: f32) -> f32 {
        1.0 + 0.1 * weight * factor.max(1.0).ln()
    }
}

impl Rope {
    /// Rotates the first `width` channels of each head.
    pub fn new(theta: f32, width: usize) -> Self {
        let frequencies = (0..width).step_by(2).map(|i| 1.0 / theta.powf(i as f32 / width as f32)).collect();
        Self { frequencies, gain: 1.0, long: None }
    }

    /// As [`Self::new`], with a `width` that a file gives for heads of this size.
    pub(super) fn checked(theta: f32, width: usize, head_size: usize) -> Result<Self, String> {
        if !width.is_multiple_of(2) || !(2..=head_size).contains(&width) {
            return Err(format!("rotates {width} channels of heads of size {head_size}, which cannot be"));
        }
        Ok(Self::new(theta, width))
    }

    pub(super) fn linear(self, factor: f32) -> Self {
        self.blend(factor, |_, _| 1.0)
    }

    /// Like YaRN, but the blend goes evenly by the turns over the original context, from `slow` to `fast`.
    pub(super) fn llama3(self, factor: f32, original_context: usize, slow: f32, fast: f32) -> Self {
        self.blend(factor, |_, frequency| (fast - frequency * original_context as f32 / TAU) / (fast - slow))
    }

    pub(super) fn yarn(self, theta: f32, yarn: Yarn) -> Self {
        let width = 2.0 * self.frequencies.len() as f32;
        let pair_with = |turns: f32| width * (yarn.original_context as f32 / (turns * TAU)).ln() / (2.0 * theta.ln());
        let mut first = pair_with(yarn.fast.unwrap_or(32.0));
        let mut last = pair_with(yarn.slow.unwrap_or(1.0));
        if yarn.truncate != Some(false) {
            first = first.floor();
            last = last.ceil();
        }
        let first = first.max(0.0);
        let last = last.min(width - 1.0);
        let length = if first == last { 0.001 } else { last - first };
        let gain = yarn.gain.unwrap_or(Yarn::usual_gain(yarn.factor, 1.0));
        Self { gain, ..self.blend(yarn.factor, |pair, _| (pair as f32 - first) / length) }
    }

    /// Slows each pair by a factor of its own.
    pub(super) fn divided(self, factors: &[f32]) -> Result<Self, String> {
        if factors.len() != self.pairs() {
            return Err(format!("has {} rope factors for {} pairs of channels", factors.len(), self.pairs()));
        }
        Ok(Self { frequencies: self.frequencies.iter().zip(factors).map(|(a, b)| a / b).collect(), ..self })
    }

    /// Ding et al., "LongRoPE" (2024).
    pub(super) fn long(self, original_context: usize, short: &[f32], long: &[f32]) -> Result<Self, String> {
        let long = Some((original_context, self.clone().divided(long)?.frequencies));
        Ok(Self { long, ..self.divided(short)? })
    }

    /// `share` tells, of a pair's number and frequency, how much of the slowing it gets.
    fn blend(mut self, factor: f32, share: impl Fn(usize, f32) -> f32) -> Self {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let share = share(pair, *frequency).clamp(0.0, 1.0);
            *frequency = *frequency / factor * share + *frequency * (1.0 - share);
        }
        self
    }

    pub(super) fn pairs(&self) -> usize {
        self.frequencies.len()
    }

    pub(super) fn is_sound(&self) -> bool {
        let long = self.long.iter().flat_map(|(_, frequencies)| frequencies);
        self.frequencies.iter().chain(long).chain([&self.gain]).all(|number| number.is_finite() && *number > 0.0)
    }

    /// Chooses between LongRoPE's frequencies once. Going by a sequence's length instead would outdate its cache.
    pub(super) fn settle(&mut self, context: usize) {
        if let Some((_, long)) = self.long.take().filter(|&(original, _)| context > original) {
            self.frequencies = long;
        }
    }

    /// The cosines and then the sines at a position. The angles are f32, as in training.
    pub fn cos_sin(&self, position: usize) -> impl Iterator<Item = f32> {
        let angles = self.frequencies.iter().map(move |frequency| position as f32 * frequency);
        angles.clone().map(f32::cos).chain(angles.map(f32::sin)).map(|value| value * self.gain)
    }
}
