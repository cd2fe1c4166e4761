//! Runs replies on an engine, and feeds it only what its cache lacks.

use super::reply::Reply;
use super::{BrokenLogits, Finish, InvalidSampling, Request, Sampling, Token};
use crate::model::{Engine, EngineInfo, Language, PassError, Row, SequenceId};
use crate::task::{Cancel, Cancelled, Progress, Stage};
use crate::text::TokenId;

const SEQUENCE: SequenceId = 0;

/// What a reply reports while it runs.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Of the prompt tokens that were not in the cache. The first report has none done, and the last has all.
    Reading(Progress),
    Token(Token),
}

#[derive(Debug, thiserror::Error)]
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
    #[error("the prompt has {tokens} tokens but the context holds {context}; shorten it or raise --context")]
    TooLong { tokens: usize, context: usize },
    #[error("this model has no token {0}, so another one wrote the reply; /retry answers afresh")]
    ForeignToken(TokenId),
}

impl From<PassError> for GenerateError {
    fn from(error: PassError) -> Self {
        if let PassError::Cancelled(cancelled) = error { cancelled.into() } else { Self::Pass(error) }
    }
}

pub struct Generator {
    engine: Box<dyn Engine>,
    /// The ids whose keys and values the engine holds.
    cached: Vec<TokenId>,
}

impl Generator {
    pub fn new(engine: Box<dyn Engine>) -> Self {
        Self { engine, cached: Vec::new() }
    }

    pub fn info(&self) -> &EngineInfo {
        self.engine.info()
    }

    /// Generates one reply. `sampling` is asked before each draw, and a token is reported before the next pass starts,
    /// unless it may begin a stop string. Whatever was said is reported even if the reply is cancelled or fails.
    pub fn reply(
        &mut self,
        language: &Language,
        request: Request,
        cancel: &Cancel,
        sampling: &mut dyn FnMut() -> Sampling,
        report: &mut dyn FnMut(Step),
    ) -> Result<Finish, GenerateError> {
        let context = self.info().context;
        let vocabulary = self.info().vocabulary.min(language.tokenizer().size());
        if let Some(&id) = request.opening.iter().chain(&request.picked).find(|&&id| id as usize >= vocabulary) {
            return Err(GenerateError::ForeignToken(id));
        }
        let mut reply = Reply::new(language, request, context);
        match reply.ids().len() {
            0 => return Err(GenerateError::EmptyPrompt),
            tokens if tokens > context => return Err(GenerateError::TooLong { tokens, context }),
            _ => {}
        }
        // The last id is fed even if it is cached, for its logits.
        let shared = self.cached.iter().zip(reply.ids()).take_while(|(cached, id)| cached == id).count();
        self.cached.truncate(shared.min(reply.ids().len() - 1));

        let mut run = || {
            let mut reading = true;
            loop {
                if let Some(finish) = reply.finish() {
                    return Ok(finish);
                }
                let logits = self.feed(reply.ids(), cancel, &mut |progress| {
                    if reading {
                        report(Step::Reading(progress));
                    }
                })?;
                reading = false;
                let sampling = sampling();
                sampling.validate()?;
                reply.draw(logits, sampling)?;
                reply.settled().for_each(|token| report(Step::Token(token)));
            }
        };
        let outcome = run();
        reply.close().for_each(|token| report(Step::Token(token)));
        outcome
    }

    /// Feeds the `ids` that follow the cached ones, of which there must be some, and returns the last one's logits.
    fn feed(
        &mut self,
        ids: &[TokenId],
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<&[f32], PassError> {
        let new = &ids[self.cached.len()..];
        let batch = self.info().batch.max(1);
        let (early, last) = new.split_at((new.len() - 1) / batch * batch);
        let mut report =
            |done: usize| progress(Progress { stage: Stage::Reading, done: done as u64, total: new.len() as u64 });
        report(0);
        for (i, chunk) in early.chunks(batch).enumerate() {
            self.pass(chunk, 0, cancel)?;
            report((i + 1) * batch);
        }
        self.pass(last, 1, cancel).inspect(|_| report(new.len()))
    }

    /// One forward pass over `ids`, of which the last `logits` need logits.
    fn pass(&mut self, ids: &[TokenId], logits: usize, cancel: &Cancel) -> Result<&[f32], PassError> {
        cancel.check()?;
        let logits = self.engine.forward(&Row::run(SEQUENCE, self.cached.len(), ids, logits), cancel)?;
        self.cached.extend(ids);
        Ok(logits)
    }
}
