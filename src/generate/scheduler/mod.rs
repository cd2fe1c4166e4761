//! Replies that share forward passes. One reply is a crowd of one.
//!
//! A row's logits do not depend on its neighbours, so each reply is the one that it would be alone.

mod prefill;

use std::time::Instant;

use self::prefill::Prefill;
use super::prefix_cache::Feed;
use super::reply::Reply;
use super::{Finish, GenerateError, Generator, Move, Pass, PrefixCache, Request, Sampling, Step};
use crate::compute::DeviceFault;
use crate::limits::OutOfMemory;
use crate::model::{ChatTokenizer, LoadError, Memory, PassError};
use crate::task::{Cancel, Progress, Stage};

/// Names a reply from when it joins until it ends or leaves. It is less than the number of slots.
pub type SlotId = usize;

pub struct Scheduler<'a> {
    generator: &'a mut Generator,
    chat_tokenizer: &'a ChatTokenizer,
    slots: usize,
    /// In order of arrival.
    sequences: Vec<Sequence<'a>>,
    /// The slots that were ever used and are free, the longest free first. Their caches are idle.
    free_slots: Vec<SlotId>,
}

struct Sequence<'a> {
    slot: SlotId,
    reply: Reply<'a>,
    /// The prompt tokens that were in the cache when it joined.
    cached: usize,
    /// Of its latest draw. There is none while it reads its prompt.
    sampling: Option<Sampling>,
    has_begun: bool,
    failure: Option<GenerateError>,
}

