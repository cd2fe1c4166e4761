//! `tokenizer.json`, through the tokenizers crate.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokenizers::EncodeOptions;
use tokenizers::pipeline::Model;

use super::fallback_byte;
use super::gguf::USUAL_PATTERNS;
use crate::task::USUAL_STACK_BYTES;
use crate::text::TokenId;
use crate::text::control::{Control, is_marker};
use crate::text::watchdog::Watchdog;

/// Far above any real vocabulary. The crate sizes tables by the highest id.
const MAX_ID: u64 = 1 << 22;
/// How many times longer replacements may make a text, as [`growth`] reckons it. Real ones stay under 100.
const GREATEST_GROWTH: f64 = 4096.0;
/// The time that an unknown pattern may take for a text, plus [`TIME_PER_BYTE`] for each byte.
const BASE_TIME_LIMIT: Duration = Duration::from_secs(3);
const TIME_PER_BYTE: Duration = Duration::from_micros(10);

pub(super) struct JsonVocabulary {
    inner: Arc<tokenizers::Tokenizer>,
    /// This is present only if the file has a pattern that is not known to be fast.
    watchdog: Option<Watchdog>,
    size: usize,
    byte_level: bool,
    /// The spelling of a placeholder token that we put before text which does not start its
    /// sequence. The crate has no other way to be told that. The spelling is random, so that no
    /// real text contains it.
    placeholder: String,
}

impl JsonVocabulary {
    pub fn parse(text: &str, template: &str) -> tokenizers::Result<(Self, Vec<Control>)> {
        let mut file: Value = serde_json::from_str(text)?;
        let ids = file["model"]["vocab"].as_object().ok_or("it holds no BPE model")?.values();
        let highest = ids.map(|id| id.as_u64().unwrap_or(u64::MAX)).max().filter(|&id| id < MAX_ID);
        let highest = highest.ok_or("its token ids are missing or out of range")? as TokenId;

        if growth(&file["normalizer"]) * growth(&file["pre_tokenizer"]) > GREATEST_GROWTH {
            return Err("its replacements would make a text thousands of times longer".into());
        }
        let is_odd = ["normalizer", "pre_tokenizer"].iter().any(|part| has_odd_pattern(&file[part]));
        let watchdog = is_odd.then(|| Watchdog::new(USUAL_STACK_BYTES)).transpose()?;
        // Padding is a leftover from training. It would pad every piece of text to a length that
        // the file chooses.
        file["padding"] = Value::Null;

        let mut added = if let Value::Array(added) = file["added_tokens"].take() { added } else { Vec::new() };
        let mut shown = Vec::new();
        for token in &mut added {
            let Some(content) = token["content"].as_str() else { continue };
            let id = token["id"].as_u64().unwrap_or_default() as TokenId;
            // Markers are made special, because those are the only added tokens that the crate can
            // leave as plain text.
            if token["special"] == false && is_marker(id, content, template) {
                shown.push(content.to_owned());
                token["special"] = true.into();
            }
        }
        let placeholder = format!("\u{FDD0}{:032x}", fastrand::u128(..));
        added.push(json!({
            "id": 0, "content": placeholder, "special": false,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }));
        file["added_tokens"] = added.into();
        tokenizers::canonicalize_value(&mut file)?;
        let canonical = file.to_string();
        // The tree is many times the file's size, and the crate is about to build its own.
        drop(file);
        let inner = tokenizers::from_json(&canonical)?;

        let added =
            || inner.get_added_vocabulary().get_added_tokens_decoder().filter(|(_, t)| t.content != placeholder);
        let size = added().map(|(id, _)| id).fold(highest, TokenId::max) as usize + 1;
        let controls = added().filter(|(_, token)| token.special).map(|(id, token)| Control {
            id,
            hidden: !shown.contains(&token.content),
            trims: (token.lstrip, token.rstrip),
            spelling: token.content,
        });
        let controls = controls.collect();
        let byte_level = matches!(inner.get_model(), Model::BPE(bpe) if bpe.is_byte_level());
        Ok((Self { inner: inner.into(), watchdog, size, byte_level, placeholder }, controls))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bos(&self) -> Option<TokenId> {
        self.inner
            .get_post_processor()
            .single()
            .prefix
            .first()
            .map(|(token, _)| token.id())
            .filter(|&id| (id as usize) < self.size)
    }

    pub fn encode(&self, text: &str, opens_sequence: bool) -> tokenizers::Result<Vec<TokenId>> {
        let inner = self.inner.clone();
        let text = [if opens_sequence { "" } else { &self.placeholder }, text].concat();
        let time_limit = BASE_TIME_LIMIT + TIME_PER_BYTE * text.len().try_into().unwrap_or(u32::MAX);
        let encode = move || {
            let options = EncodeOptions::no_specials().with_encode_special_tokens(true).without_truncation();
            let mut tokens = Vec::new();
            inner.encode_into(&text, &options, &mut tokens)?;
            Ok(tokens.iter().skip(usize::from(!opens_sequence)).map(|token| token.id()).collect())
        };
        let Some(watchdog) = &self.watchdog else { return encode() };
        watchdog
            .run(time_limit, encode)
            .ok_or("a pattern in tokenizer.json fails or takes too long; choose another model")?
    }

    pub fn bytes(&self, id: TokenId) -> Vec<u8> {
        let Some(piece) = self.inner.id_to_token(id).filter(|_| (id as usize) < self.size) else { return Vec::new() };
        if self.byte_level {
            byte_level_bytes(&piece)
        } else {
            fallback_byte(piece.as_bytes()).map_or_else(|| piece.replace('▁', " ").into_bytes(), |byte| vec![byte])
        }
    }
}

fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

fn has_odd_pattern(step: &Value) -> bool {
    step.get("Regex").is_some_and(|pattern| !USUAL_PATTERNS.iter().any(|usual| pattern == usual))
        || parts(step).any(has_odd_pattern)
}

/// A bound on the factor by which a step, with those inside it, lengthens a text. A regex may match between all bytes.
fn growth(step: &Value) -> f64 {
    let written = ["content", "prepend", "replacement"].iter().find_map(|key| step[key].as_str()).map_or(0, str::len);
    let pattern = step["pattern"]["String"].as_str().filter(|pattern| !pattern.is_empty());
    let own = match pattern {
        _ if step["type"] == "ByteLevel" => 2.0,
        Some(pattern) => (written as f64 / pattern.len() as f64).max(1.0),
        None => 1.0 + written as f64,
    };
    own * parts(step).map(growth).product::<f64>()
}

/// Added tokens are spelled as they are, and may lie outside the alphabet.
pub(super) fn byte_level_bytes(piece: &str) -> Vec<u8> {
    piece.chars().map(byte_level_byte).collect::<Option<_>>().unwrap_or_else(|| piece.into())
}

/// GPT-2's alphabet: the bytes that are visible in Latin-1 spell themselves, and the rest follow from U+0100 on.
fn byte_level_byte(c: char) -> Option<u8> {
    match u32::from(c) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}
