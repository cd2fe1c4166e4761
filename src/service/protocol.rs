//! What a front end asks of the service, and the events that it gets back.
//!
//! Jobs start in the order submitted, and each gets exactly one [`Event::Ended`]. A local model's replies run together
//! and share passes, and any other job runs alone. A job that is stopped while it is queued ends at once.
//!
//! Conversations travel as text, so that an engine without a tokenizer of ours can answer too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Prompt, Unavailable};
use crate::generate::{Finish, Move, Pass, Sampling, Token};
use crate::hub::ModelDefaults;
use crate::id::Id;
use crate::model::{ContextSize, EngineOptions};
use crate::task::Progress;
use crate::text::{Message, TokenId};

#[derive(Debug, Clone, PartialEq)]
pub enum Job {
    /// Finds, downloads if need be, and loads a model in place of the current one.
    Load(LoadRequest),
    Reply(ReplyRequest),
    /// Reports [`Event::Fitted`] for these messages, without running the model.
    Measure {
        messages: Vec<Message>,
        think: Option<bool>,
        max_tokens: usize,
    },
    /// Reports [`Event::Counted`] for this text.
    Count(String),
    /// Saves this conversation's KV cache to disk, for a front end that is about to end.
    Keep(Arc<Past>),
    /// Waits until a drafter that is being quantized is on disk, for a front end that is about to end.
    Settle,
}

/// What the next reply is likely to be asked for. It is no job, and nothing is reported about it.
#[derive(Debug, Clone, PartialEq)]
pub struct PrefillHint {
    pub past: Arc<Past>,
    /// The start of the next message, which the user is still typing. With `None`, nothing is read ahead.
    pub draft: Option<String>,
}

/// A conversation, as far as it has been sent.
#[derive(Debug, Clone, PartialEq)]
pub struct Past {
    pub messages: Vec<Message>,
    pub think: Option<bool>,
    /// The room that is left for the reply affects which turns stay in view.
    pub max_tokens: usize,
    /// Its id in the history. Without one, nothing of it goes to disk.
    pub kept_as: Option<Id>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoadRequest {
    /// As the user named it: a catalog name, a repository, a path, or a [`RemoteId`](super::RemoteId).
    pub model: String,
    /// The vocabulary of a llama2.c checkpoint.
    pub tokenizer: Option<PathBuf>,
    /// A chat format to use in place of the model's own.
    pub template: Option<String>,
    pub engine: EngineOptions,
    pub draft: Speculation,
}

/// Where the drafts for speculative decoding come from. It changes speed, never a reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Speculation {
    /// The conversation's own text, and the catalog's drafter once it is ready.
    #[default]
    Auto,
    Off,
    /// The conversation's own text alone, by n-gram lookup.
    Lookup,
    /// The conversation's own text, and this drafter, which the load waits for.
    Model(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ReplyRequest {
    /// The system prompt, if any, then the whole conversation.
    pub messages: Vec<Message>,
    pub overflow: Overflow,
    pub assistant_prefix: AssistantPrefix,
    pub sampling: Sampling,
    pub seed: u64,
    pub max_tokens: usize,
    pub stop: Vec<String>,
    /// The switch of reasoning models; `None` leaves it to the template.
    pub think: Option<bool>,
    /// The reply continues the last message as plain text, with no chat template and no thinking. Local models only.
    pub is_raw: bool,
    /// Added to these tokens' logits before each token is sampled. Local models only.
    pub logit_bias: Vec<(TokenId, f32)>,
    /// What [`LoadedModel::tokenize`](super::LoadedModel::tokenize) gave, if the front end has already called it on a
    /// thread of its own. `messages` are then not read.
    pub tokenized: Option<Arc<Prompt>>,
}

/// What happens to a conversation that is too long for the context.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overflow {
    /// The oldest turns are left out, as [`context`](super::context) describes.
    #[default]
    DropOldTurns,
    /// The model reads every message as it is, or the reply is refused.
    Refuse,
}

/// What the reply already says. It is not reported again.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum AssistantPrefix {
    #[default]
    Empty,
    /// Tokens of the loaded model.
    Tokens(Vec<TokenId>),
    Text(String),
    /// A text, which may be empty, then tokens of the loaded model. `picked` comes next, and is reported.
    Fork {
        text: String,
        kept: Vec<TokenId>,
        picked: TokenId,
    },
}

