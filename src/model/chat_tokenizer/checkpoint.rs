//! The language of a llama2.c checkpoint.

use std::path::Path;

use super::format::{Format, NO_TEMPLATE};
use super::{ChatTokenizer, ChatTokenizerError};
use crate::text::Tokenizer;

impl ChatTokenizer {
    pub(super) fn of_checkpoint(
        path: &Path,
        vocabulary: Option<&Path>,
        size: usize,
        template: Option<&str>,
    ) -> Result<Self, ChatTokenizerError> {
        // A checkpoint does not say how it was trained. Its name is the only hint.
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let guess = if name.contains("chat") || name.contains("instruct") { "llama2" } else { NO_TEMPLATE };
        Self::of_llama2c(find_vocabulary(path, vocabulary, size)?, template.unwrap_or(guess))
    }

    /// A llama2.c vocabulary with a `template` as in [`Self::open`].
    pub fn of_llama2c(tokenizer: Tokenizer, template: &str) -> Result<Self, ChatTokenizerError> {
        // In llama2.c's training data, a BOS is what ends one text.
        let ends = tokenizer.bos().into_iter().collect();
        Self::new(tokenizer, Format::named(template)?, &[("bos_token", "<s>"), ("eos_token", "</s>")], ends)
    }
}

/// The vocabulary that was `named`, or else the first one in the usual places, that has `size` tokens.
fn find_vocabulary(model: &Path, named: Option<&Path>, size: usize) -> Result<Tokenizer, ChatTokenizerError> {
    let open = |path: &Path| match Tokenizer::from_llama2c(path)? {
        tokenizer if tokenizer.size() == size => Ok(tokenizer),
        other => Err(ChatTokenizerError::WrongVocabulary { path: path.into(), found: other.size(), size }),
    };
    if let Some(path) = named {
        return open(path);
    }
    let folders = [model.parent().unwrap_or(model), Path::new(""), Path::new("data")];
    let paths = folders.iter().flat_map(|folder| [folder.join("tokenizer.bin"), folder.join(format!("tok{size}.bin"))]);
    let mut first_error = None;
    for path in paths.filter(|path| path.is_file()) {
        match open(&path) {
            Ok(tokenizer) => return Ok(tokenizer),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| ChatTokenizerError::NoVocabulary { model: model.into(), size }))
}
