//! A `config.json`, in the spelling of transformers 4 or 5.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::rope::Yarn;
use super::{Family, Rope, Sizes, Spec, USUAL_THETA};
use crate::compute::{Activation, Heads, Pairing};

/// transformers ignores these in a family that does not have them.
const OWN_SETTINGS: [&str; 8] = [
    "sliding_window",
    "use_sliding_window",
    "max_window_layers",
    "sliding_window_pattern",
    "no_rope_layers",
    "no_rope_layer_interval",
    "rope_local_base_freq",
    "query_pre_attn_scalar",
];

/// Objects, of which the first that gives a key counts.
struct Settings<'a>(Vec<&'a Value>);

impl Settings<'_> {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.0.iter().map(|object| &object[key]).find(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|error| format!("has a bad {key}: {error}"))
    }

    fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.get(key)?.ok_or_else(|| format!("does not describe a model: it has no {key}"))
    }
}

impl Spec {
    /// Reads a `config.json`. A setting that would be run wrongly is refused by name.
    pub fn from_config(json: &str) -> Result<Self, String> {
        let file: Map<_, _> = serde_json::from_str(json).map_err(|error| format!("is not valid JSON: {error}"))?;
        let family = Family::of_model_type(file.get("model_type").and_then(Value::as_str).unwrap_or("llama"))?;
        let json = with_defaults(family, file);
        refuse_unsupported(family, &json)?;

        let config = Settings(vec![&json]);
        let dim: usize = config.need("hidden_size")?;
        let query = config.need("num_attention_heads")?;
        let size = config.get("head_dim")?.or(dim.checked_div(query)).unwrap_or(0);
        let sizes = Sizes {
            dim,
            hidden: config.need("intermediate_size")?,
            layers: config.need("num_hidden_layers")?,
            heads: Heads { query, key_value: config.get("num_key_value_heads")?.unwrap_or(query), size },
            vocabulary: config.need("vocab_size")?,
            context: config.need("max_position_embeddings")?,
        };
        let mut spec = Self {
            norm_epsilon: config.get("rms_norm_eps")?.unwrap_or(1e-6),
            pairing: Pairing::Halves,
            tied: config.get("tie_word_embeddings")?.unwrap_or(false),
            ..Self::plain(family, sizes)?
        };
        spec.ropes = ropes(&spec, size, &json)?;
        let rotates = match config.get::<Vec<u8>>("no_rope_layers")? {
            // Despite the name, a 1 stands for a layer that has rope.
            Some(flags) => flags.iter().map(|&flag| flag != 0).collect(),
            None => spec.all_but_every(config.get("no_rope_layer_interval")?.unwrap_or(0)),
        };
        let window = config.get("sliding_window")?.filter(|_| json["use_sliding_window"] != false);
        let slides = sliding_layers(&spec, &config, &rotates)?;
        let scale = config.get("query_pre_attn_scalar")?.unwrap_or(size as f32).sqrt().recip();
        spec.finish(scale, window, &slides, &rotates)
    }
}

/// One flat object. A model that also sees images keeps the settings for text in an object of their own.
fn with_defaults(family: &Family, mut file: Map<String, Value>) -> Value {
    let mut settings = family.defaults();
    if let Some(Value::Object(text)) = file.remove("text_config") {
        file.extend(text.into_iter().filter(|(key, _)| key != "architectures"));
    }
    file.retain(|key, _| settings.contains_key(key) || !OWN_SETTINGS.contains(&key.as_str()));
    settings.extend(file);
    settings.into()
}

