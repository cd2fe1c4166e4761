//! The metadata of a GGUF file, read as llama.cpp reads it. `docs/families.md` has the exceptions.

use std::collections::{BTreeMap, BTreeSet};

use super::config::unknown_scaling;
use super::rope::Yarn;
use super::{Family, Rope, Sizes, Spec, USUAL_THETA};
use crate::compute::Heads;
use crate::format::FileError;
use crate::format::gguf::{Gguf, Header, TensorInfo, Value};
use crate::model::tensors::{Manifest, Naming};

/// Llama 3's, then LongRoPE's. Each has what the frequencies are divided by.
const ROPE_TENSORS: [&str; 3] = ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];
/// The parts for images, which Ollama keeps in the same file.
const VISION_PREFIXES: [&str; 2] = ["v.", "mm."];
/// Settings that we do not implement, each with the value at which it does nothing.
const UNSUPPORTED: [(&str, f32); 15] = [
    ("expert_count", 0.0),
    ("pooling_type", 0.0),
    ("nextn_predict_layers", 0.0),
    ("attn_logit_softcapping", 0.0),
    ("final_logit_softcapping", 0.0),
    ("logit_scale", 1.0),
    ("embedding_scale", 1.0),
    ("residual_scale", 1.0),
    ("attention.causal", 1.0),
    ("attention.scale", 0.0),
    ("attention.max_alibi_bias", 0.0),
    ("attention.clamp_kqv", 0.0),
    ("rope.dimension_sections", 0.0),
    ("rope.scaling.yarn_ext_factor", 1.0),
    ("rope.scaling.yarn_log_multiplier", 0.0),
];
/// GGUF does not hold Gemma's query scale, so the one model that has another is known by its depth.
const GEMMA_27B_LAYERS: usize = 62;
const GEMMA_1B_LAYERS: i128 = 26;

/// The keys of one architecture.
struct Metadata<'a> {
    header: &'a Header,
    family: &'static Family,
}

impl<'a> Metadata<'a> {
    fn of(header: &'a Header) -> Result<Self, String> {
        let architecture = header.get("general.architecture").text().unwrap_or("none");
        let kind = match (header.get("general.type").text(), architecture) {
            (Some("adapter"), _) => "a LoRA adapter",
            (Some("mmproj"), _) | (_, "clip") => "an mmproj file, for images or sound",
            (Some("imatrix"), _) => "an importance matrix",
            _ => return Ok(Self { header, family: Family::of_architecture(architecture)? }),
        };
        Err(format!("is {kind}, and not a model that can run; take the model's own file"))
    }

