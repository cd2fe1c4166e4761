//! The language of a Hugging Face folder.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::format::{Format, MAX_FILE_BYTES};
use super::{ChatTokenizer, ChatTokenizerError, Recommended};
use crate::files::read_text;
use crate::text::{TokenId, Tokenizer};

impl ChatTokenizer {
    pub(super) fn of_folder(folder: &Path, template: Option<&str>) -> Result<Self, ChatTokenizerError> {
        if !folder.join("tokenizer.json").exists() && folder.join("tokenizer.model").exists() {
            return Err(ChatTokenizerError::OnlySentencePiece(folder.into()));
        }
        let config = read_json(&folder.join("tokenizer_config.json"))?;
        let generation = read_json(&folder.join("generation_config.json"))?;
        let format = template.map_or_else(|| own_format(folder, &config), Format::named)?;
        let source = format.as_ref().map_or("", |format| &format.source);
        let tokenizer = Tokenizer::from_json(&folder.join("tokenizer.json"), source)?;

        // A special token is a string, or an object that holds it.
        let older = read_json(&folder.join("special_tokens_map.json"))?;
        let entries = [&older, &config].into_iter().filter_map(Value::as_object).flatten();
        let special: Vec<(&str, &str)> = entries
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| Some((name.as_str(), token.as_str().or(token["content"].as_str())?)))
            .collect();

        let mut ends = Vec::new();
        for listed in [&generation["eos_token_id"], &read_json(&folder.join("config.json"))?["eos_token_id"]] {
            let ids = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
            ends.extend(ids.iter().filter_map(|id| TokenId::deserialize(id).ok()));
        }
        let recommended = Recommended::deserialize(&generation).unwrap_or_default();
        Ok(Self { recommended, ..Self::new(tokenizer, format, &special, ends)? })
    }
}

fn own_format(folder: &Path, config: &Value) -> Result<Option<Format>, ChatTokenizerError> {
    let file = folder.join("chat_template.jinja");
    if file.exists() {
        return Format::read(&file).map(Some);
    }
    // One template, or a list of named ones.
    let listed = &config["chat_template"];
    let default = || listed.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
    let origin = folder.join("tokenizer_config.json").display().to_string();
    Ok(listed.as_str().or_else(default).map(|source| Format { origin, source: source.into(), built_in: false }))
}

/// Null if there is no such file.
fn read_json(path: &Path) -> Result<Value, ChatTokenizerError> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&read_text(path, MAX_FILE_BYTES)?)
        .map_err(|cause| ChatTokenizerError::Json { path: path.into(), cause })
}
