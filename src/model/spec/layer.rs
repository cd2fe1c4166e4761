//! The sizes and settings of one layer. Layers of one model may differ in all of them.

use crate::compute::Heads;

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct LayerSpec {
    pub mixer: MixerSpec,
    /// The width of the feed-forward part.
    pub hidden: usize,
}

/// How a layer mixes positions.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub enum MixerSpec {
    Attention(AttentionSpec),
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct AttentionSpec {
    pub heads: Heads,
    /// What the products of queries and keys are multiplied by.
    pub scale: f32,
    /// With a sliding window, a token attends to only this many positions, its own included.
    pub window: Option<usize>,
    /// Which of [`super::Spec::ropes`] rotates the queries and keys, if any does.
    pub rope: Option<usize>,
}

impl LayerSpec {
    /// The weights in its matrices, in a model of `dim` channels.
    pub fn parameters(&self, dim: usize) -> u64 {
        (self.mixer.projected_width() + self.mixer.output_width() + 3 * self.hidden) as u64 * dim as u64
    }
}

impl MixerSpec {
    /// The width of what its input projection gives.
    pub fn projected_width(&self) -> usize {
        match self {
            Self::Attention(attention) => attention.heads.projected_width(),
        }
    }

    /// The width of what its output projection reads.
    pub fn output_width(&self) -> usize {
        match self {
            Self::Attention(attention) => attention.heads.output_width(),
        }
    }

    pub fn attention(&self) -> Option<AttentionSpec> {
        match *self {
            Self::Attention(attention) => Some(attention),
        }
    }
}

impl AttentionSpec {
    /// Whether any position ever leaves its window, in a model with this `context`.
    pub fn slides_within(&self, context: usize) -> bool {
        self.window.is_some_and(|window| window < context)
    }

    /// How many positions a token attends to, if its sequence has this `length`.
    pub fn attended(&self, length: usize) -> usize {
        length.min(self.window.unwrap_or(length))
    }
}
