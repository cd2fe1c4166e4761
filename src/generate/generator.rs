//! Runs replies on an engine.

use std::fmt;

use super::speculation::Speculator;
use super::{BrokenLogits, Finish, InvalidSampling, PrefixCache, Request, Sampling, Scheduler, SlotId, Token};
use crate::compute::DeviceFault;
use crate::model::{ChatTokenizer, ContextSize, Engine, EngineInfo, PassError};
use crate::task::{Cancel, Cancelled, Progress};
use crate::text::TokenId;

/// What a reply reports while it runs.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Progress through the prompt tokens that were not in the cache. The first report has none done, and the last has all.
    Prefill(Progress),
    Token(Token),
    /// Follows the tokens that it drew.
    Pass(Pass),
    /// Progress in loading the model onto the CPU, after its GPU has failed.
    Reloading(Progress),
    /// The model is now on the CPU. This is reported to one reply, and all repeat their prefill and go on.
    Moved(Move),
}

/// A model's move from a GPU that failed to the CPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    pub fault: DeviceFault,
    /// As [`EngineInfo::device_name`] gives it.
    pub device: String,
}

impl fmt::Display for Move {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the GPU failed ({}), so the model now runs on the CPU", self.fault)
    }
}

/// One forward pass of the main model. It draws one token more than it accepts drafts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pass {
    pub drafted: usize,
    pub accepted: usize,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum GenerateError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Pass(PassError),
    #[error(transparent)]
    Logits(#[from] BrokenLogits),
    #[error(transparent)]
    Sampling(#[from] InvalidSampling),
    #[error("the prompt has no tokens, so there is nothing to go on from; give it some text")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens but the context holds {context}; {}", context.remedy(tokens + 1, "shorten it"))]
    TooLong { tokens: usize, context: ContextSize },
    #[error("this model has no token {0}, so another one wrote the reply; /retry answers afresh")]
    ForeignToken(TokenId),
    #[error("the GPU failed ({fault}), and the CPU cannot take over: {cause}")]
    Stranded { fault: DeviceFault, cause: String },
}

impl From<PassError> for GenerateError {
    fn from(error: PassError) -> Self {
        if let PassError::Cancelled(cancelled) = error { cancelled.into() } else { Self::Pass(error) }
    }
}

pub struct Generator {
    pub(super) prefix_cache: PrefixCache,
    pub(super) speculator: Option<Speculator>,
    /// The slots that have been used and are free, the least recently used first.
    pub(super) idle_slots: Vec<SlotId>,
}

impl Generator {
    /// It draws one token a pass until it is told to draft.
    pub fn new(engine: Box<dyn Engine>) -> Self {
        Self { prefix_cache: PrefixCache::new(engine), speculator: None, idle_slots: Vec::new() }
    }

    /// Drafts from the conversation's own text.
    pub fn draft_by_lookup(&mut self) {
        self.speculator.get_or_insert_default();
    }

    /// Drafts with a small model too, from the moment that `arrival` has one. It is asked before each pass.
    pub fn draft_with(&mut self, arrival: impl FnMut() -> Option<Box<dyn Engine>> + Send + 'static) {
        self.speculator.get_or_insert_default().arrival = Some(Box::new(arrival));
    }

    pub fn info(&self) -> &EngineInfo {
        self.prefix_cache.info()
    }

    pub fn prefix_cache(&mut self) -> &mut PrefixCache {
        &mut self.prefix_cache
    }

    /// Reads what a prompt is likely to start with.
    pub fn read_ahead(&mut self, ids: &[TokenId], cancel: &Cancel) -> Result<(), PassError> {
        self.prefix_cache.read(ids, 0, cancel)?;
        if let Some(speculator) = &mut self.speculator {
            speculator.read_ahead(ids, cancel);
        }
        Ok(())
    }

    /// Generates one reply, as [`Scheduler::step`] describes.
    pub fn reply(
        &mut self,
        chat_tokenizer: &ChatTokenizer,
        request: Request,
        cancel: &Cancel,
        sampling: &mut dyn FnMut() -> Sampling,
        report: &mut dyn FnMut(Step),
    ) -> Result<Finish, GenerateError> {
        let mut scheduler = Scheduler::new(self, chat_tokenizer, 1);
        let (slot, _) = scheduler.admit(request)?;
        loop {
            if let Some((_, outcome)) = scheduler.step(cancel, &mut |_| sampling(), &mut |_, step| report(step)).pop() {
                return outcome;
            }
            if let Err(cancelled) = cancel.check() {
                scheduler.leave(slot).into_iter().for_each(|token| report(Step::Token(token)));
                return Err(cancelled.into());
            }
        }
    }
}
