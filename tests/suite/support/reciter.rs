//! A real model whose every reply is known beforehand.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use serde_json::Value;

use super::models::{Shape, TinyModel};
use super::vocabularies::{added_token, write_tokenizer_json};

const END_OF_TURN: usize = 2;

/// Writes a chat model that says `pieces`, a token each and all different, then ends its turn. Returns the first's id.
///
/// Its layers add nothing, so each token alone picks the next: piece `i` lights channel `i + 1`, other tokens light
/// channel 0, and the output layer maps each channel to the piece that follows.
pub fn write_reciter(folder: &Path, pieces: &[&str]) -> usize {
    write(folder, pieces, false)
}

/// As [`write_reciter`], but it says its pieces over and over, with the context to outlast any test.
pub fn write_chanter(folder: &Path, pieces: &[&str]) -> usize {
    write(folder, pieces, true)
}

fn write(folder: &Path, pieces: &[&str], repeats: bool) -> usize {
    fs::create_dir_all(folder).unwrap();
    let first = write_tokenizer_json(folder);
    let path = folder.join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let added = pieces.iter().zip(first..).map(|(piece, id)| added_token(id, piece, false));
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(added);
    fs::write(path, tokenizer.to_string()).unwrap();

    let tiny = Shape::tiny(first + pieces.len());
    let shape = if repeats { Shape { context: 1 << 16, ..tiny } } else { tiny };
    let mut model = TinyModel::random(shape, 0);
    for (size, values) in model.tensors.values_mut() {
        values.fill(if size.len() == 1 { 1.0 } else { 0.0 });
    }
    let mut set = |name, id, channel, value| model.tensors.get_mut(name).unwrap().1[id * shape.dim + channel] = value;
    for id in 0..shape.vocabulary {
        set("model.embed_tokens", id, (id + 1).saturating_sub(first), 1.0);
    }
    for (channel, next) in (first..shape.vocabulary).chain([if repeats { first } else { END_OF_TURN }]).enumerate() {
        set("lm_head", next, channel, 8.0);
    }
    model.write_folder(folder, Dtype::F32, 1);
    first
}
