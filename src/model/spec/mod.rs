//! What a model computes, whichever file it came from.

mod config;
mod family;
mod gguf;
mod layer;
mod rope;

pub use family::Family;
pub use layer::{AttentionSpec, LayerSpec, MixerSpec};
pub use rope::Rope;

use super::Quant;
use crate::compute::{Heads, Pairing};
use crate::format::llama2c::Header;

/// The default context, where a model's own is longer.
const DEFAULT_CONTEXT: usize = 8192;
/// Far above any real model, and low enough that products of sizes cannot overflow.
const LARGEST_SIZE: usize = 1 << 20;
const MOST_LAYERS_OR_HEADS: usize = 1024;
/// Real models stay under 8.
const GREATEST_WIDENING: usize = 64;
const USUAL_THETA: f32 = 10_000.0;

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Spec {
    pub family: &'static Family,
    pub dim: usize,
    pub layers: Vec<LayerSpec>,
    pub vocabulary: usize,
    /// The positions that the model was trained on.
    pub context: usize,
    pub norm_epsilon: f32,
    /// The first is the usual one. A second serves the layers with a window.
    pub ropes: Vec<Rope>,
    pub pairing: Pairing,
    /// The output layer is the embedding table.
    pub tied: bool,
}

/// As a file gives them, not yet checked.
struct Sizes {
    dim: usize,
    hidden: usize,
    layers: usize,
    heads: Heads,
    vocabulary: usize,
    context: usize,
}

impl Spec {
    pub fn from_checkpoint(header: &Header) -> Result<Self, String> {
        let &Header { dim, hidden, layers, heads, kv_heads, vocabulary, context, tied, .. } = header;
        let heads = Heads { query: heads, key_value: kv_heads, size: header.head_size() };
        Ok(Self { tied, ..Self::plain(&family::LLAMA, Sizes { dim, hidden, layers, heads, vocabulary, context })? })
    }

    /// Checks the sizes, and gives the rest as Llama 2 has it.
    fn plain(family: &'static Family, sizes: Sizes) -> Result<Self, String> {
        let Sizes { dim, hidden, layers, heads, vocabulary, context } = sizes;
        let Heads { query, key_value, size } = heads;
        for (name, value, most) in [
            ("the model's width", dim, LARGEST_SIZE),
            ("the feed-forward width", hidden, LARGEST_SIZE),
            ("the vocabulary size", vocabulary, LARGEST_SIZE),
            ("the context length", context, u32::MAX as usize),
            ("the number of layers", layers, MOST_LAYERS_OR_HEADS),
            ("the number of heads", query, MOST_LAYERS_OR_HEADS),
            ("the number of key/value heads", key_value, query),
            ("the head size", size, 1024),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("gives {name} as {value}, which is not from 1 to {most}"));
            }
        }
        if !query.is_multiple_of(key_value) {
            return Err(format!("has {query} heads, which cannot share {key_value} key/value heads evenly"));
        }
        if !size.is_multiple_of(2) {
            return Err(format!("has heads of the odd size {size}, which cannot be rotated"));
        }
        let attention = AttentionSpec { heads, scale: (size as f32).sqrt().recip(), window: None, rope: Some(0) };
        Ok(Self {
            family,
            dim,
            layers: vec![LayerSpec { mixer: MixerSpec::Attention(attention), hidden }; layers],
            vocabulary,
            context,
            norm_epsilon: 1e-5,
            ropes: vec![Rope::new(USUAL_THETA, size)],
            pairing: Pairing::Adjacent,
            tied: false,
        })
    }

    /// The buffers of a pass go by the widths alone, so a model of a few channels could claim gigabytes in a small file.
    pub(super) fn check_proportions(&self) -> Result<(), String> {
        let dim = self.dim;
        let widest = self.widest(|layer| layer.hidden.max(layer.mixer.output_width()));
        if widest > GREATEST_WIDENING * dim {
            return Err(format!("widens {dim} channels to {widest}, but only {GREATEST_WIDENING} times is supported"));
        }
        Ok(())
    }

    /// Gives each layer its attention's settings, once the ropes are set, and checks all that is not a size.
    fn finish(mut self, scale: f32, window: Option<usize>, slides: &[bool], rotates: &[bool]) -> Result<Self, String> {
        let count = self.layers.len();
        let listed = slides.len().min(rotates.len());
        if listed < count {
            return Err(format!("has {count} layers, but gives the kinds of only {listed}"));
        }
        for ((layer, &slides), &rotates) in self.layers.iter_mut().zip(slides).zip(rotates) {
            let MixerSpec::Attention(attention) = &mut layer.mixer;
            attention.scale = scale;
            attention.window = window.filter(|&window| slides && window > 0);
            let rope = if attention.window.is_some() { self.ropes.len() - 1 } else { 0 };
            attention.rope = rotates.then_some(rope);
        }
        let faults = [
            ("an epsilon for its norms", (0.0..f32::INFINITY).contains(&self.norm_epsilon)),
            ("an attention scale", scale.is_normal()),
            ("a rope base or factor", self.ropes.iter().all(Rope::is_sound)),
        ];
        match faults.iter().find(|(_, sound)| !sound) {
            Some((name, _)) => Err(format!("gives {name} that is not a positive number")),
            None => Ok(self),
        }
    }

    /// For each layer, true unless it is the last of a `period`. A period of 0 has no last.
    fn all_but_every(&self, period: usize) -> Vec<bool> {
        (1..=self.layers.len()).map(|number| !number.is_multiple_of(period)).collect()
    }

    /// The model as it runs with the context that was asked for.
    pub(super) fn settled(mut self, asked: Option<usize>) -> Self {
        let context = self.context_for(asked);
        for rope in &mut self.ropes {
            rope.settle(context);
        }
        self
    }

    /// The weights in all matrices.
    pub fn parameters(&self) -> u64 {
        self.layer_parameters() + (if self.tied { 1 } else { 2 }) * self.vocabulary as u64 * self.dim as u64
    }

    /// Those of them that every token of a prompt is multiplied by.
    pub fn layer_parameters(&self) -> u64 {
        self.layers.iter().map(|layer| layer.parameters(self.dim)).sum()
    }

    /// About what the weights take, if they are stored in 16 bits.
    pub fn weight_bytes(&self, quant: Quant) -> u64 {
        let all = self.parameters();
        match quant {
            Quant::Stored => 2 * all,
            Quant::Auto | Quant::Q8 => all + all / 32,
            Quant::Q4 => all + all / 32 - self.layer_parameters() / 2,
        }
    }

    pub fn attention_layers(&self) -> impl Iterator<Item = AttentionSpec> {
        self.layers.iter().filter_map(|layer| layer.mixer.attention())
    }

    /// The greatest `width` of any layer.
    pub fn widest(&self, width: impl Fn(&LayerSpec) -> usize) -> usize {
        self.layers.iter().map(width).max().unwrap_or(0)
    }

    /// The share of a KV cache of every position that a token reads, if its sequence has this `length`.
    pub fn attended_share(&self, length: usize) -> f64 {
        let width = |layer: &AttentionSpec| layer.heads.key_columns().len();
        let attended: usize = self.attention_layers().map(|layer| width(&layer) * layer.attended(length)).sum();
        let all: usize = self.attention_layers().map(|layer| width(&layer) * length).sum();
        attended as f64 / all.max(1) as f64
    }

    /// The context to run with, given the one asked for.
    pub fn context_for(&self, asked: Option<usize>) -> usize {
        asked.unwrap_or(DEFAULT_CONTEXT).min(self.context)
    }
}