impl AssistantPrefix {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Tokens(ids) => ids.is_empty(),
            Self::Text(text) => text.is_empty(),
            Self::Fork { text, kept, .. } => text.is_empty() && kept.is_empty(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Progress(Progress),
    Loaded(ModelInfo),
    /// A reply has shown more about the endpoint's model that is loaded.
    Updated(ModelInfo),
    /// The job goes on, but leaves out something that the user should know of. It reads like an error's message.
    Warning(String),
    /// Comes before a reply's first token. An endpoint's count of tokens comes after its last.
    Fitted(Fit),
    /// A local reply has a slot, whose KV cache already holds this many of its prompt's tokens.
    Admitted {
        cached_tokens: usize,
    },
    /// A text's length in the model's tokens.
    Counted(usize),
    /// `elapsed` counts from the start of the job, on the service's clock. Where the prompt opens the model's
    /// thinking, the text of a reply's first token starts with that `<think>`, so that all replies read alike.
    Token {
        token: Token,
        elapsed: Duration,
    },
    /// Comes after the tokens of that forward pass.
    Pass(Pass),
    /// The GPU has failed. This reply goes on with the CPU, as do all until the next load.
    Moved(Move),
    /// A model that had to be loaded again is on this device.
    Reloaded(String),
    Ended(Outcome),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelInfo {
    /// Opens the same model again from any folder: a repository or an absolute path.
    pub id: String,
    /// A short name to show.
    pub name: String,
    /// How the weights are held, such as `q8`.
    pub weights: String,
    /// Such as `CPU: AVX2, 8 threads`, or an endpoint's host.
    pub device: String,
    /// 0 where an endpoint does not say.
    pub context: usize,
    /// The most that a local model could be loaded with.
    pub context_limit: usize,
    /// False for a model that only continues text: it sees the last message alone, which may be empty.
    pub chats: bool,
    /// Where its template has a switch for thinking, whether that is on when left alone.
    pub thinks: Option<bool>,
    pub recommended: ModelDefaults,
    /// Present when the conversation goes to an endpoint.
    pub remote: Option<RemoteInfo>,
}

impl ModelInfo {
    pub fn context_size(&self) -> ContextSize {
        ContextSize { tokens: self.context, limit: self.context_limit }
    }

    /// What would keep turns from leaving its view. Of endpoints, only Ollama is known to drop any.
    pub fn remedy_for_dropped_turns(&self) -> String {
        match self.remote {
            Some(_) => "Ollama drops them to fit its context, so raise the model's num_ctx".into(),
            None => self.context_size().remedy(self.context + 1, "repeat what still matters"),
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device.starts_with("GPU: ")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct RemoteInfo {
    /// As in the ids of its models.
    pub endpoint: String,
    pub host: String,
    /// Every model that the endpoint serves, by its own names.
    pub models: Vec<String>,
    /// What the model is known not to take, so far.
    pub unavailable: Vec<Unavailable>,
}

/// How a conversation was fitted to the context.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fit {
    pub prompt_tokens: usize,
    /// How many of the oldest messages, the system prompt aside, are out of the model's view.
    pub dropped: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// A job other than a reply succeeded.
    Done,
    Replied(Finish),
    Stopped,
    /// The message cannot fit the context even alone. Nothing was generated, so the front end returns it to the user.
    Refused(String),
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// For the user. It names the cause.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The request names a token that the model does not have.
    InvalidRequest,
    /// This reply's KV cache could not grow. The others go on.
    OutOfMemory,
    /// The engine panicked, which failed every running job. The next reply loads the model again.
    Crash,
    Other,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { kind: FailureKind::Other, message }
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}
