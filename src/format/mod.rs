//! Model files as checked tensor views.

pub mod llama2c;
mod mapped;
pub mod safetensors;
mod tensor;

use std::path::{Path, PathBuf};

pub use mapped::{MappedFile, Stamp};
pub use tensor::{Encoding, Stack, Tensor};

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// A model's JSON file, without the byte-order mark that an editor may have left.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let text = std::fs::read_to_string(path).map_err(|error| FileError::new(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
