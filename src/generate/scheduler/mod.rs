//! Continuous batching: replies join and leave between forward passes, and share each pass.
//!
//! A row's logits do not depend on its neighbours, so each reply is the one that it would be alone.

mod prefill;
mod slots;

use std::time::Instant;

use self::prefill::Prefill;
pub use self::slots::{SlotPolicy, USUAL_SLOTS, slots_that_fit};
use super::prefix_cache::Feed;
use super::reply::Reply;
use super::{Finish, GenerateError, Generator, Move, Pass, PrefixCache, Request, Sampling, Step, Token};
use crate::compute::DeviceFault;
use crate::model::{ChatTokenizer, LoadError, PassError};
use crate::task::{Cancel, Progress, Stage};

/// Names a reply from when it is admitted until it ends or leaves. It is less than the number of slots.
pub type SlotId = usize;

pub struct Scheduler<'a> {
    generator: &'a mut Generator,
    chat_tokenizer: &'a ChatTokenizer,
    slots: usize,
    policy: SlotPolicy,
    /// In order of arrival.
    sequences: Vec<Sequence<'a>>,
}

struct Sequence<'a> {
    slot: SlotId,
    reply: Reply<'a>,
    /// The prompt tokens that were in the cache when it was admitted.
    cached: usize,
    /// The settings of its latest token. There are none during prefill.
    sampling: Option<Sampling>,
    /// Whether the start of its prefill has been reported.
    has_begun: bool,
    failure: Option<GenerateError>,
}

impl<'a> Scheduler<'a> {
    /// Runs up to `slots` replies together. Their caches stay in the generator, for a later scheduler too.
    pub fn new(generator: &'a mut Generator, chat_tokenizer: &'a ChatTokenizer, slots: usize) -> Self {
        Self { generator, chat_tokenizer, slots, policy: SlotPolicy::ManyConversations, sequences: Vec::new() }
    }

