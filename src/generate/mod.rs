//! From logits to a reply: sampling, drafting, prefix reuse and stop rules. Synchronous, with no channels.

mod costs;
mod generator;
mod prefix_cache;
mod reply;
mod sampling;
mod scheduler;
mod speculation;
mod stop;

pub use generator::{GenerateError, Generator, Move, Pass, Step};
pub use prefix_cache::{DiskCache, PrefixCache};
pub use reply::Request;
pub use sampling::{
    BrokenLogits, Chance, InvalidSampling, Llama2cSampler, Sampler, Sampling, SamplingOverrides, TokenLogprob,
    TopLogprobs,
};
pub use scheduler::{Scheduler, SlotId, SlotPolicy, USUAL_SLOTS, slots_that_fit};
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
    pub logprobs: TopLogprobs,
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
