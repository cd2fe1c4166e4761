//! Which tensors a model has, and what each kind of file calls them.

use std::sync::Arc;

use super::weights::{InFiles, Layer, Weights};
use super::{LoadError, Source, Spec};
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
const HEAD_NORMS: [Names; 2] = [["self_attn.q_norm", "attn_q_norm"], ["self_attn.k_norm", "attn_k_norm"]];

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

impl Manifest {
    /// Where files differ in their names, `has` tells which this one uses.
    pub fn of(spec: &Spec, naming: Naming, has: &dyn Fn(&str) -> bool) -> Self {
        let &Spec { family, dim, hidden, vocabulary, heads, .. } = spec;
        let prefixes = PREFIXES.into_iter().find(|[body, _]| has(&format!("{body}norm.weight")));
        let [body, head] = if naming == Naming::Gguf { [""; 2] } else { prefixes.unwrap_or(PREFIXES[0]) };
        let offset = if naming == Naming::Gguf { 0.0 } else { family.gain_offset };
        let wanted = |prefix: &str, names: Names, ending: &str, shape: &[usize]| Wanted {
            name: format!("{prefix}{}.{ending}", names[naming as usize]),
            shape: shape.to_vec(),
            offset: if ending == "weight" { offset } else { 0.0 },
        };
        let layer = |index: usize| {
            let prefix = &format!("{body}{}.{index}.", ["layers", "blk"][naming as usize]);
            let weight = |names, shape: &[usize]| vec![wanted(prefix, names, "weight", shape)];
            let qkv = |ending, columns: &[usize]| {
                let part = |(names, rows)| wanted(prefix, names, ending, &[&[rows], columns].concat());
                let fused = part((["self_attn.qkv_proj", "attn_qkv"], heads.projected_width()));
                let rows = [heads.query, heads.key_value, heads.key_value].map(|count| count * heads.size);
                if family.fused || has(&fused.name) {
                    vec![fused]
                } else {
                    QKV.into_iter().zip(rows).map(part).collect()
                }
            };
            let gate_up = if family.fused {
                weight(["mlp.gate_up_proj", "ffn_up"], &[2 * hidden, dim])
            } else {
                [["mlp.gate_proj", "ffn_gate"], ["mlp.up_proj", "ffn_up"]]
                    .map(|names| weight(names, &[hidden, dim]))
                    .concat()
            };
            let post_norm = |names| family.post_norms.then(|| weight(names, &[dim]));
            // In transformers, what `post_attention_layernorm` means depends on the family.
            let before = if family.post_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
            Layer {
                attention_norm: weight(["input_layernorm", "attn_norm"], &[dim]),
                qkv: qkv("weight", &[dim]),
                qkv_bias: family.qkv_bias.then(|| qkv("bias", &[])),
                head_norms: family.head_norms.then(|| HEAD_NORMS.map(|names| weight(names, &[heads.size]))),
                attention_output: weight(["self_attn.o_proj", "attn_output"], &[dim, heads.output_width()]),
                attention_post_norm: post_norm(["post_attention_layernorm", "post_attention_norm"]),
                feed_forward_norm: weight([before, "ffn_norm"], &[dim]),
                gate_up,
                down: weight(["mlp.down_proj", "ffn_down"], &[dim, hidden]),
                feed_forward_post_norm: post_norm(["post_feedforward_layernorm", "post_ffw_norm"]),
            }
        };
        let embedding = wanted(body, ["embed_tokens", "token_embd"], "weight", &[vocabulary, dim]);
        let output = wanted(head, ["lm_head", "output"], "weight", &[vocabulary, dim]);
        // A file needs only one of two tied tensors, and exporters differ in which they keep.
        let only_output = spec.tied && !has(&embedding.name) && has(&output.name);
        Self {
            embedding: vec![if only_output { output.clone() } else { embedding }],
            layers: (0..spec.layers.len()).map(layer).collect(),
            norm: vec![wanted(body, ["norm", "output_norm"], "weight", &[dim])],
            output: (!spec.tied).then(|| vec![output]),
        }
    }

    pub fn names(self) -> Vec<String> {
        let (mut matrices, mut vectors) = (Vec::new(), Vec::new());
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
                Self { weights: from_checkpoint(&checkpoint)?, files: vec![checkpoint.file], kind: None }
            }
        })
    }
}

fn from_checkpoint(checkpoint: &Checkpoint) -> Result<InFiles, FileError> {
    use Section::*;
    let layer = |index| {
        let tensor = |section| checkpoint.tensor(section, index);
        Ok(Layer {
            attention_norm: tensor(AttentionNorm)?.to_vec(),
            qkv: Stack::new([tensor(Query)?, tensor(Key)?, tensor(Value)?]),
            attention_output: Stack::new([tensor(AttentionOutput)?]),
            feed_forward_norm: tensor(FeedForwardNorm)?.to_vec(),
            gate_up: Stack::new([tensor(Gate)?, tensor(Up)?]),
            down: Stack::new([tensor(Down)?]),
            qkv_bias: None,
            head_norms: None,
            attention_post_norm: None,
            feed_forward_post_norm: None,
        })
    };
    let table = |section| checkpoint.tensor(section, 0).map(|tensor| Stack::new([tensor]));
    Ok(Weights {
        embedding: table(Embedding)?,
        layers: (0..checkpoint.header.layers).map(layer).collect::<Result<_, FileError>>()?,
        norm: checkpoint.tensor(FinalNorm, 0)?.to_vec(),
        output: (!checkpoint.header.tied).then(|| table(Output)).transpose()?,
    })
}
