//! Which tensors a model has, and what each kind of file calls them.

use std::sync::Arc;

use super::layers::{Attention, Block, FeedForward, GatedMlp, Mixer, Norms, RmsNorm};
use super::weights::{InFiles, Weights};
use super::{AttentionSpec, LayerSpec, LoadError, MixerSpec, Source, Spec};
use crate::format::gguf::Gguf;
use crate::format::llama2c::{Checkpoint, Section};
use crate::format::safetensors::Shards;
use crate::format::{FileError, MappedFile, Stack, Tensor};

/// Where transformers puts the layers and the output layer: in models of text alone, and in the two layouts of those
/// that also see images.
const PREFIXES: [[&str; 2]; 3] =
    [["model.", ""], ["language_model.model.", "language_model."], ["model.language_model.", ""]];

/// In safetensors, and in GGUF.
type Names = [&'static str; 2];

const QKV: [Names; 3] =
    [["self_attn.q_proj", "attn_q"], ["self_attn.k_proj", "attn_k"], ["self_attn.v_proj", "attn_v"]];
const QK_NORM: [Names; 2] = [["self_attn.q_norm", "attn_q_norm"], ["self_attn.k_norm", "attn_k_norm"]];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Safetensors,
    Gguf,
}

/// A tensor that a file must have.
#[derive(Clone)]
pub struct Wanted {
    name: String,
    pub shape: Vec<usize>,
    /// To be added to each number of a vector.
    offset: f32,
}

/// Each matrix and vector as the tensors that are joined to make it.
pub type Manifest = Weights<Vec<Wanted>, Vec<Wanted>>;

/// Names the tensors under one prefix of a file.
struct Scope<'a> {
    spec: &'a Spec,
    naming: Naming,
    has: &'a dyn Fn(&str) -> bool,
    prefix: String,
}

impl Scope<'_> {
    fn tensor(&self, names: Names, ending: &str, shape: &[usize]) -> Wanted {
        let name = format!("{}{}.{ending}", self.prefix, names[self.naming as usize]);
        Wanted { name, shape: shape.to_vec(), offset: 0.0 }
    }

    fn matrix(&self, names: Names, shape: [usize; 2]) -> Vec<Wanted> {
        vec![self.tensor(names, "weight", &shape)]
    }

    fn norm(&self, names: Names, width: usize) -> RmsNorm<Vec<Wanted>> {
        let offset = if self.naming == Naming::Gguf { 0.0 } else { self.spec.family.gain_offset };
        let gain = vec![Wanted { offset, ..self.tensor(names, "weight", &[width]) }];
        RmsNorm { gain, epsilon: self.spec.norm_epsilon }
    }

    fn norms(&self, pre: Names, post: Names) -> Norms<Vec<Wanted>> {
        let &Spec { family, dim, .. } = self.spec;
        Norms { pre: self.norm(pre, dim), post: family.post_norms.then(|| self.norm(post, dim)) }
    }

    fn block(&self, layer: &LayerSpec) -> Block<Vec<Wanted>, Vec<Wanted>> {
        // In transformers, what `post_attention_layernorm` means depends on the family.
        let before = if self.spec.family.post_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
        Block {
            mixer_norms: self
                .norms(["input_layernorm", "attn_norm"], ["post_attention_layernorm", "post_attention_norm"]),
            mixer: match layer.mixer {
                MixerSpec::Attention(attention) => Mixer::Attention(self.attention(attention)),
            },
            feed_forward_norms: self.norms([before, "ffn_norm"], ["post_feedforward_layernorm", "post_ffw_norm"]),
            feed_forward: FeedForward::Dense(self.mlp(layer.hidden)),
        }
    }

    fn attention(&self, spec: AttentionSpec) -> Attention<Vec<Wanted>, Vec<Wanted>> {
        let &Spec { family, dim, .. } = self.spec;
        let heads = spec.heads;
        let qkv = |ending, columns: &[usize]| {
            let part = |(names, rows)| self.tensor(names, ending, &[&[rows], columns].concat());
            let fused = part((["self_attn.qkv_proj", "attn_qkv"], heads.projected_width()));
            let rows = [heads.query, heads.key_value, heads.key_value].map(|count| count * heads.size);
            if family.fused || (self.has)(&fused.name) {
                vec![fused]
            } else {
                QKV.into_iter().zip(rows).map(part).collect()
            }
        };
        Attention {
            spec,
            qkv: qkv("weight", &[dim]),
            qkv_bias: family.qkv_bias.then(|| qkv("bias", &[])),
            qk_norm: family.qk_norm.then(|| QK_NORM.map(|names| self.norm(names, heads.size))),
            output: self.matrix(["self_attn.o_proj", "attn_output"], [dim, heads.output_width()]),
        }
    }

    fn mlp(&self, hidden: usize) -> GatedMlp<Vec<Wanted>> {
        let &Spec { family, dim, .. } = self.spec;
        let gate_up = if family.fused {
            self.matrix(["mlp.gate_up_proj", "ffn_up"], [2 * hidden, dim])
        } else {
            let separate = [["mlp.gate_proj", "ffn_gate"], ["mlp.up_proj", "ffn_up"]];
            separate.map(|names| self.matrix(names, [hidden, dim])).concat()
        };
        let down = self.matrix(["mlp.down_proj", "ffn_down"], [dim, hidden]);
        GatedMlp { activation: family.activation, gate_up, down }
    }
}

