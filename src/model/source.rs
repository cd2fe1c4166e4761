//! Where a model's files are.

use std::path::{Path, PathBuf};

use super::tensors::Stored;
use super::{EngineOptions, Memory, Quant, Spec};
use crate::compute::cpu::Precision;
use crate::compute::exact::Exact;
use crate::compute::packed::{GROUP, STRIP};
use crate::files::{TextError, read_text};
use crate::format::gguf::{Gguf, is_gguf};
use crate::format::llama2c::Checkpoint;
use crate::format::{Encoding, FileError, Stack};
use crate::limits::{self, OutOfMemory};
use crate::task::Cancelled;

const LARGEST_CONFIG: u64 = 16 << 20;
/// The positions of cache that a model must have room for. More are taken only as they are used.
const SHORT_CONVERSATION: usize = 2048;
/// About what reading the largest vocabularies takes at its peak.
const VOCABULARY_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    ChatTokenizer(Box<super::ChatTokenizerError>),
    #[error("the system refuses the memory to load this model; try a smaller model, or {}", .0.remedy())]
    Memory(OutOfMemory),
    /// This machine cannot do what the options ask.
    #[error("{0}")]
    Unavailable(String),
}

impl From<OutOfMemory> for LoadError {
    fn from(refusal: OutOfMemory) -> Self {
        Self::Memory(refusal)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A Hugging Face folder.
    Folder(PathBuf),
    /// A GGUF file, or any part of a split one.
    Gguf(PathBuf),
    /// A llama2.c checkpoint, and its vocabulary if the user named one.
    Checkpoint { path: PathBuf, tokenizer: Option<PathBuf> },
}

impl Source {
    /// The model at `path`. A folder's weights or `config.json` stand for the folder.
    pub fn at(path: &Path, tokenizer: Option<PathBuf>) -> Result<Self, LoadError> {
        let absolute = std::path::absolute(path).map_err(|error| FileError::new(path, error))?;
        let metadata = path.metadata().map_err(|error| FileError::new(path, error))?;
        let in_folder = path.extension().is_some_and(|extension| extension == "safetensors" || extension == "json");
        Ok(match absolute.parent() {
            _ if metadata.is_dir() => Self::Folder(absolute),
            _ if !metadata.is_file() => return Err(FileError::new(path, "is neither a file nor a folder").into()),
            _ if is_gguf(path) || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf")) => {
                Self::Gguf(absolute)
            }
            Some(folder) if in_folder => Self::Folder(folder.to_owned()),
            _ => Self::Checkpoint { path: absolute, tokenizer },
        })
    }

    pub fn path(&self) -> &Path {
        let (Self::Folder(path) | Self::Gguf(path) | Self::Checkpoint { path, .. }) = self;
        path
    }

    /// Reads only the header or `config.json`.
    pub fn spec(&self) -> Result<Spec, LoadError> {
        match self {
            Self::Folder(folder) if !folder.join("config.json").exists() => {
                Err(FileError::new(folder, "has no config.json, so it is not a model's folder").into())
            }
            Self::Folder(folder) => Spec::read(&folder.join("config.json")),
            Self::Gguf(path) => Ok(Spec::from_whole_gguf(&Gguf::open(path)?)?),
            Self::Checkpoint { path, .. } => Ok(Spec::from_checkpoint(&Checkpoint::open(path)?.header)
                .map_err(|problem| FileError::new(path, problem))?),
        }
    }

    /// About how many bytes the loaded weights and a short conversation take. A folder needs only its `config.json`.
    pub fn memory_needed(&self, options: &EngineOptions) -> Result<u64, LoadError> {
        let spec = self.spec()?;
        let weights = match (self, self.quant_for(options.quant, &spec)) {
            (Self::Checkpoint { path, .. }, Quant::Stored) => path.metadata().map_or(0, |file| file.len()),
            (Self::Gguf(_), Quant::Stored) => Stored::open(self, &spec)?.weights.matrices().map(repacked_bytes).sum(),
            (_, quant) => spec.weight_bytes(quant),
        };
        let positions = spec.context_for(options.context).min(SHORT_CONVERSATION);
        let cache = spec.attention_layers().map(|layer| positions * Precision::I16.bytes_per_position(layer.heads));
        Ok(weights + cache.sum::<usize>() as u64)
    }

    /// Whether a limit on this process may leave no room to read the vocabulary and the weights at the same time.
    pub fn is_near_limit(&self, options: &EngineOptions) -> bool {
        let exceeds = |needed: u64| limits::check_limits(needed + VOCABULARY_BYTES).is_err();
        limits::is_limited() && self.memory_needed(options).is_ok_and(exceeds)
    }

    /// What `auto` means here. It goes by all memory rather than what is free, so that it means the same every time.
    pub fn quant_for(&self, asked: Quant, spec: &Spec) -> Quant {
        match (asked, self) {
            (Quant::Auto, Self::Folder(_)) if spec.weight_bytes(Quant::Q8) > Memory::measure().total / 2 => Quant::Q4,
            (Quant::Auto, Self::Folder(_)) => Quant::Q8,
            (Quant::Auto, Self::Gguf(_) | Self::Checkpoint { .. }) => Quant::Stored,
            (chosen, _) => chosen,
        }
    }
}

/// What a matrix takes once its own weights are laid out for the kernels.
pub(super) fn repacked_bytes(stack: &Stack) -> u64 {
    let bytes = |run: Stack| match (run.encoding(), run.rows() * run.columns()) {
        (Some(Encoding::Blocks(blocks)), weights) => {
            let layout = Exact::of(blocks);
            weights.div_ceil(STRIP * GROUP * layout.tiles_per_band()) * layout.band_bytes()
        }
        (encoding, weights) => encoding.and_then(|encoding| encoding.bytes(weights)).unwrap_or(0),
    };
    stack.runs().map(bytes).sum::<usize>() as u64
}

impl Spec {
    /// Reads a `config.json`.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        Ok(Self::from_config(&read_text(path, LARGEST_CONFIG)?).map_err(|problem| FileError::new(path, problem))?)
    }
}
