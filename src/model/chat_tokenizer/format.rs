//! Where a chat template comes from.

use std::path::Path;

use super::ChatTokenizerError;
use crate::files::{expand_home, read_text};
use crate::text::Template;

/// The `--template` of a model that only continues text.
pub(super) const NO_TEMPLATE: &str = "none";
/// A `tokenizer_config.json` lists every added token, which can take a megabyte.
pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;

/// A template before it meets its tokenizer.
pub(super) struct Format {
    pub origin: String,
    pub source: String,
    pub built_in: bool,
}

impl Format {
    pub fn named(name: &str) -> Result<Option<Self>, ChatTokenizerError> {
        let path = expand_home(name);
        match Template::BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some(&(_, source)) => {
                Ok(Some(Self { origin: format!("--template {name}"), source: source.into(), built_in: true }))
            }
            None if name == NO_TEMPLATE => Ok(None),
            None if path.is_file() => Self::read(&path).map(Some),
            None => Err(ChatTokenizerError::UnknownTemplate(name.into())),
        }
    }

    pub fn read(path: &Path) -> Result<Self, ChatTokenizerError> {
        Ok(Self { origin: path.display().to_string(), source: read_text(path, MAX_FILE_BYTES)?, built_in: false })
    }
}