impl<'a> Scheduler<'a> {
    /// Each of the `slots` has a cache of its own, which outlasts its reply for a later one to start from.
    pub fn new(generator: &'a mut Generator, chat_tokenizer: &'a ChatTokenizer, slots: usize) -> Self {
        Self { generator, chat_tokenizer, slots, sequences: Vec::new(), free_slots: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.sequences.len() < self.slots
    }

    /// There must be room. Returns its slot, and how many tokens of its prompt need not be read.
    pub fn admit(&mut self, request: Request) -> Result<(SlotId, usize), GenerateError> {
        assert!(self.has_room());
        let reply = Reply::new(self.chat_tokenizer, request, self.generator.info())?;
        let (prefix_cache, ids) = (&mut self.generator.prefix_cache, reply.ids());
        // A cache is not given up for a small part of itself, such as a common system prompt.
        let shared = |slot| prefix_cache.shared_by(slot, ids);
        let goes_on =
            |&index: &usize| 2 * shared(self.free_slots[index]) >= prefix_cache.length(self.free_slots[index]);
        let best = (0..self.free_slots.len()).filter(goes_on).max_by_key(|&index| shared(self.free_slots[index]));
        let unused = self.sequences.len() + self.free_slots.len();
        let slot = best.or((unused == self.slots).then_some(0)).map_or(unused, |index| self.free_slots.remove(index));
        prefix_cache.copy_prefix(slot, ids);
        // The last token is fed even if it is cached, for its logits.
        let cached = prefix_cache.shared_by(slot, ids).min(ids.len() - 1);
        self.sequences.push(Sequence { slot, reply, cached, sampling: None, has_begun: false, failure: None });
        self.trim_idle_caches();
        Ok((slot, cached))
    }

    /// Drops a reply that nobody waits for.
    pub fn leave(&mut self, slot: SlotId) {
        self.free_slots
            .extend(self.sequences.extract_if(.., |sequence| sequence.slot == slot).map(|sequence| sequence.slot));
    }

    /// Runs one pass, and returns the replies that have ended. `sampling` is asked before each draw. A token is reported
    /// as it is drawn, unless it may begin a stop string; all that a reply said is reported before it ends, even in failure.
    pub fn step(
        &mut self,
        cancel: &Cancel,
        sampling: &mut dyn FnMut(SlotId) -> Sampling,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Vec<(SlotId, Result<Finish, GenerateError>)> {
        let is_over = |sequence: &Sequence| sequence.failure.is_some() || sequence.reply.finish().is_some();
        if !self.sequences.iter().any(is_over)
            && let Err(error) = self.pass(cancel, sampling, report).or_else(|error| match error {
                GenerateError::Pass(PassError::Device(fault)) => self.move_to_cpu(fault, cancel, report),
                GenerateError::Pass(PassError::Memory { cause, .. }) => {
                    self.free_memory(cause);
                    Ok(())
                }
                error => Err(error),
            })
        {
            self.sequences.iter_mut().for_each(|sequence| sequence.failure = Some(error.clone()));
        }
        let end = |Sequence { slot, mut reply, failure, .. }: Sequence| {
            self.free_slots.push(slot);
            reply.close().for_each(|token| report(slot, Step::Token(token)));
            (slot, failure.map_or(Ok(reply.finish().unwrap_or(Finish::Stop)), Err))
        };
        let ended: Vec<_> = self.sequences.extract_if(.., |sequence| is_over(sequence)).map(end).collect();
        if !ended.is_empty() {
            self.trim_idle_caches();
        }
        ended
    }

    /// The free slots that still hold a cache, the longest free first.
    fn idle_caches(&self) -> impl Iterator<Item = SlotId> {
        self.free_slots.iter().copied().filter(|&slot| self.generator.prefix_cache.length(slot) > 0)
    }

    /// Evicts idle caches until they take no more memory than stays free, so that other work never finds it gone.
    /// The latest is spared, since its conversation is the likeliest to go on.
    fn trim_idle_caches(&mut self) {
        let idle: Vec<_> = self.idle_caches().collect();
        let prefix_cache = &mut self.generator.prefix_cache;
        for oldest in 0..idle.len().saturating_sub(1) {
            let positions: usize = idle[oldest..].iter().map(|&slot| prefix_cache.length(slot)).sum();
            if Memory::has_room_for(positions as u64 * prefix_cache.info().cache_bytes_per_position) {
                return;
            }
            prefix_cache.release(idle[oldest]);
        }
    }

    /// Gives up one thing after a pass found no memory: an idle cache, else the drafter, else one reply.
    fn free_memory(&mut self, cause: OutOfMemory) {
        let oldest = self.idle_caches().next();
        let Generator { prefix_cache, speculator } = &mut *self.generator;
        if let Some(slot) = oldest {
            return prefix_cache.release(slot);
        }
        if speculator.as_mut().is_some_and(|speculator| speculator.dismiss_drafter()) {
            return;
        }
        // A reply that has said nothing yet loses least, and the longest one needs most.
        let sequences = self.sequences.iter_mut();
        if let Some(sequence) =
            sequences.max_by_key(|sequence| (sequence.sampling.is_none(), sequence.reply.ids().len()))
        {
            sequence.failure = Some(PassError::Memory { tokens: sequence.reply.ids().len(), cause }.into());
            prefix_cache.release(sequence.slot);
        }
    }

    /// A failed pass has drawn nothing, and each reply knows its own tokens, so only the caches are lost.
    fn move_to_cpu(
        &mut self,
        fault: DeviceFault,
        cancel: &Cancel,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Result<(), GenerateError> {
        let (prefix_cache, slot) = (&mut self.generator.prefix_cache, self.sequences[0].slot);
        let mut progress = |progress| report(slot, Step::Reloading(progress));
        progress(Progress { stage: Stage::Loading, done: 0, total: 100 });
        *prefix_cache =
            PrefixCache::new(prefix_cache.engine.replacement(cancel, &mut progress).map_err(|error| match error {
                LoadError::Cancelled(cancelled) => cancelled.into(),
                error => GenerateError::Stranded { fault: fault.clone(), cause: error.to_string() },
            })?);
        report(slot, Step::Moved(Move { fault, device: prefix_cache.info().device_name() }));
        for sequence in &mut self.sequences {
            (sequence.cached, sequence.sampling, sequence.has_begun) = (0, None, false);
        }
        Ok(())
    }

    fn pass(
        &mut self,
        cancel: &Cancel,
        newest_sampling: &mut dyn FnMut(SlotId) -> Sampling,
        report: &mut dyn FnMut(SlotId, Step),
    ) -> Result<(), GenerateError> {
        let (started, feeds) = (Instant::now(), self.plan(cancel, report));
        let Generator { prefix_cache, speculator } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.sequences.len() == 1);
        let width = prefix_cache.info().vocabulary;
        let mut all_logits = prefix_cache.feed(&feeds, cancel)?.chunks(width);
        let mut checked = None;
        for (sequence, Feed { ids, wanted, .. }) in self.sequences.iter_mut().zip(&feeds) {
            let (slot, known, is_reading) = (sequence.slot, sequence.reply.ids().len(), sequence.sampling.is_none());
            if is_reading && ids.len() > sequence.cached {
                report(slot, sequence.reading(ids.len()));
            }
            let logits: Vec<_> = all_logits.by_ref().take(*wanted).collect();
            for logits in logits {
                let sampling = *sequence.sampling.insert(newest_sampling(slot));
                match sequence.reply.draw(logits, sampling) {
                    Ok(logprobs) => {
                        speculator.iter_mut().for_each(|speculator| speculator.observe(&logprobs, &sampling))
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
                checked = (!is_reading).then(|| drawn.to_vec());
            }
        }
        if let (Some(speculator), Some(drawn)) = (speculator, checked) {
            speculator.learn(&drawn, started.elapsed(), &prefix_cache.costs);
        }
        Ok(())
    }

    /// What the next pass reads, for each sequence. Drafts pay only while a pass has rows to spare, so only for a lone reply.
    fn plan(&mut self, cancel: &Cancel, report: &mut dyn FnMut(SlotId, Step)) -> Vec<Feed> {
        let Generator { prefix_cache, speculator } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.sequences.len() == 1);
        for sequence in &mut self.sequences {
            if sequence.sampling.is_none() && !std::mem::replace(&mut sequence.has_begun, true) {
                report(sequence.slot, sequence.reading(sequence.cached));
            }
        }
        let mut prefills = Vec::new();
        for sequence in self.sequences.iter().filter(|sequence| sequence.sampling.is_none()) {
            let prompt = sequence.reply.ids();
            // Another may have read the same start by now.
            prefix_cache.copy_prefix(sequence.slot, prompt);
            prefills
                .push(Prefill { prompt, done: prefix_cache.shared_by(sequence.slot, prompt).min(prompt.len() - 1) });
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
    fn reading(&self, read: usize) -> Step {
        let [done, total] = [read, self.reply.ids().len()].map(|tokens| (tokens - self.cached) as u64);
        Step::Prefill(Progress { stage: Stage::Prefill, done, total })
    }
}
