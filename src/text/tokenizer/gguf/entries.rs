//! The tokens that a GGUF header lists, and what each is for.

use std::borrow::Cow;

use crate::format::gguf::{Header, Value};
use crate::text::TokenId;
use crate::text::control::is_marker;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// An ordinary token, which merges produce.
    Word,
    /// A user-defined token, which is matched in the text before any merging.
    Literal,
    Control {
        hidden: bool,
    },
    /// It only pads the vocabulary.
    Unused,
}

pub(super) struct Entry<'a> {
    pub text: Cow<'a, str>,
    pub score: f32,
    pub used_as: Use,
}

/// The tokens in `named` become control tokens whatever their type, since many files give them the
/// wrong one.
pub(super) fn read<'a>(header: &'a Header, template: &str, named: &[TokenId]) -> Result<Vec<Entry<'a>>, String> {
    let tokens = header.get("tokenizer.ggml.tokens").array().filter(|tokens| tokens.len() > 0);
    let tokens = tokens.ok_or("it lists no tokens")?;
    let count = tokens.len();
    let column = |name: &str| match header.get(&format!("tokenizer.ggml.{name}")).array() {
        Some(values) if values.len() < count => Err(format!("it has {count} tokens but {} of {name}", values.len())),
        values => Ok(values.into_iter().flatten().chain(std::iter::repeat(Value::Absent))),
    };
    let entry = |(id, (token, (score, kind))): (TokenId, (Value<'a>, (Value, Value)))| {
        let text = String::from_utf8_lossy(token.bytes().ok_or("its tokens are not text")?);
        // GGUF's types are 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused and 6 byte.
        let used_as = match kind.integer().unwrap_or(1) {
            _ if text.is_empty() => Use::Unused,
            _ if named.contains(&id) => Use::Control { hidden: true },
            2 | 3 => Use::Control { hidden: true },
            4 if is_marker(id, &text, template) => Use::Control { hidden: false },
            4 => Use::Literal,
            5 => Use::Unused,
            _ if is_role_tag(&text) && template.contains(&*text) => Use::Control { hidden: true },
            _ => Use::Word,
        };
        Ok(Entry { text, score: score.float().unwrap_or_default(), used_as })
    };
    (0..).zip(tokens.zip(column("scores")?.zip(column("token_type")?))).map(entry).collect()
}

/// Recognizes tokens such as `<start_of_turn>` and `<|user|>`, which some fine-tunes list as normal
/// tokens.
fn is_role_tag(text: &str) -> bool {
    text.starts_with('<') && text.ends_with('>') && text.contains(['_', '|']) && text.contains(char::is_alphabetic)
}
