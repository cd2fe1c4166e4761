//! The Llama forward pass as the paper has it, in f64, with no cache, batching or packing.

use super::models::{Shape, TinyModel};

/// What the shapes of a layer's tensors do not tell.
#[derive(Clone, Copy)]
pub struct LayerShape {
    pub head_size: usize,
    pub window: Option<usize>,
}

/// `[position][vocabulary]`. llama2.c rotates `adjacent` channels, and transformers the two halves of a head.
pub fn logits(model: &TinyModel, tokens: &[u32], adjacent: bool) -> Vec<Vec<f64>> {
    let Shape { dim, layers, heads, .. } = model.shape;
    logits_of_layers(model, &vec![LayerShape { head_size: dim / heads, window: None }; layers], tokens, adjacent)
}

pub fn logits_of_layers(model: &TinyModel, layers: &[LayerShape], tokens: &[u32], adjacent: bool) -> Vec<Vec<f64>> {
    let Shape { dim, tied, .. } = model.shape;
    let tensor = |name: &str| model.tensors[name].1.iter().map(|&value| f64::from(value)).collect::<Vec<_>>();
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let times = |name: &str, rows: &[Vec<f64>]| -> Vec<Vec<f64>> {
        let matrix = tensor(name);
        rows.iter().map(|x| matrix.chunks(x.len()).map(|row| dot(row, x)).collect()).collect()
    };
    let norm = |name: &str, rows: &[Vec<f64>]| -> Vec<Vec<f64>> {
        let root = |x: &[f64]| (dot(x, x) / dim as f64 + 1e-5).sqrt();
        rows.iter().map(|x| x.iter().zip(tensor(name)).map(|(value, gain)| gain * value / root(x)).collect()).collect()
    };
    let rotate = |mut rows: Vec<Vec<f64>>, size: usize| {
        for (position, row) in rows.iter_mut().enumerate() {
            for head in row.chunks_mut(size) {
                for i in 0..size / 2 {
                    let (sin, cos) = (position as f64 / 1e4_f64.powf(2.0 * i as f64 / size as f64)).sin_cos();
                    let (a, b) = if adjacent { (2 * i, 2 * i + 1) } else { (i, i + size / 2) };
                    (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
                }
            }
        }
        rows
    };
    let add = |x: &mut [Vec<f64>], change: Vec<Vec<f64>>| {
        x.iter_mut().flatten().zip(change.concat()).for_each(|(x, change)| *x += change);
    };

    let embedding = tensor("model.embed_tokens");
    let mut x: Vec<_> = tokens.iter().map(|&token| embedding[token as usize * dim..][..dim].to_vec()).collect();
    for (layer, &LayerShape { head_size: size, window }) in layers.iter().enumerate() {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let normed = norm(&name("input_layernorm"), &x);
        let [q, k, v] = ["q", "k", "v"].map(|part| times(&name(&format!("self_attn.{part}_proj")), &normed));
        let [q, k] = [q, k].map(|rows| rotate(rows, size));
        let width = q[0].len();
        let attend = |position: usize, channel: usize| {
            let (head, shared) = (channel / size * size, channel / size / (width / k[0].len()) * size);
            let score = |past: usize| dot(&q[position][head..][..size], &k[past][shared..]) / (size as f64).sqrt();
            let is_seen = |past: usize| window.is_none_or(|window| past + window > position);
            let weights: Vec<f64> =
                (0..=position).map(|past| if is_seen(past) { score(past).exp() } else { 0.0 }).collect();
            let values = weights.iter().zip(&v).map(|(weight, v)| weight * v[shared + channel % size]);
            values.sum::<f64>() / weights.iter().sum::<f64>()
        };
        let attended: Vec<_> = (0..x.len()).map(|position| (0..width).map(|i| attend(position, i)).collect()).collect();
        add(&mut x, times(&name("self_attn.o_proj"), &attended));

        let normed = norm(&name("post_attention_layernorm"), &x);
        let [mut gate, up] = ["gate", "up"].map(|part| times(&name(&format!("mlp.{part}_proj")), &normed));
        gate.iter_mut().flatten().zip(up.concat()).for_each(|(gate, up)| *gate *= up / (1.0 + (-*gate).exp()));
        add(&mut x, times(&name("mlp.down_proj"), &gate));
    }
    times(if tied { "model.embed_tokens" } else { "lm_head" }, &norm("model.norm", &x))
}

/// The size of the error beside the size of `expected`.
pub fn relative_error(found: &[f32], expected: &[Vec<f64>]) -> f64 {
    let expected = expected.concat();
    assert_eq!(found.len(), expected.len());
    let errors = found.iter().zip(&expected).map(|(&found, expected)| (f64::from(found) - expected).powi(2));
    (errors.sum::<f64>() / expected.iter().map(|value| value * value).sum::<f64>()).sqrt()
}
