//! The record of how a reply was generated: enough to inspect it, continue it or reproduce it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::generate::{Finish, Sampling, Token, TopLogprobs};
use crate::text::{Message, TokenId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The id that loads the model again: a repository, an absolute path or an endpoint's model.
    pub model: String,
    /// The format of its weights, such as `q8`.
    pub weights: String,
    /// The system prompt at the time, which the conversation may have changed since.
    pub system: String,
    pub seed: u64,
    /// The settings of the first token, then every change.
    pub sampling: Vec<SamplingChange>,
    /// `None` while the reply is being written.
    pub finish: Option<Ending>,
    /// Their joined texts are a suffix of the message, and all of it unless an assistant prefix was given as text.
    pub tokens: Vec<ReplyToken>,
    /// The indices of the tokens that the user picked. The seed alone does not reproduce them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub picked: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SamplingChange {
    /// The index of the first token that was sampled with these settings.
    pub token: usize,
    #[serde(flatten)]
    pub sampling: Sampling,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplyToken {
    pub id: TokenId,
    pub text: String,
    /// Shared, because saving a reply copies its tokens.
    #[serde(rename = "rivals", with = "shared")]
    pub logprobs: Arc<TopLogprobs>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The model ended its turn, or wrote a stop string.
    Stop,
    Length,
    ContextFull,
    /// The user stopped it.
    Interrupted,
    Failed,
}

impl From<Finish> for Ending {
    fn from(finish: Finish) -> Self {
        match finish {
            Finish::Stop => Self::Stop,
            Finish::Length => Self::Length,
            Finish::ContextFull => Self::ContextFull,
        }
    }
}

impl Ending {
    /// Why the reply is incomplete, if it is.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Self::Stop => None,
            Self::Length => Some("reached the token limit"),
            Self::ContextFull => Some("reached the end of the context"),
            Self::Interrupted => Some("stopped"),
            Self::Failed => Some("failed"),
        }
    }
}

impl Reply {
    pub fn new(model: &str, weights: &str, system: &str, seed: u64) -> Self {
        Self {
            model: model.to_owned(),
            weights: weights.to_owned(),
            system: system.to_owned(),
            seed,
            sampling: Vec::new(),
            finish: None,
            tokens: Vec::new(),
            picked: Vec::new(),
        }
    }

    /// The last component of the model's id, for display.
    pub fn model_name(&self) -> &str {
        self.model.rsplit(['/', '\\', '#']).next().unwrap_or_default()
    }

    /// This reply as it stood before token `index`, which the user is about to pick.
    pub fn forked_at(&self, index: usize) -> Self {
        Self {
            sampling: self.sampling.iter().filter(|change| change.token < index).copied().collect(),
            tokens: self.tokens[..index].to_vec(),
            picked: self.picked.iter().copied().filter(|&token| token < index).chain([index]).collect(),
            ..Self::new(&self.model, &self.weights, &self.system, self.seed)
        }
    }

    /// The settings that token `index` was sampled with.
    pub fn sampling_at(&self, index: usize) -> Sampling {
        self.sampling.iter().rfind(|change| change.token <= index).map(|change| change.sampling).unwrap_or_default()
    }

    /// The reply's `message` as it stood before token `index`.
    pub fn message_before(&self, index: usize, message: &Message) -> Message {
        message.without_last(self.tokens[index..].iter().map(|token| token.text.len()).sum())
    }

    pub(super) fn push(&mut self, token: Token) {
        if self.sampling.last().is_none_or(|change| change.sampling != token.sampling) {
            self.sampling.push(SamplingChange { token: self.tokens.len(), sampling: token.sampling });
        }
        self.tokens.push(ReplyToken { id: token.id, text: token.text, logprobs: token.logprobs.into() });
    }
}

impl ReplyToken {
    /// The token's probability at temperature 1, or `None` if its top logprobs do not include it.
    pub fn probability(&self) -> Option<f32> {
        self.logprobs
            .top
            .iter()
            .find(|alternative| alternative.id == self.id)
            .map(|alternative| alternative.logprob.exp())
    }
}

mod shared {
    use super::*;

    pub fn serialize<S: serde::Serializer>(logprobs: &TopLogprobs, serializer: S) -> Result<S::Ok, S::Error> {
        logprobs.serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<TopLogprobs>, D::Error> {
        TopLogprobs::deserialize(deserializer).map(Arc::new)
    }
}
