//! The families, as data for the one forward pass. `docs/architecture.md` tells how to add one.

use serde_json::{Map, Value};

use crate::compute::{Activation, Pairing};

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Family {
    pub name: &'static str,
    /// In `config.json`.
    pub(super) model_types: &'static [&'static str],
    /// In GGUF. Where families share one, the first has it.
    pub(super) architecture: &'static str,
    /// What transformers assumes where `config.json` is silent. A setting that only some families have is read only if
    /// it is named here.
    pub(super) defaults: &'static str,
    /// llama.cpp's converter reorders the queries and keys of some families.
    pub(super) pairing_in_gguf: Pairing,
    pub activation: Activation,
    pub qkv_bias: bool,
    /// Each query and key is normalized before it is rotated.
    pub qk_norm: bool,
    /// What attention and the feed-forward layer add to the residual stream is normalized first.
    pub post_norms: bool,
    /// Embeddings are multiplied by the root of their width.
    pub scaled_embedding: bool,
    /// Files have one tensor for queries, keys and values, and one for gate and up.
    pub fused: bool,
    /// What safetensors files leave out of each norm's gains. GGUF files have it added.
    pub gain_offset: f32,
}

pub const LLAMA: Family = Family {
    name: "Llama",
    model_types: &["llama"],
    architecture: "llama",
    defaults: r#"{"max_position_embeddings": 2048}"#,
    pairing_in_gguf: Pairing::Adjacent,
    activation: Activation::Silu,
    qkv_bias: false,
    qk_norm: false,
    post_norms: false,
    scaled_embedding: false,
    fused: false,
    gain_offset: 0.0,
};

const FAMILIES: &[Family] = &[
    LLAMA,
    Family {
        name: "Mistral",
        model_types: &["mistral"],
        defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}"#,
        ..LLAMA
    },
    Family {
        name: "Qwen2",
        model_types: &["qwen2"],
        architecture: "qwen2",
        defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 32,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        pairing_in_gguf: Pairing::Halves,
        qkv_bias: true,
        ..LLAMA
    },
    Family {
        name: "Qwen3",
        model_types: &["qwen3"],
        architecture: "qwen3",
        defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        pairing_in_gguf: Pairing::Halves,
        qk_norm: true,
        ..LLAMA
    },
    Family {
        name: "SmolLM3",
        model_types: &["smollm3"],
        architecture: "smollm3",
        defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "tie_word_embeddings": true,
            "rope_theta": 2e6, "no_rope_layers": null, "no_rope_layer_interval": 4,
            "use_sliding_window": false, "sliding_window": null}"#,
        ..LLAMA
    },
    Family {
        name: "Phi-3",
        model_types: &["phi3"],
        architecture: "phi3",
        defaults: r#"{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
            "partial_rotary_factor": 1, "sliding_window": null}"#,
        pairing_in_gguf: Pairing::Halves,
        fused: true,
        ..LLAMA
    },
    Family {
        name: "Gemma 3",
        model_types: &["gemma3_text", "gemma3"],
        architecture: "gemma3",
        // The published files give only what differs from these.
        defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
            "max_position_embeddings": 131072, "tie_word_embeddings": true, "rope_theta": 1e6,
            "rope_local_base_freq": 1e4, "sliding_window": 4096, "sliding_window_pattern": 6}"#,
        pairing_in_gguf: Pairing::Halves,
        activation: Activation::Gelu,
        qk_norm: true,
        post_norms: true,
        scaled_embedding: true,
        gain_offset: 1.0,
        ..LLAMA
    },
];

impl Family {
    pub(super) fn of_model_type(name: &str) -> Result<&'static Self, String> {
        Self::find("model_type", name, |family| family.model_types)
    }

    pub(super) fn of_architecture(name: &str) -> Result<&'static Self, String> {
        Self::find("the architecture", name, |family| std::slice::from_ref(&family.architecture))
    }

    fn find(key: &str, name: &str, names: fn(&Self) -> &[&str]) -> Result<&'static Self, String> {
        FAMILIES.iter().find(|family| names(family).contains(&name)).ok_or_else(|| {
            let mut known: Vec<_> = FAMILIES.iter().flat_map(names).copied().collect();
            known.dedup();
            format!("gives {key} as {name:?}, but only these are supported: {}", known.join(", "))
        })
    }

    pub(super) fn defaults(&self) -> Map<String, Value> {
        serde_json::from_str(self.defaults).expect("a family's defaults are a JSON object")
    }
}
