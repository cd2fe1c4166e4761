//! The language inside a GGUF file.

use std::path::Path;

use super::format::Format;
use super::{ChatTokenizer, ChatTokenizerError, Recommended};
use crate::format::gguf::{Gguf, Header};
use crate::model::LoadError;
use crate::text::Tokenizer;

impl ChatTokenizer {
    /// Refuses, by name, a kind of vocabulary or a pre-tokenizer that cannot be read.
    pub fn check_gguf(header: &Header) -> Result<(), String> {
        Tokenizer::check_gguf(header)
    }

    pub(super) fn of_gguf(path: &Path, template: Option<&str>) -> Result<Self, ChatTokenizerError> {
        let file = Gguf::open(path).map_err(LoadError::from)?;
        let header = file.header();
        let format = template.map_or_else(|| Ok(own_format(path, header)), Format::named)?;
        let tokenizer = Tokenizer::from_gguf(path, header, format.as_ref().map_or("", |format| &format.source))?;

        let named = |role| Tokenizer::named_in_gguf(header, role);
        let variables =
            [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];
        let spellings = variables.map(|(variable, role)| Some((variable, tokenizer.label(named(role)?))));
        let special: Vec<_> = spellings.iter().flatten().map(|(variable, spelling)| (*variable, &**spelling)).collect();
        let ends = ["eos", "eot", "eom"].into_iter().filter_map(named).collect();
        // These files are made for llama.cpp, which adds the BOS itself, and so some have it cut from their template.
        let first = tokenizer.bos();
        Ok(Self { first, recommended: recommended(header), ..Self::new(tokenizer, format, &special, ends)? })
    }
}

fn own_format(path: &Path, header: &Header) -> Option<Format> {
    let source = header.get("tokenizer.chat_template").bytes().filter(|source| !source.is_empty())?;
    Some(Format { origin: path.display().to_string(), source: String::from_utf8_lossy(source).into(), built_in: false })
}

fn recommended(header: &Header) -> Recommended {
    let get = |name: &str| header.get(&format!("general.sampling.{name}"));
    Recommended {
        temperature: get("temp").float(),
        top_p: get("top_p").float(),
        top_k: get("top_k").integer(),
        min_p: get("min_p").float(),
        repetition_penalty: get("penalty_repeat").float(),
        ..Recommended::default()
    }
}
