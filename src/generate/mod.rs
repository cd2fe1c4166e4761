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
use crate::text::reply::Delta;

/// One token of a reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Token {
    pub id: TokenId,
    /// Whole characters only, so it may be empty. A reply's text is its tokens' texts, joined.
    pub text: String,
    /// The same text, told apart by the parts of the reply that it belongs to.
    pub deltas: Vec<Delta>,
    /// The settings that it was drawn with.
    pub sampling: Sampling,
    pub logprobs: TopLogprobs,
}

impl Token {
    /// A token that has yet to be parsed.
    pub fn new(id: TokenId, text: String, sampling: Sampling, logprobs: TopLogprobs) -> Self {
        Self { id, text, deltas: Vec::new(), sampling, logprobs }
    }

    /// Its share of the answer, without any thinking.
    pub fn answer(&self) -> String {
        self.deltas.iter().filter(|delta| matches!(delta, Delta::Text(_))).map(Delta::text).collect()
    }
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
