//! What can be wrong with a vocabulary or a template.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum TokenizeError {
    #[error(transparent)]
    Read(#[from] crate::files::TextError),
    #[error("{} is not a usable vocabulary: {cause}; check the path, or download it again", path.display())]
    Vocabulary { path: PathBuf, cause: String },
    #[error("{} {problem}", path.display())]
    Unsupported { path: PathBuf, problem: String },
    #[error("the chat template of {origin} failed: {cause}; --template chooses another")]
    Template { origin: String, cause: String },
    #[error(transparent)]
    Thread(#[from] crate::task::ThreadRefused),
    #[error("out of memory for so much text; shorten it, or {}", .0.remedy())]
    Memory(crate::limits::OutOfMemory),
    #[error("cannot tokenize the text: {0}")]
    Encode(String),
}