fn refuse_unsupported(family: &Family, json: &Value) -> Result<(), String> {
    let generates = |class: &&Value| {
        class.as_str().is_some_and(|class| class.ends_with("CausalLM") || class.ends_with("ConditionalGeneration"))
    };
    if let Some(class) = json["architectures"].get(0).filter(|class| !generates(class)) {
        return Err(format!("describes a {class}, which does not write text"));
    }
    if let Some(quantization) = ["quantization_config", "quantization"].iter().find(|key| json[key].is_object()) {
        let method = json[quantization]["quant_method"].as_str().unwrap_or("an unnamed method");
        return Err(format!("is quantized by {method}, which is not supported; take the original or a GGUF file"));
    }
    let activation = match family.activation {
        Activation::Silu => ("hidden_act", json!("silu")),
        Activation::Gelu => ("hidden_activation", json!("gelu_pytorch_tanh")),
    };
    let switches = ["attention_bias", "mlp_bias", "rope_interleaved", "use_bidirectional_attention"];
    let switches = switches.map(|key| (key, json!(false)));
    let absent = ["attn_logit_softcapping", "final_logit_softcapping", "num_local_experts", "num_experts"];
    for (key, only) in switches.into_iter().chain(absent.map(|key| (key, Value::Null))).chain([activation]) {
        // Qwen2 has its biases whatever the file says.
        if !(json[key].is_null() || json[key] == only || key == "attention_bias" && family.qkv_bias) {
            return Err(format!("gives {key} as {}, but only {only} is supported", json[key]));
        }
    }
    Ok(())
}

fn sliding_layers(spec: &Spec, config: &Settings, rotates: &[bool]) -> Result<Vec<bool>, String> {
    if let Some(kinds) = config.get::<Vec<String>>("layer_types")? {
        let slides = |kind: &String| match kind.as_str() {
            "full_attention" => Ok(false),
            "sliding_attention" => Ok(true),
            _ => Err(format!("has layers of the kind {kind:?}, which is not supported")),
        };
        return kinds.iter().map(slides).collect();
    }
    // Where some layers go without rope, only those slide.
    if config.get::<usize>("no_rope_layer_interval")?.is_some() {
        return Ok(rotates.iter().map(|rotates| !rotates).collect());
    }
    let mut slides = spec.all_but_every(config.get("sliding_window_pattern")?.unwrap_or(0));
    slides.iter_mut().take(config.get("max_window_layers")?.unwrap_or(0)).for_each(|slides| *slides = false);
    Ok(slides)
}

/// The old spelling has `rope_scaling` and loose keys. The new has `rope_parameters`, for each kind of layer or for all.
fn ropes(spec: &Spec, head_size: usize, json: &Value) -> Result<Vec<Rope>, String> {
    let new = &json["rope_parameters"];
    let mut ropes = vec![rope(spec, head_size, vec![&json["rope_scaling"], &new["full_attention"], new], json)?];
    let local_base = json!({"rope_theta": json["rope_local_base_freq"]});
    if new["sliding_attention"].is_object() || !local_base["rope_theta"].is_null() {
        ropes.push(rope(spec, head_size, vec![&new["sliding_attention"], &local_base], json)?);
    }
    Ok(ropes)
}

fn rope(spec: &Spec, head_size: usize, objects: Vec<&Value>, json: &Value) -> Result<Rope, String> {
    let kind = objects.iter().flat_map(|object| [&object["rope_type"], &object["type"]]).find(|kind| !kind.is_null());
    let kind = kind.map_or("default", |kind| kind.as_str().unwrap_or_default());
    let original = Settings([&[json], &objects[..]].concat()).get("original_max_position_embeddings")?;
    let original_context = original.unwrap_or(spec.context);
    let config = Settings([&objects[..], &[json]].concat());

    let share: f64 = config.get("partial_rotary_factor")?.unwrap_or(1.0);
    if share != 1.0 && !spec.family.defaults().contains_key("partial_rotary_factor") {
        return Err(format!("gives partial_rotary_factor as {share}, but only 1 is supported in this family"));
    }
    let theta = config.get("rope_theta")?.unwrap_or(USUAL_THETA);
    let rope = Rope::checked(theta, (head_size as f64 * share) as usize, head_size)?;
    let factor = config.get("factor")?.unwrap_or(spec.context as f32 / original_context as f32);
    let gain: Option<f32> = config.get("attention_factor")?;
    let long_factors: Option<Vec<f32>> = config.get("long_factor")?;
    Ok(match (kind, long_factors) {
        ("default", _) => rope,
        ("linear", _) => rope.linear(config.need("factor")?),
        ("llama3", _) => {
            let slow = config.need("low_freq_factor")?;
            let fast = config.need("high_freq_factor")?;
            rope.llama3(config.need("factor")?, original_context, slow, fast)
        }
        ("yarn", None) => {
            let nonzero = |key| config.get::<f32>(key).map(|number| number.filter(|&number| number != 0.0));
            let weights = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
            let gain = gain.or(weights.map(|(a, b)| Yarn::usual_gain(factor, a) / Yarn::usual_gain(factor, b)));
            let fast = nonzero("beta_fast")?;
            let slow = nonzero("beta_slow")?;
            let truncate = config.get("truncate")?;
            rope.yarn(theta, Yarn { factor, original_context, fast, slow, truncate, gain })
        }
        // Phi-3's first files had the other two names for it.
        ("longrope" | "su" | "yarn", _) => {
            let short: Vec<_> = config.need("short_factor")?;
            let long: Vec<_> = config.need("long_factor")?;
            let mut rope = rope.long(original_context, &short, &long)?;
            rope.gain = gain.unwrap_or((1.0 + factor.max(1.0).ln() / (original_context as f32).ln()).sqrt());
            rope
        }
        _ => return Err(unknown_scaling(kind)),
    })
}