    fn value(&self, key: &str) -> Value<'a> {
        let stated = self.header.get(&format!("{}.{key}", self.family.architecture));
        if self.family.architecture == "gemma3" { self.as_ollama_means(key, stated) } else { stated }
    }

    /// Ollama converts Gemma 3 in its own way: some keys have other names, and it mends two mistakes as it loads.
    fn as_ollama_means(&self, key: &str, stated: Value<'a>) -> Value<'a> {
        let other = |key: &str| self.header.get(&format!("gemma3.{key}"));
        let has = |key| other(key) != Value::Absent;
        match (key, stated) {
            ("rope.freq_base", Value::Absent) if has("rope.global.freq_base") => other("rope.global.freq_base"),
            ("rope.freq_base_swa", Value::Absent) => other("rope.local.freq_base"),
            ("rope.scaling.yarn_beta_fast", Value::Absent) => other("rope.scaling.beta_fast"),
            ("rope.scaling.yarn_beta_slow", Value::Absent) => other("rope.scaling.beta_slow"),
            ("rope.scaling.factor", Value::Absent) if has("vision.block_count") => Value::Float(8.0),
            ("final_logit_softcapping", _)
                if has("rope.local.freq_base") && other("block_count") == Value::Integer(GEMMA_1B_LAYERS) =>
            {
                Value::Absent
            }
            _ => stated,
        }
    }

    /// A key that is there must be of the kind that `read` takes.
    fn get<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<Option<T>, String> {
        let fault = || format!("gives {}.{key} in a form that is not supported", self.family.architecture);
        Some(self.value(key)).filter(|&value| value != Value::Absent).map(|v| read(v).ok_or_else(fault)).transpose()
    }

    fn size(&self, key: &str) -> Result<Option<usize>, String> {
        self.get(key, Value::integer)
    }

    fn float(&self, key: &str) -> Result<Option<f32>, String> {
        self.get(key, Value::float)
    }

    fn need(&self, key: &str) -> Result<usize, String> {
        self.size(key)?.ok_or_else(|| format!("does not give {}.{key}", self.family.architecture))
    }

    /// What the family's `config.json` would have by default.
    fn usual(&self, key: &str) -> Option<f32> {
        self.family.defaults().get(key)?.as_f64().map(|number| number as f32)
    }

    /// A flag for each layer, from a list or from a period. Without a usual period, the family has no such pattern.
    fn pattern(&self, spec: &Spec, key: &str, usual: &str) -> Result<Option<Vec<bool>>, String> {
        let Some(period) = self.usual(usual) else { return Ok(None) };
        let flag = |value: Value| value.flag().or(value.integer().map(|number: u8| number != 0));
        let given = self.get(key, |value| match value.array() {
            Some(flags) => flags.map(flag).collect(),
            None => value.integer().map(|period| spec.all_but_every(period)),
        })?;
        Ok(given.or_else(|| Some(spec.all_but_every(period as usize))))
    }

    fn refuse_unsupported(&self) -> Result<(), String> {
        let does_something = |&&(key, idle): &&(&str, f32)| match self.value(key) {
            Value::Absent => false,
            value => value.float().or(value.flag().map(f32::from)) != Some(idle),
        };
        let refusal =
            |(key, _): &(&str, f32)| format!("sets {}.{key}, which is not supported", self.family.architecture);
        UNSUPPORTED.iter().find(does_something).map(refusal).map_or(Ok(()), Err)
    }

    fn original_context(&self, spec: &Spec) -> Result<usize, String> {
        Ok(self.size("rope.scaling.original_context_length")?.filter(|&length| length > 0).unwrap_or(spec.context))
    }

    fn ropes(&self, spec: &Spec, head_size: usize) -> Result<Vec<Rope>, String> {
        let width = self.size("rope.dimension_count")?.unwrap_or(head_size);
        let theta = self.float("rope.freq_base")?.unwrap_or(self.usual("rope_theta").unwrap_or(USUAL_THETA));
        let factor = self.float("rope.scaling.factor")?.or(self.float("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        let rope = Rope::checked(theta, width, head_size)?;
        let mut ropes = vec![match self.get("rope.scaling.type", Value::text)?.unwrap_or("linear") {
            "none" => rope,
            "linear" | "longrope" => rope.linear(factor),
            "yarn" => {
                let yarn = Yarn {
                    factor,
                    original_context: self.original_context(spec)?,
                    fast: self.float("rope.scaling.yarn_beta_fast")?,
                    slow: self.float("rope.scaling.yarn_beta_slow")?,
                    truncate: self.get("rope.scaling.yarn_truncate", Value::flag)?,
                    gain: self.float("rope.scaling.yarn_attn_factor")?,
                };
                rope.yarn(theta, yarn)
            }
            kind => return Err(unknown_scaling(kind)),
        }];
        ropes[0].gain *= self.float("rope.scaling.attn_factor")?.unwrap_or(1.0);
        if let Some(usual) = self.usual("rope_local_base_freq") {
            ropes.push(Rope::checked(self.float("rope.freq_base_swa")?.unwrap_or(usual), width, head_size)?);
        }
        Ok(ropes)
    }

    /// All but the factors that tensors hold.
    fn spec(&self, tensors: &BTreeMap<&str, &TensorInfo>) -> Result<Spec, String> {
        self.refuse_unsupported()?;
        let dim = self.need("embedding_length")?;
        let query = self.need("attention.head_count")?;
        let size = self.size("attention.key_length")?.unwrap_or(dim / query.max(1));
        if let Some(other) = self.size("attention.value_length")?.filter(|&other| other != size) {
            return Err(format!("has keys of size {size} and values of size {other}, which is not supported"));
        }
        let rows = tensors.get("token_embd.weight").and_then(|table| table.shape.first().copied());
        let tokens = || self.header.get("tokenizer.ggml.tokens").array().map(|tokens| tokens.len());
        let sizes = Sizes {
            dim,
            hidden: self.need("feed_forward_length")?,
            layers: self.need("block_count")?,
            heads: Heads { query, key_value: self.size("attention.head_count_kv")?.unwrap_or(query), size },
            vocabulary: rows.or_else(tokens).unwrap_or(0),
            context: self.need("context_length")?,
        };
        let mut spec = Spec {
            norm_epsilon: self.float("attention.layer_norm_rms_epsilon")?.unwrap_or(1e-6),
            pairing: self.family.pairing_in_gguf,
            tied: !tensors.contains_key("output.weight"),
            ..Spec::plain(self.family, sizes)?
        };
        let is_gemma_27b = self.usual("query_pre_attn_scalar").is_some() && spec.layers.len() == GEMMA_27B_LAYERS;
        let scale = (if is_gemma_27b { dim / query } else { size } as f32).sqrt().recip();
        spec.ropes = self.ropes(&spec, size)?;
        refuse_strange_tensors(&spec, tensors)?;

        let all = spec.all_but_every(0);
        let slides = self.pattern(&spec, "attention.sliding_window_pattern", "sliding_window_pattern")?;
        let rotates = self.pattern(&spec, "attention.rope_pattern", "no_rope_layer_interval")?;
        let window = if slides.is_some() { self.size("attention.sliding_window")? } else { None };
        spec.finish(scale, window, slides.as_ref().unwrap_or(&all), rotates.as_ref().unwrap_or(&all))
    }
}

/// A tensor that the pass would leave out is one that should have changed its result.
fn refuse_strange_tensors(spec: &Spec, tensors: &BTreeMap<&str, &TensorInfo>) -> Result<(), String> {
    let manifest = Manifest::of(spec, Naming::Gguf, &|name| tensors.contains_key(name));
    let known: BTreeSet<_> = manifest.names().into_iter().chain(ROPE_TENSORS.map(String::from)).collect();
    for (&name, tensor) in tensors {
        if known.contains(name) {
            tensor.encoding()?;
        } else if !VISION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(format!("has the tensor {name:?}, which is not supported in a {} model", spec.family.name));
        }
    }
    Ok(())
}

impl Spec {
    /// Reads the header of a GGUF file, or of its first part. What would be run wrongly is refused by name.
    ///
    /// That is enough to judge a model, and not to run it: the rope's factors are tensors, and a later part may hold an
    /// output layer.
    pub fn from_gguf(header: &Header) -> Result<Self, String> {
        Metadata::of(header)?.spec(&header.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect())
    }

    pub(in crate::model) fn from_whole_gguf(gguf: &Gguf) -> Result<Self, FileError> {
        let refuse = |problem: String| gguf.error(problem);
        let metadata = Metadata::of(gguf.header()).map_err(refuse)?;
        let tensors = gguf.tensors().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        let mut spec = metadata.spec(&tensors).map_err(refuse)?;

        let [fixed, short, long] = ROPE_TENSORS;
        let rope = spec.ropes[0].clone();
        let factors = |name| gguf.tensor(name, &[spec.ropes[0].pairs()]).map(|tensor| tensor.to_vec());
        let rope = if gguf.has(fixed) {
            rope.divided(&factors(fixed)?)
        } else if gguf.has(short) || gguf.has(long) {
            rope.long(metadata.original_context(&spec).map_err(refuse)?, &factors(short)?, &factors(long)?)
        } else {
            Ok(rope)
        };
        spec.ropes[0] = rope.map_err(refuse)?;
        if spec.ropes[0].is_sound() { Ok(spec) } else { Err(gguf.error("has damaged rope factors; download it again")) }
    }
}
