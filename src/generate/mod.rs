//! From logits to a reply: sampling, drafting, prefix reuse and stop rules. Synchronous, with no channels.

mod costs;
mod crowd;
mod draft;
mod generator;
mod reader;
mod reply;
mod sampling;
mod scheduler;
mod stop;

pub use crowd::{Crowd, Place};
pub use generator::{GenerateError, Generator, Move, Pass, Step};
pub use reader::Reader;
pub use reply::Request;
pub use sampling::{
    BrokenLogits, Chance, InvalidSampling, Llama2cSampler, Rival, Rivals, Sampler, Sampling, SamplingOverrides,
};
pub use stop::StopFilter;

use crate::text::TokenId;

/// One token of a reply.
#[derive(Debug, Clone, PartialEq)]
pub struct Token {
    pub id: TokenId,
    /// Whole characters only, so it may be empty. A reply's text is its tokens' texts, joined.
    pub text: String,
    /// The settings that it was drawn with.
    pub sampling: Sampling,
    pub rivals: Rivals,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended its turn, or wrote a stop string.
    Stop,
    /// The reply reached its limit of tokens.
    Length,
    /// The reply reached the end of the context.
    ContextFull,
}