pub(super) fn unknown_scaling(kind: &str) -> String {
    format!("has the rope scaling {kind:?}, but only linear, llama3, yarn and longrope are supported")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of SmolLM2-135M, and whatever `extra` adds.
    fn spec(extra: Value) -> Result<Spec, String> {
        let mut config = json!({
            "model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
            "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": true,
        });
        config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        Spec::from_config(&config.to_string())
    }

    #[test]
    fn parameters_are_the_published_count_without_the_norms() {
        assert_eq!(spec(json!({})).unwrap().parameters(), 134_515_008 - 61 * 576);
    }

    #[test]
    fn gemma_3_4b_is_read_from_the_few_settings_that_it_gives() {
        let config = json!({"model_type": "gemma3", "text_config": {
            "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024,
        }});
        let spec = Spec::from_config(&config.to_string()).unwrap();
        // Table 1 of the Gemma 3 report.
        assert_eq!((spec.layer_parameters() as f64 / 1e6).round(), 3209.0);
        let global: Vec<_> =
            (0..34).filter(|&layer| spec.layers[layer].mixer.attention().unwrap().window.is_none()).collect();
        assert_eq!(global, [5, 11, 17, 23, 29]);
        assert_eq!(spec.ropes, [Rope::new(1e6, 256).linear(8.0), Rope::new(1e4, 256)]);
    }

    #[test]
    fn a_window_counts_only_where_the_family_has_one_and_uses_it() {
        for (extra, window) in [
            (json!({"sliding_window": 7}), None),
            (json!({"model_type": "qwen2", "sliding_window": 7, "max_window_layers": 0}), None),
            (json!({"model_type": "mistral", "sliding_window": null}), None),
            (json!({"model_type": "mistral"}), Some(4096)),
        ] {
            assert_eq!(spec(extra).unwrap().layers[29].mixer.attention().unwrap().window, window);
        }
    }

    #[test]
    fn what_would_run_wrongly_is_refused_by_name() {
        for (extra, named) in [
            (json!({"model_type": "qwen3_moe"}), "qwen3_moe"),
            (json!({"architectures": ["LlamaForSequenceClassification"]}), "SequenceClassification"),
            (json!({"hidden_act": "relu"}), "relu"),
            (json!({"attention_bias": true}), "attention_bias"),
            (json!({"num_local_experts": 8}), "experts"),
            (json!({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}), "softcapping"),
            (json!({"model_type": "gemma3_text", "use_bidirectional_attention": true}), "bidirectional"),
            (json!({"layer_types": ["linear_attention"]}), "linear_attention"),
            (json!({"layer_types": ["full_attention"]}), "only 1"),
            (json!({"rope_scaling": {"type": "dynamic"}}), "dynamic"),
            (json!({"rope_parameters": {"rope_type": "dynamic"}}), "dynamic"),
            (json!({"rope_scaling": {"type": "linear", "factor": 0}}), "rope base or factor"),
            (json!({"rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [1]}}), "1 rope factors"),
            (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
            (json!({"model_type": "phi3", "partial_rotary_factor": 1e30}), "rotates"),
            (json!({"quantization_config": {"quant_method": "gptq"}}), "gptq"),
            (json!({"hidden_size": "wide"}), "hidden_size"),
            (json!({"num_attention_heads": 0}), "number of heads"),
            (json!({"num_key_value_heads": 2}), "evenly"),
            (json!({"vocab_size": 1_u64 << 40}), "vocabulary"),
        ] {
            let error = spec(extra).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
