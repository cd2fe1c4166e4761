//! The object-safe interface of a loaded model. Generics end here, and tests put scripted models behind it.

use std::ops::Range;

use super::{ContextSize, LoadError, Part, RingSize};
use crate::compute::{CACHE_BLOCK, DeviceFault};
use crate::limits::OutOfMemory;
use crate::task::{Cancel, Cancelled, Progress};
use crate::text::TokenId;

/// A small number that names a sequence of tokens and its state. A sequence is empty when it is first named.
pub type SequenceId = usize;

/// One token of a forward pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub sequence: SequenceId,
    /// A sequence's first row is at its length. To go back, call [`Engine::rewind`] first.
    pub position: usize,
    pub token: TokenId,
    pub needs_logits: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineInfo {
    pub vocabulary: usize,
    /// Positions that a sequence may hold.
    pub context: usize,
    /// The most that the model could be loaded with.
    pub context_limit: usize,
    /// Rows that one pass handles at full speed. Longer passes are split; callers that report progress split here too.
    pub batch: usize,
    /// How the weights are held, such as `q8` or `bf16`.
    pub weights: String,
    /// `cpu` or `gpu`.
    pub device: &'static str,
    /// The device in words, such as `AVX2, 8 threads`.
    pub device_detail: String,
    /// Bytes of weights that decoding reads for each token.
    pub weight_bytes: u64,
    /// Bytes of KV cache that one position takes in all layers. See [`Self::sequence_bytes`] for a whole sequence.
    pub cache_bytes_per_position: u64,
    /// The share of that which windowed layers keep only for a while, if any do.
    pub ring: Option<RingSize>,
}

impl EngineInfo {
    pub fn context_size(&self) -> ContextSize {
        ContextSize { tokens: self.context, limit: self.context_limit }
    }

    /// The most memory that a sequence of this `length` takes, with its checkpoints.
    pub fn sequence_bytes(&self, length: usize) -> u64 {
        let local = self.ring.map_or(0, |ring| ring.most_bytes(length, self.batch));
        self.bytes_per_position(Part::Global).saturating_mul(length as u64).saturating_add(local)
    }

    /// The size of what [`Engine::save`] gives.
    pub fn block_bytes(&self, part: Part) -> usize {
        self.bytes_per_position(part) as usize * CACHE_BLOCK
    }

    /// The blocks whose local parts are needed to resume after so many whole `blocks`.
    pub fn local_blocks(&self, blocks: usize) -> Range<usize> {
        blocks.saturating_sub(self.ring.map_or(0, RingSize::blocks))..blocks
    }

    fn bytes_per_position(&self, part: Part) -> u64 {
        let local = self.ring.map_or(0, |ring| ring.bytes_per_position);
        match part {
            Part::Global => self.cache_bytes_per_position - local,
            Part::Local => local,
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device == "gpu"
    }

    /// Such as `CPU: AVX2, 8 threads`.
    pub fn device_name(&self) -> String {
        format!("{}: {}", self.device.to_uppercase(), self.device_detail)
    }
}

/// What passes were measured to take, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Pace {
    /// A pass over one row.
    pub token: f64,
    /// Each row of a long pass.
    pub prompt_token: f64,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum PassError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error("the GPU failed: {0}")]
    Device(#[from] DeviceFault),
    /// The pass may succeed once another sequence is released.
    #[error("out of memory at {tokens} tokens of context; shorten the text, choose a smaller model, or {}", cause.remedy())]
    Memory { tokens: usize, cause: OutOfMemory },
    #[error("token {token} is outside the model's vocabulary of {vocabulary}")]
    UnknownToken { token: TokenId, vocabulary: usize },
    #[error("position {position} is outside the context of {context} tokens")]
    ContextFull { position: usize, context: usize },
    #[error("position {position} was fed to a sequence of {length} tokens")]
    Position { position: usize, length: usize },
    #[error("a sequence that was only partly restored was fed without a rewind")]
    Incomplete,
}

pub trait Engine: Send {
    fn info(&self) -> &EngineInfo;

    /// Runs the model over `rows`, in which each sequence's rows are adjacent and at consecutive positions.
    ///
    /// Returns `[rows that need logits, vocabulary]`. A row's logits are the same to the bit however rows are
    /// split into passes. After an error, a sequence may hold some of its rows, so rewind it before feeding it again.
    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError>;

    /// Cuts a sequence back to `position`, or to the nearest earlier position from which all its layers can resume.
    /// Returns the position reached, from which the caller feeds the tokens again.
    #[must_use]
    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize;

    /// The position that [`Self::rewind`] would reach.
    fn resume_point(&self, _sequence: SequenceId, position: usize) -> usize {
        position
    }

    /// Says that a turn ends where the sequence now ends, so that rewinding to there should stay possible.
    fn checkpoint(&mut self, _sequence: SequenceId) {}

    /// Frees a sequence's state.
    fn release(&mut self, sequence: SequenceId);

    /// For drafters: from the first call on, it may skip rare tokens that were not named here lately, whose
    /// logits are then minus infinity.
    fn narrow_to(&mut self, _likely: &[TokenId]) {}

    /// A digest of all that decides the bits of a cache, besides its tokens. Without one, caches cannot be saved.
    fn fingerprint(&self) -> Option<&str> {
        None
    }

    /// One part of the state of a block of [`CACHE_BLOCK`] positions, if the sequence holds all of it.
    fn save(&mut self, _sequence: SequenceId, _block: usize, _part: Part) -> Option<Vec<u8>> {
        None
    }

    /// Puts back what an engine with this fingerprint saved. A global part makes its block the sequence's last. Once
    /// the [`EngineInfo::local_blocks`] have their local parts too, it is as if the tokens had been fed.
    ///
    /// Returns false and changes nothing if it has the wrong size, would leave a gap, lies outside the context, or
    /// finds no memory.
    fn restore(&mut self, _sequence: SequenceId, _block: usize, _part: Part, _bytes: &[u8]) -> bool {
        false
    }

    /// Makes `to` end with the block in which the first `length` positions of `from` end, as far as those reach.
    ///
    /// Returns false and changes nothing if `from` does not hold them, or for the reasons of [`Self::restore`].
    fn copy_last_block(&mut self, _from: SequenceId, _to: SequenceId, _length: usize) -> bool {
        false
    }

    /// The speed of passes, if loading has measured it.
    fn pace(&self) -> Option<Pace> {
        None
    }

    /// After a [`PassError::Device`]: the same model on the CPU, with no sequences. It may be asked for again if it fails.
    fn replacement(&mut self, _: &Cancel, _: &mut dyn FnMut(Progress)) -> Result<Box<dyn Engine>, LoadError> {
        Err(LoadError::Unavailable("this model runs nowhere else".into()))
    }
}

impl Row {
    /// Rows for `tokens` from position `start` on, of which the last `logits` need logits.
    pub fn run(sequence: SequenceId, start: usize, tokens: &[TokenId], logits: usize) -> Vec<Self> {
        let row = |(i, &token)| Self { sequence, position: start + i, token, needs_logits: i + logits >= tokens.len() };
        tokens.iter().enumerate().map(row).collect()
    }
}