    pub fn with_policy(self, policy: SlotPolicy) -> Self {
        Self { policy, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.sequences.len() < self.slots
    }

    /// The prefix cache, while no reply depends on what it holds.
    pub fn idle_prefix_cache(&mut self) -> Option<&mut PrefixCache> {
        self.sequences.is_empty().then_some(&mut self.generator.prefix_cache)
    }

    /// There must be room. Returns its slot, and how many tokens of its prompt need no prefill.
    pub fn admit(&mut self, request: Request) -> Result<(SlotId, usize), GenerateError> {
        let reply = Reply::new(self.chat_tokenizer, request, self.generator.info())?;
        let ids = reply.ids();
        let slot = self.take_slot(ids);
        let prefix_cache = &mut self.generator.prefix_cache;
        prefix_cache.copy_prefix(slot, ids);
        // The last token is fed even if it is cached, for its logits.
        let cached = prefix_cache.reusable(slot, ids);
        self.sequences.push(Sequence { slot, reply, cached, sampling: None, has_begun: false, failure: None });
        self.trim_idle_caches();
        Ok((slot, cached))
    }

    /// Ends a reply early. Returns the tokens that were held back because they might have begun a stop string.
    pub fn leave(&mut self, slot: SlotId) -> Vec<Token> {
        let Some(index) = self.sequences.iter().position(|sequence| sequence.slot == slot) else { return Vec::new() };
        let mut sequence = self.sequences.remove(index);
        self.vacate(slot);
        sequence.reply.close().collect()
    }

    /// Runs one pass, and returns the replies that have ended. A pass that is cancelled ends none, and can be repeated.
    ///
    /// `sampling` is asked before each token. A token is reported as it is sampled, unless it may begin a stop string.
    /// All that a reply said is reported before it ends, even in failure.
    pub fn step(
        &mut self,
        cancel: &Cancel,
        sampling: &mut dyn FnMut(SlotId) -> Sampling,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Vec<(SlotId, Result<Finish, GenerateError>)> {
        if !self.sequences.iter().any(Sequence::is_over)
            && let Err(error) = self.pass(cancel, sampling, report)
        {
            self.recover(error, cancel, report);
        }
        let over: Vec<_> = self.sequences.extract_if(.., |sequence| sequence.is_over()).collect();
        let mut ended = Vec::new();
        for Sequence { slot, mut reply, failure, .. } in over {
            self.vacate(slot);
            reply.close().for_each(|token| report(slot, Step::Token(token)));
            ended.push((slot, failure.map_or(Ok(reply.finish().unwrap_or(Finish::Stop)), Err)));
        }
        ended
    }

    /// Makes way for another try at a pass that failed, or else fails every reply.
    fn recover(&mut self, error: GenerateError, cancel: &Cancel, report: &mut dyn FnMut(SlotId, Step)) {
        match error {
            // Without the flag, the caller would not know to stop, and would repeat the pass for ever.
            GenerateError::Cancelled(_) if cancel.check().is_err() => {}
            GenerateError::Pass(PassError::Memory { cause, .. }) => self.free_memory(cause),
            GenerateError::Pass(PassError::Device(fault)) => {
                if let Err(error) = self.move_to_cpu(fault, cancel, report) {
                    self.recover(error, cancel, report);
                }
            }
            error => {
                for sequence in &mut self.sequences {
                    sequence.failure = Some(error.clone());
                }
            }
        }
    }

    /// A failed pass has drawn nothing, and each reply knows its own tokens, so only the caches are lost.
    fn move_to_cpu(
        &mut self,
        fault: DeviceFault,
        cancel: &Cancel,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Result<(), GenerateError> {
        let prefix_cache = &mut self.generator.prefix_cache;
        let slot = self.sequences[0].slot;
        let mut progress = |progress| report(slot, Step::Reloading(progress));
        progress(Progress { stage: Stage::Loading, done: 0, total: 100 });
        let engine = prefix_cache.engine.replacement(cancel, &mut progress).map_err(|error| match error {
            LoadError::Cancelled(cancelled) => cancelled.into(),
            error => GenerateError::Stranded { fault: fault.clone(), cause: error.to_string() },
        })?;
        *prefix_cache = PrefixCache::new(engine);
        report(slot, Step::Moved(Move { fault, device: prefix_cache.info().device_name() }));
        for sequence in &mut self.sequences {
            sequence.cached = 0;
            sequence.sampling = None;
            sequence.has_begun = false;
        }
        Ok(())
    }

    fn pass(
        &mut self,
        cancel: &Cancel,
        newest_sampling: &mut dyn FnMut(SlotId) -> Sampling,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Result<(), GenerateError> {
        let started = Instant::now();
        let feeds = self.plan(cancel, report);
        let Generator { prefix_cache, speculator, .. } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.sequences.len() == 1);
        let width = prefix_cache.info().vocabulary;
        let mut all_logits = prefix_cache.feed(&feeds, cancel)?.chunks(width);
        let mut checked = None;
        let mut prompts_ended = Vec::new();
        for (sequence, Feed { ids, wanted, .. }) in self.sequences.iter_mut().zip(&feeds) {
            let slot = sequence.slot;
            let known = sequence.reply.ids().len();
            let is_in_prefill = sequence.is_in_prefill();
            if is_in_prefill && ids.len() > sequence.cached {
                report(slot, sequence.prefill_progress(ids.len()));
            }
            if is_in_prefill && *wanted > 0 {
                prompts_ended.push(slot);
            }
            let logits: Vec<_> = all_logits.by_ref().take(*wanted).collect();
            for logits in logits {
                let sampling = *sequence.sampling.insert(newest_sampling(slot));
                match sequence.reply.draw(logits, sampling) {
                    Ok(logprobs) => {
                        if let Some(speculator) = &mut speculator {
                            speculator.observe(&logprobs, &sampling);
                        }
                    }
                    Err(error) => sequence.failure = Some(error),
                }
                sequence.reply.settled().for_each(|token| report(slot, Step::Token(token)));
                // The next logits were computed for the draft, and hold only if that is what was drawn.
                let is_as_drafted = sequence.failure.is_none() && ids.starts_with(sequence.reply.ids());
                if !is_as_drafted || sequence.reply.finish().is_some() || cancel.check().is_err() {
                    break;
                }
            }
            if let drawn @ [_, accepted @ ..] = &sequence.reply.ids()[known..] {
                report(slot, Step::Pass(Pass { drafted: wanted - 1, accepted: accepted.len() }));
                checked = (!is_in_prefill).then(|| drawn.to_vec());
            }
        }
        for slot in prompts_ended {
            prefix_cache.checkpoint(slot);
        }
        if let (Some(speculator), Some(drawn)) = (speculator, checked) {
            speculator.learn(&drawn, started.elapsed(), &prefix_cache.costs);
        }
        Ok(())
    }

    /// What the next pass reads, for each sequence.
    ///
    /// Speculative decoding pays only while a pass has rows to spare, so only a lone reply gets drafts.
    fn plan(&mut self, cancel: &Cancel, report: &mut dyn FnMut(SlotId, Step)) -> Vec<Feed> {
        let Generator { prefix_cache, speculator, .. } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.sequences.len() == 1);
        for sequence in &mut self.sequences {
            if sequence.is_in_prefill() && !std::mem::replace(&mut sequence.has_begun, true) {
                report(sequence.slot, sequence.prefill_progress(sequence.cached));
            }
        }
        let mut prefills = Vec::new();
        for sequence in self.sequences.iter().filter(|sequence| sequence.is_in_prefill()) {
            let prompt = sequence.reply.ids();
            // Another sequence may have read the same prefix by now.
            prefix_cache.copy_prefix(sequence.slot, prompt);
            prefills.push(Prefill { prompt, done: prefix_cache.reusable(sequence.slot, prompt) });
        }
        let is_anyone_decoding = prefills.len() < self.sequences.len();
        let mut ends = prefill::schedule(&prefills, prefix_cache.info().batch, is_anyone_decoding).into_iter();
        let mut feeds = Vec::new();
        for sequence in &self.sequences {
            let known = sequence.reply.ids();
            let (ids, wanted) = match (&sequence.sampling, &mut speculator) {
                (Some(sampling), Some(speculator)) => {
                    let ids = speculator.propose(&sequence.reply, sampling, &prefix_cache.costs, cancel);
                    let wanted = ids.len() - known.len() + 1;
                    (ids, wanted)
                }
                (Some(_), None) => (known.to_vec(), 1),
                (None, _) => {
                    let end = ends.next().expect("each prefill was scheduled");
                    (known[..end].to_vec(), usize::from(end == known.len()))
                }
            };
            feeds.push(Feed { sequence: sequence.slot, ids, wanted });
        }
        feeds
    }
}

impl Sequence<'_> {
    fn is_in_prefill(&self) -> bool {
        self.sampling.is_none()
    }

    fn is_over(&self) -> bool {
        self.failure.is_some() || self.reply.finish().is_some()
    }

    /// Its progress once the cache holds `length` of its tokens.
    fn prefill_progress(&self, length: usize) -> Step {
        let done = (length - self.cached) as u64;
        let total = (self.reply.ids().len() - self.cached) as u64;
        Step::Prefill(Progress { stage: Stage::Prefill, done, total })
    }
}