impl Manifest {
    /// Where files differ in their names, `has` tells which this one uses.
    pub fn of(spec: &Spec, naming: Naming, has: &dyn Fn(&str) -> bool) -> Self {
        let prefixes = PREFIXES.into_iter().find(|[body, _]| has(&format!("{body}norm.weight")));
        let [body, head] = if naming == Naming::Gguf { [""; 2] } else { prefixes.unwrap_or(PREFIXES[0]) };
        let scope = |prefix: &str| Scope { spec, naming, has, prefix: prefix.into() };
        let layers = ["layers", "blk"][naming as usize];
        let block = |(index, layer)| scope(&format!("{body}{layers}.{index}.")).block(layer);
        let table = [spec.vocabulary, spec.dim];
        let embedding = scope(body).matrix(["embed_tokens", "token_embd"], table);
        let output = scope(head).matrix(["lm_head", "output"], table);
        // A file needs only one of two tied tensors, and exporters differ in which they keep.
        let only_output = spec.tied && !has(&embedding[0].name) && has(&output[0].name);
        Self {
            embedding: if only_output { output.clone() } else { embedding },
            blocks: spec.layers.iter().enumerate().map(block).collect(),
            norm: scope(body).norm(["norm", "output_norm"], spec.dim),
            output: (!spec.tied).then_some(output),
        }
    }

    pub fn names(self) -> Vec<String> {
        let mut matrices = Vec::new();
        let mut vectors = Vec::new();
        self.map_all(|parts, _| matrices.extend(parts), |parts| vectors.extend(parts));
        matrices.into_iter().chain(vectors).map(|wanted| wanted.name).collect()
    }

    fn read(self, tensor: impl Fn(&str, &[usize]) -> Result<Tensor, FileError>) -> Result<InFiles, FileError> {
        let find = |wanted: &Wanted| tensor(&wanted.name, &wanted.shape);
        let matrix = |parts: Vec<_>, _| Ok(Stack::new(parts.iter().map(find).collect::<Result<Vec<_>, _>>()?));
        self.try_map(matrix, |parts| {
            parts.iter().try_fold(Vec::new(), |mut values, part| {
                values.extend(find(part)?.to_vec().iter().map(|value| value + part.offset));
                Ok(values)
            })
        })
    }
}

/// Weights that still lie in their files.
pub struct Stored {
    pub weights: InFiles,
    pub files: Vec<Arc<MappedFile>>,
    /// What the file calls its mix of types, such as `Q4_K_M`.
    pub kind: Option<&'static str>,
}

impl Stored {
    pub fn open(source: &Source, spec: &Spec) -> Result<Self, LoadError> {
        Ok(match source {
            Source::Folder(folder) => {
                let shards = Shards::open(folder)?;
                let manifest = Manifest::of(spec, Naming::Safetensors, &|name| shards.has(name));
                let weights = manifest.read(|name, shape| shards.tensor(name, shape))?;
                Self { weights, files: shards.files(), kind: None }
            }
            Source::Gguf(path) => {
                let gguf = Gguf::open(path)?;
                if Spec::from_whole_gguf(&gguf)? != *spec {
                    return Err(gguf.files()[0].changed().into());
                }
                gguf.check_ranges()?;
                let manifest = Manifest::of(spec, Naming::Gguf, &|name| gguf.has(name));
                let weights = manifest.read(|name, shape| gguf.tensor(name, shape))?;
                Self { weights, files: gguf.files(), kind: gguf.header().file_type() }
            }
            Source::Checkpoint { path, .. } => {
                let checkpoint = Checkpoint::open(path)?;
                if Spec::from_checkpoint(&checkpoint.header).as_ref() != Ok(spec) {
                    return Err(checkpoint.file.changed().into());
                }
                Self { weights: from_checkpoint(&checkpoint, spec)?, files: vec![checkpoint.file], kind: None }
            }
        })
    }
}

fn from_checkpoint(checkpoint: &Checkpoint, spec: &Spec) -> Result<InFiles, FileError> {
    use Section::*;
    let norm = |tensor: Tensor| RmsNorm { gain: tensor.to_vec(), epsilon: spec.norm_epsilon };
    let block = |(index, attention)| {
        let tensor = |section| checkpoint.tensor(section, index);
        Ok(Block {
            mixer_norms: Norms { pre: norm(tensor(AttentionNorm)?), post: None },
            mixer: Mixer::Attention(Attention {
                spec: attention,
                qkv: Stack::new([tensor(Query)?, tensor(Key)?, tensor(Value)?]),
                qkv_bias: None,
                qk_norm: None,
                output: Stack::new([tensor(AttentionOutput)?]),
            }),
            feed_forward_norms: Norms { pre: norm(tensor(FeedForwardNorm)?), post: None },
            feed_forward: FeedForward::Dense(GatedMlp {
                activation: spec.family.activation,
                gate_up: Stack::new([tensor(Gate)?, tensor(Up)?]),
                down: Stack::new([tensor(Down)?]),
            }),
        })
    };
    let table = |section| checkpoint.tensor(section, 0).map(|tensor| Stack::new([tensor]));
    Ok(Weights {
        embedding: table(Embedding)?,
        blocks: spec.attention_layers().enumerate().map(block).collect::<Result<_, FileError>>()?,
        norm: norm(checkpoint.tensor(FinalNorm, 0)?),
        output: (!checkpoint.header.tied).then(|| table(Output)).transpose()?,
    })
}
