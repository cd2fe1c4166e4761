//! Tiny models with random weights, written in each supported format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub dim: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub vocabulary: usize,
    pub context: usize,
    pub tied: bool,
}

impl Shape {
    /// Quick even in a debug build.
    pub fn tiny(vocabulary: usize) -> Self {
        Self { dim: 32, hidden: 44, layers: 2, heads: 4, kv_heads: 2, vocabulary, context: 512, tied: false }
    }
}

/// Weights by their Hugging Face names, each with its shape.
pub struct TinyModel {
    pub shape: Shape,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

const EMBEDDING: &str = "model.embed_tokens";
const ATTENTION_NORM: &str = "input_layernorm";
const FEED_FORWARD_NORM: &str = "post_attention_layernorm";
const FINAL_NORM: &str = "model.norm";
const OUTPUT: &str = "lm_head";
const ATTENTION: [&str; 4] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"];
const FEED_FORWARD: [&str; 3] = ["mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"];

impl TinyModel {
    /// Every weight is exact in f16 and in bf16, so all formats hold the same model.
    pub fn random(shape: Shape, seed: u64) -> Self {
        let Shape { dim, hidden, vocabulary, .. } = shape;
        let kv = dim / shape.heads * shape.kv_heads;
        let mut sizes = vec![(EMBEDDING.to_owned(), vec![vocabulary, dim]), (FINAL_NORM.to_owned(), vec![dim])];
        sizes.extend((!shape.tied).then(|| (OUTPUT.to_owned(), vec![vocabulary, dim])));
        for layer in 0..shape.layers {
            let matrices = [[dim, dim], [kv, dim], [kv, dim], [dim, dim], [hidden, dim], [dim, hidden], [hidden, dim]];
            let matrices = ATTENTION.into_iter().chain(FEED_FORWARD).zip(matrices.map(Vec::from));
            let norms = [ATTENTION_NORM, FEED_FORWARD_NORM].map(|name| (name, vec![dim]));
            sizes.extend(matrices.chain(norms).map(|(name, size)| (format!("model.layers.{layer}.{name}"), size)));
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fill = |size: &[usize]| -> Vec<f32> {
            let range = if size.len() == 1 { 192..256 } else { -80..81 };
            (0..size.iter().product()).map(|_| f32::from(random.i16(range.clone())) / 256.0).collect()
        };
        Self { shape, tensors: sizes.into_iter().map(|(name, size)| (name, (size.clone(), fill(&size)))).collect() }
    }

    /// Writes `config.json` and the weights, in `shards` files. The tokenizer is the caller's to add.
    pub fn write_folder(&self, folder: &Path, dtype: Dtype, shards: usize) {
        let Shape { dim, hidden, layers, heads, kv_heads, vocabulary, context, tied } = self.shape;
        let config = json!({
            "model_type": "llama", "hidden_size": dim, "intermediate_size": hidden, "num_hidden_layers": layers,
            "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary,
            "max_position_embeddings": context, "rms_norm_eps": 1e-5, "tie_word_embeddings": tied,
        });
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("config.json"), config.to_string()).unwrap();

        let encode = |&value: &f32| match dtype {
            Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let encoded: Vec<(String, &Vec<usize>, Vec<u8>)> = (self.tensors.iter())
            .map(|(name, (size, values))| (format!("{name}.weight"), size, values.iter().flat_map(encode).collect()))
            .collect();
        let mut index = BTreeMap::new();
        for shard in 0..shards {
            let numbered = format!("model-{:05}-of-{shards:05}.safetensors", shard + 1);
            let file = if shards == 1 { "model.safetensors".to_owned() } else { numbered };
            let held = || encoded.iter().skip(shard).step_by(shards);
            let views = held().map(|(name, size, bytes)| (name, TensorView::new(dtype, size.to_vec(), bytes).unwrap()));
            fs::write(folder.join(&file), safetensors::serialize(views, None).unwrap()).unwrap();
            index.extend(held().map(|(name, ..)| (name, file.clone())));
        }
        if shards > 1 {
            fs::write(folder.join("model.safetensors.index.json"), json!({"weight_map": index}).to_string()).unwrap();
        }
    }

    /// Writes a llama2.c checkpoint of version 0 (the original), 1 or 2. Version 2 rounds the matrices to int8, and
    /// this model keeps the rounded values.
    pub fn write_checkpoint(&mut self, path: &Path, version: i32) {
        let Shape { dim, hidden, layers, heads, kv_heads, vocabulary, context, tied } = self.shape;
        let mut sizes = [dim, hidden, layers, heads, kv_heads, vocabulary, context].map(|size| size as i32);
        let group = 1 << dim.trailing_zeros().min(6);
        let mut file = Vec::new();
        let order: Vec<&str> = if version == 0 {
            sizes[5] *= if tied { 1 } else { -1 };
            file.extend(bytemuck::bytes_of(&sizes));
            [&[EMBEDDING, ATTENTION_NORM][..], &ATTENTION, &[FEED_FORWARD_NORM], &FEED_FORWARD, &[FINAL_NORM]].concat()
        } else {
            let parts = [b"24ka", &version.to_le_bytes()[..], bytemuck::bytes_of(&sizes), &[tied.into()]];
            file.extend(parts.concat());
            file.extend((group as i32).to_le_bytes());
            file.resize(256, 0);
            [&[ATTENTION_NORM, FEED_FORWARD_NORM, FINAL_NORM, EMBEDDING][..], &ATTENTION, &FEED_FORWARD].concat()
        };
        for section in order.into_iter().chain([OUTPUT]) {
            let in_layers = (0..layers).map(|layer| format!("model.layers.{layer}.{section}"));
            for name in in_layers.chain([section.to_owned()]) {
                let Some((size, values)) = self.tensors.get_mut(&name) else { continue };
                if version == 2 && size.len() == 2 {
                    file.extend(round_to_int8(values, group));
                } else {
                    file.extend(bytemuck::cast_slice(values));
                }
            }
            if version == 0 && section == FINAL_NORM {
                file.resize(file.len() + context * (dim / heads) * 4, 0);
            }
        }
        fs::write(path, file).unwrap();
    }
}

/// Rounds `values` in place, and returns their codes followed by their scales.
fn round_to_int8(values: &mut [f32], group: usize) -> Vec<u8> {
    let (mut codes, mut scales) = (Vec::new(), Vec::new());
    for group in values.chunks_mut(group) {
        let scale = group.iter().fold(1e-6, |most, value| value.abs().max(most)) / 127.0;
        scales.extend(scale.to_le_bytes());
        for value in group {
            let code = (*value / scale).round();
            codes.push((code as i8).cast_unsigned());
            *value = code * scale;
        }
    }
    [codes, scales].concat()
}
