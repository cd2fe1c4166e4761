//! Does the service's jobs with a model in this process.

use std::sync::Arc;

use anyhow::Context;

use super::loader::{Model, ModelLoader};
use super::replies::{Replies, TokenizedReply};
use super::{
    EngineLoader, Event, Failure, FailureKind, Job, JobContext, JobRunner, LoadRequest, LoadedModel, Outcome, Pause,
    PrefillHint, PromptError, Queue, ReplyRequest, ahead,
};
use crate::generate::{DiskCache, GenerateError, Scheduler, SlotPolicy};
use crate::hub::Hub;
use crate::model::{ChatTokenizerError, PassError, Source};

pub struct Local {
    loader: ModelLoader,
    model: Option<Model>,
    caches: Option<DiskCache>,
    slot_policy: SlotPolicy,
    on_load: Box<dyn FnMut(Arc<LoadedModel>) + Send>,
}

impl Local {
    pub fn new(hub: Hub) -> Self {
        Self::with_loader(hub, Box::new(Source::load))
    }

    /// Takes its engines from `load_engine`, which may script them.
    pub fn with_loader(hub: Hub, load_engine: EngineLoader) -> Self {
        Self {
            loader: ModelLoader { hub, load_engine, slots: None },
            model: None,
            caches: None,
            slot_policy: SlotPolicy::OneConversation,
            on_load: Box::new(drop),
        }
    }

    /// Restores what it can of any prompt from `caches`, and saves stored conversations there.
    pub fn with_caches(self, caches: Option<DiskCache>) -> Self {
        Self { caches, ..self }
    }

    /// Runs this many replies together, in place of as many as memory allows.
    pub fn with_slots(mut self, slots: Option<usize>) -> Self {
        self.loader.slots = slots;
        self
    }

    pub fn with_slot_policy(self, slot_policy: SlotPolicy) -> Self {
        Self { slot_policy, ..self }
    }

    /// Hands each model to `on_load` just before its load ends, for a front end that tokenizes on its own threads.
    pub fn on_load(self, on_load: impl FnMut(Arc<LoadedModel>) + Send + 'static) -> Self {
        Self { on_load: Box::new(on_load), ..self }
    }

    pub(super) fn load(&mut self, request: LoadRequest, job_context: &JobContext) -> Outcome {
        match self.loader.load(request, self.model.as_mut(), job_context) {
            Ok(model) => {
                (self.on_load)(model.loaded.clone());
                self.model = Some(model);
                Outcome::Done
            }
            Err(error) => outcome_of(error, job_context),
        }
    }

    pub(super) fn unload(&mut self) {
        self.model = None;
    }

    fn loaded(&self) -> anyhow::Result<&LoadedModel> {
        Ok(&self.model.as_ref().context(NO_MODEL)?.loaded)
    }

    fn measure(&self, request: &ReplyRequest) -> anyhow::Result<Event> {
        Ok(Event::Fitted(self.loaded()?.tokenize(request)?.fit()))
    }

    fn count(&self, text: &str) -> anyhow::Result<Event> {
        Ok(Event::Counted(self.loaded()?.chat_tokenizer.tokenizer().encode(text)?.len()))
    }

    /// Runs this reply, and all that join it from `queue`, until none is left.
    fn run_replies(&mut self, request: ReplyRequest, job_context: JobContext, queue: &mut Queue) {
        let Some(model) = &mut self.model else { return job_context.end(Outcome::Failed(NO_MODEL.into())) };
        // This comes first, so that a prompt is refused without loading the weights again.
        let Some(first) = TokenizedReply::new(request, job_context, &model.loaded) else { return };
        let mut generator = match self.loader.take_generator(model, &first.job_context) {
            Ok(generator) => generator,
            Err(error) => return fail(first.job_context, error),
        };
        let scheduler = Scheduler::new(&mut generator, &model.loaded.chat_tokenizer, model.loaded.slots);
        let replies = Replies::new(scheduler.with_policy(self.slot_policy), &model.loaded, self.caches.as_mut());
        model.drafting.while_paused(|| replies.run(first, queue));
        model.generator = Some(generator);
    }
}

const NO_MODEL: &str = "no model is loaded; choose one first";

impl JobRunner for Local {
    fn run(&mut self, job: Job, job_context: JobContext, queue: &mut Queue) {
        let answer = |result: anyhow::Result<Event>| match result {
            Ok(event) => {
                job_context.report(event);
                Outcome::Done
            }
            Err(error) => outcome_of(error, &job_context),
        };
        let outcome = match job {
            Job::Reply(request) => return self.run_replies(request, job_context, queue),
            Job::Load(request) => self.load(request, &job_context),
            Job::Measure { messages, think, max_tokens } => {
                answer(self.measure(&ReplyRequest { messages, think, max_tokens, ..ReplyRequest::default() }))
            }
            Job::Count(text) => answer(self.count(&text)),
            Job::Keep(past) => {
                self.prepare(&PrefillHint { past, draft: None }, &Pause::until(job_context.cancel.clone()));
                Outcome::Done
            }
            Job::Settle => {
                if let Some(model) = &self.model {
                    model.drafting.settle();
                }
                Outcome::Done
            }
        };
        job_context.end(outcome);
    }

    fn prepare(&mut self, hint: &PrefillHint, pause: &Pause) {
        // As for a reply, a panic drops the generator.
        if let Some(model) = &mut self.model
            && let Some(mut generator) = model.generator.take()
        {
            ahead::prepare(&mut generator, &model.loaded.chat_tokenizer, self.caches.as_mut(), hint, pause);
            model.generator = Some(generator);
        }
    }
}

/// Ends a job that `error` has cut short.
pub(super) fn fail(job_context: JobContext, error: impl Into<anyhow::Error>) {
    let outcome = outcome_of(error.into(), &job_context);
    job_context.end(outcome);
}

fn outcome_of(error: anyhow::Error, job_context: &JobContext) -> Outcome {
    // A tokenizer that fails to load raises the job's flag itself, to stop the weights.
    if job_context.cancel.check().is_err() && !error.is::<ChatTokenizerError>() {
        return Outcome::Stopped;
    }
    if let Some(PromptError::DoesNotFit(_) | PromptError::Refused(_)) = error.downcast_ref() {
        return Outcome::Refused(error.to_string());
    }
    let kind = match error.downcast_ref() {
        Some(GenerateError::Pass(PassError::Memory { .. })) => FailureKind::OutOfMemory,
        Some(GenerateError::ForeignToken(_) | GenerateError::Pass(PassError::UnknownToken { .. })) => {
            FailureKind::InvalidRequest
        }
        _ => FailureKind::Other,
    };
    Outcome::Failed(Failure::new(kind, error))
}
