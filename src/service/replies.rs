//! Steps the scheduler for every running reply, whichever front end asked for it. It never waits for a front end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::local::fail;
use super::{AssistantPrefix, Event, JobContext, LoadedModel, Outcome, Prompt, Queue, ReplyRequest};
use crate::generate::{DiskCache, Request, Sampling, Scheduler, SlotId, Step};
use crate::task::Cancel;

/// A reply that is ready for a slot.
pub(super) struct TokenizedReply {
    request: ReplyRequest,
    prompt: Arc<Prompt>,
    started: Instant,
    pub job_context: JobContext,
}

impl TokenizedReply {
    /// Ends the job instead, if its prompt cannot be made.
    pub fn new(request: ReplyRequest, job_context: JobContext, model: &LoadedModel) -> Option<Self> {
        let started = Instant::now();
        match request.tokenized.clone().map_or_else(|| model.tokenize(&request).map(Arc::new), Ok) {
            Ok(prompt) => {
                job_context.report(Event::Fitted(prompt.fit()));
                Some(Self { request, prompt, started, job_context })
            }
            Err(error) => {
                fail(job_context, error);
                None
            }
        }
    }
}

struct RunningReply {
    job_context: JobContext,
    sampling: Sampling,
    started: Instant,
}

impl RunningReply {
    fn newest_sampling(&mut self) -> Sampling {
        self.sampling = self.job_context.new_sampling().unwrap_or(self.sampling);
        self.sampling
    }

    fn report(&mut self, step: Step) {
        self.job_context.report(match step {
            Step::Prefill(progress) | Step::Reloading(progress) => Event::Progress(progress),
            Step::Moved(moved) => Event::Moved(moved),
            Step::Pass(pass) => Event::Pass(pass),
            Step::Token(token) => Event::Token { token, elapsed: self.started.elapsed() },
        });
    }
}

pub(super) struct Replies<'a> {
    scheduler: Scheduler<'a>,
    model: &'a LoadedModel,
    caches: Option<&'a mut DiskCache>,
    running: HashMap<SlotId, RunningReply>,
}

impl<'a> Replies<'a> {
    pub fn new(scheduler: Scheduler<'a>, model: &'a LoadedModel, caches: Option<&'a mut DiskCache>) -> Self {
        Self { scheduler, model, caches, running: HashMap::new() }
    }

    /// Returns once no reply is running, and the next job in `queue`, if any, is not a reply.
    pub fn run(mut self, first: TokenizedReply, queue: &mut Queue) {
        self.admit(first);
        loop {
            // In this order, a reply that was sent after another was stopped finds that one's slot free.
            queue.refresh();
            let cancel = queue.pass_cancel();
            self.end_unwanted();
            while self.scheduler.has_room()
                && let Some((request, job_context)) = queue.start_next_reply()
            {
                if let Some(reply) = TokenizedReply::new(request, job_context, self.model) {
                    self.admit(reply);
                }
            }
            if self.scheduler.is_empty() {
                return;
            }
            self.step(&cancel);
        }
    }

    fn admit(&mut self, TokenizedReply { request, prompt, started, job_context }: TokenizedReply) {
        if let Some(caches) = &mut self.caches
            && let Some(prefix_cache) = self.scheduler.idle_prefix_cache()
        {
            caches.restore(prefix_cache, &[&prompt.ids[..], &prompt.assistant_prefix].concat(), &job_context.cancel);
        }
        let picked = match request.assistant_prefix {
            AssistantPrefix::Fork { picked, .. } => Some(picked),
            _ => None,
        };
        let admitted = self.scheduler.admit(Request {
            prompt: &prompt.ids,
            assistant_prefix: &prompt.assistant_prefix,
            picked,
            seed: request.seed,
            max_tokens: request.max_tokens,
            stop: &request.stop,
            is_raw: request.is_raw,
            logit_bias: &request.logit_bias,
        });
        match admitted {
            Ok((slot, cached_tokens)) => {
                job_context.report(Event::Admitted { cached_tokens });
                let sampling = request.sampling;
                self.running.insert(slot, RunningReply { job_context, sampling, started });
            }
            Err(error) => fail(job_context, error),
        }
    }

    fn end_unwanted(&mut self) {
        for (slot, mut reply) in self.running.extract_if(|_, reply| reply.job_context.is_unwanted()) {
            for token in self.scheduler.leave(slot) {
                reply.report(Step::Token(token));
            }
            reply.job_context.end(Outcome::Stopped);
        }
    }

    fn step(&mut self, cancel: &Cancel) {
        // The scheduler asks for sampling and reports steps through two closures, which never run at once.
        let running = std::cell::RefCell::new(&mut self.running);
        const IS_RUNNING: &str = "every slot in use has a reply";
        let ended = self.scheduler.step(
            cancel,
            &mut |slot| running.borrow_mut().get_mut(&slot).expect(IS_RUNNING).newest_sampling(),
            &mut |slot, step| running.borrow_mut().get_mut(&slot).expect(IS_RUNNING).report(step),
        );
        for (slot, result) in ended {
            let job_context = self.running.remove(&slot).expect(IS_RUNNING).job_context;
            match result {
                Ok(finish) => job_context.end(Outcome::Replied(finish)),
                Err(error) => fail(job_context, error),
            }
        }
    }
}
