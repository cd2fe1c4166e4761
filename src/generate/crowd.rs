//! Replies that share forward passes. One reply is a crowd of one.
//!
//! A row's logits do not depend on its neighbours, so each reply is the one that it would be alone.

use std::time::Instant;

use super::reader::Feed;
use super::reply::Reply;
use super::scheduler::{self, Prefill};
use super::{Finish, GenerateError, Generator, Move, Pass, Reader, Request, Sampling, Step};
use crate::compute::DeviceFault;
use crate::limits::OutOfMemory;
use crate::model::{Language, LoadError, Memory, PassError};
use crate::task::{Cancel, Progress, Stage};

/// Names a reply from when it joins until it ends or leaves. It is less than the number of places.
pub type Place = usize;

pub struct Crowd<'a> {
    generator: &'a mut Generator,
    language: &'a Language,
    places: usize,
    /// In order of arrival.
    members: Vec<Member<'a>>,
    /// The places that were ever used and are free, the longest free first. Their caches are idle.
    vacated: Vec<Place>,
}

struct Member<'a> {
    place: Place,
    reply: Reply<'a>,
    /// The prompt tokens that were in the cache when it joined.
    cached: usize,
    /// Of its latest draw. There is none while it reads its prompt.
    sampling: Option<Sampling>,
    has_begun: bool,
    failure: Option<GenerateError>,
}

impl<'a> Crowd<'a> {
    /// Each of the `places` has a cache of its own, which outlasts its reply for a later one to start from.
    pub fn new(generator: &'a mut Generator, language: &'a Language, places: usize) -> Self {
        Self { generator, language, places, members: Vec::new(), vacated: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.members.len() < self.places
    }

    /// There must be room. Returns its place, and how many tokens of its prompt need not be read.
    pub fn join(&mut self, request: Request) -> Result<(Place, usize), GenerateError> {
        assert!(self.has_room());
        let reply = Reply::new(self.language, request, self.generator.info())?;
        let (reader, ids) = (&mut self.generator.reader, reply.ids());
        // A cache is not given up for a small part of itself, such as a common system prompt.
        let shared = |place| reader.shared_by(place, ids);
        let goes_on = |&index: &usize| 2 * shared(self.vacated[index]) >= reader.length(self.vacated[index]);
        let best = (0..self.vacated.len()).filter(goes_on).max_by_key(|&index| shared(self.vacated[index]));
        let unused = self.members.len() + self.vacated.len();
        let place = best.or((unused == self.places).then_some(0)).map_or(unused, |index| self.vacated.remove(index));
        reader.borrow_start(place, ids);
        // The last token is fed even if it is cached, for its logits.
        let cached = reader.shared_by(place, ids).min(ids.len() - 1);
        self.members.push(Member { place, reply, cached, sampling: None, has_begun: false, failure: None });
        self.trim_idle_caches();
        Ok((place, cached))
    }

    /// Drops a reply that nobody waits for.
    pub fn leave(&mut self, place: Place) {
        self.vacated.extend(self.members.extract_if(.., |member| member.place == place).map(|member| member.place));
    }

    /// Runs one pass, and returns the replies that have ended. `sampling` is asked before each draw. A token is reported
    /// as it is drawn, unless it may begin a stop string; all that a reply said is reported before it ends, even in failure.
    pub fn step(
        &mut self,
        cancel: &Cancel,
        sampling: &mut dyn FnMut(Place) -> Sampling,
        report: &mut dyn FnMut(Place, Step),
    ) -> Vec<(Place, Result<Finish, GenerateError>)> {
        let is_over = |member: &Member| member.failure.is_some() || member.reply.finish().is_some();
        if !self.members.iter().any(is_over)
            && let Err(error) = self.pass(cancel, sampling, report).or_else(|error| match error {
                GenerateError::Pass(PassError::Device(fault)) => self.move_to_cpu(fault, cancel, report),
                GenerateError::Pass(PassError::Memory { cause, .. }) => {
                    self.free_memory(cause);
                    Ok(())
                }
                error => Err(error),
            })
        {
            self.members.iter_mut().for_each(|member| member.failure = Some(error.clone()));
        }
        let end = |Member { place, mut reply, failure, .. }: Member| {
            self.vacated.push(place);
            reply.close().for_each(|token| report(place, Step::Token(token)));
            (place, failure.map_or(Ok(reply.finish().unwrap_or(Finish::Stop)), Err))
        };
        let ended: Vec<_> = self.members.extract_if(.., |member| is_over(member)).map(end).collect();
        if !ended.is_empty() {
            self.trim_idle_caches();
        }
        ended
    }

    /// The free places that still hold a cache, the longest free first.
    fn idle_caches(&self) -> impl Iterator<Item = Place> {
        self.vacated.iter().copied().filter(|&place| self.generator.reader.length(place) > 0)
    }

    /// Evicts idle caches until they take no more memory than stays free, so that other work never finds it gone.
    /// The latest is spared, since its conversation is the likeliest to go on.
    fn trim_idle_caches(&mut self) {
        let idle: Vec<_> = self.idle_caches().collect();
        let reader = &mut self.generator.reader;
        for oldest in 0..idle.len().saturating_sub(1) {
            let positions: usize = idle[oldest..].iter().map(|&place| reader.length(place)).sum();
            if Memory::has_room_for(positions as u64 * reader.info().cache_bytes_per_position) {
                return;
            }
            reader.release(idle[oldest]);
        }
    }

    /// Gives up one thing after a pass found no memory: an idle cache, else the drafter, else one reply.
    fn free_memory(&mut self, cause: OutOfMemory) {
        let oldest = self.idle_caches().next();
        let Generator { reader, speculator } = &mut *self.generator;
        if let Some(place) = oldest {
            return reader.release(place);
        }
        if speculator.as_mut().is_some_and(|speculator| speculator.dismiss_drafter()) {
            return;
        }
        // A reply that has said nothing yet loses least, and the longest one needs most.
        let members = self.members.iter_mut();
        if let Some(member) = members.max_by_key(|member| (member.sampling.is_none(), member.reply.ids().len())) {
            member.failure = Some(PassError::Memory { tokens: member.reply.ids().len(), cause }.into());
            reader.release(member.place);
        }
    }

    /// A failed pass has drawn nothing, and each reply knows its own tokens, so only the caches are lost.
    fn move_to_cpu(
        &mut self,
        fault: DeviceFault,
        cancel: &Cancel,
        report: &mut dyn FnMut(Place, Step),
    ) -> Result<(), GenerateError> {
        let (reader, place) = (&mut self.generator.reader, self.members[0].place);
        let mut progress = |progress| report(place, Step::Reloading(progress));
        progress(Progress { stage: Stage::Loading, done: 0, total: 100 });
        *reader = Reader::new(reader.engine.replacement(cancel, &mut progress).map_err(|error| match error {
            LoadError::Cancelled(cancelled) => cancelled.into(),
            error => GenerateError::Stranded { fault: fault.clone(), cause: error.to_string() },
        })?);
        report(place, Step::Moved(Move { fault, device: reader.info().device_name() }));
        for member in &mut self.members {
            (member.cached, member.sampling, member.has_begun) = (0, None, false);
        }
        Ok(())
    }

    fn pass(
        &mut self,
        cancel: &Cancel,
        newest_sampling: &mut dyn FnMut(Place) -> Sampling,
        report: &mut dyn FnMut(Place, Step),
    ) -> Result<(), GenerateError> {
        let (started, feeds) = (Instant::now(), self.plan(cancel, report));
        let Generator { reader, speculator } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.members.len() == 1);
        let width = reader.info().vocabulary;
        let mut all_logits = reader.feed(&feeds, cancel)?.chunks(width);
        let mut checked = None;
        for (member, Feed { ids, wanted, .. }) in self.members.iter_mut().zip(&feeds) {
            let (place, known, is_reading) = (member.place, member.reply.ids().len(), member.sampling.is_none());
            if is_reading && ids.len() > member.cached {
                report(place, member.reading(ids.len()));
            }
            let logits: Vec<_> = all_logits.by_ref().take(*wanted).collect();
            for logits in logits {
                let sampling = *member.sampling.insert(newest_sampling(place));
                match member.reply.draw(logits, sampling) {
                    Ok(rivals) => speculator.iter_mut().for_each(|speculator| speculator.observe(&rivals, &sampling)),
                    Err(error) => member.failure = Some(error),
                }
                member.reply.settled().for_each(|token| report(place, Step::Token(token)));
                // The next logits were computed for the draft, and hold only if that is what was drawn.
                let is_as_drafted = member.failure.is_none() && ids.starts_with(member.reply.ids());
                if !is_as_drafted || member.reply.finish().is_some() || cancel.check().is_err() {
                    break;
                }
            }
            if let drawn @ [_, accepted @ ..] = &member.reply.ids()[known..] {
                report(place, Step::Pass(Pass { drafted: wanted - 1, accepted: accepted.len() }));
                checked = (!is_reading).then(|| drawn.to_vec());
            }
        }
        if let (Some(speculator), Some(drawn)) = (speculator, checked) {
            speculator.learn(&drawn, started.elapsed(), &reader.costs);
        }
        Ok(())
    }

    /// What the next pass reads, for each member. Drafts pay only while a pass has rows to spare, so only for a lone reply.
    fn plan(&mut self, cancel: &Cancel, report: &mut dyn FnMut(Place, Step)) -> Vec<Feed> {
        let Generator { reader, speculator } = &mut *self.generator;
        let mut speculator = speculator.as_mut().filter(|_| self.members.len() == 1);
        for member in &mut self.members {
            if member.sampling.is_none() && !std::mem::replace(&mut member.has_begun, true) {
                report(member.place, member.reading(member.cached));
            }
        }
        let mut prefills = Vec::new();
        for member in self.members.iter().filter(|member| member.sampling.is_none()) {
            let prompt = member.reply.ids();
            // Another may have read the same start by now.
            reader.borrow_start(member.place, prompt);
            prefills.push(Prefill { prompt, done: reader.shared_by(member.place, prompt).min(prompt.len() - 1) });
        }
        let is_anyone_decoding = prefills.len() < self.members.len();
        let mut ends = scheduler::schedule(&prefills, reader.info().batch, is_anyone_decoding).into_iter();
        let mut feeds = Vec::new();
        for member in &self.members {
            let known = member.reply.ids();
            let (ids, wanted) = match (&member.sampling, &mut speculator) {
                (Some(sampling), Some(speculator)) => {
                    let ids = speculator.propose(&member.reply, sampling, &reader.costs, cancel);
                    let wanted = ids.len() - known.len() + 1;
                    (ids, wanted)
                }
                (Some(_), None) => (known.to_vec(), 1),
                (None, _) => {
                    let end = ends.next().expect("each prefill was scheduled");
                    (known[..end].to_vec(), usize::from(end == known.len()))
                }
            };
            feeds.push(Feed { sequence: member.place, ids, wanted });
        }
        feeds
    }
}

impl Member<'_> {
    fn reading(&self, read: usize) -> Step {
        let [done, total] = [read, self.reply.ids().len()].map(|tokens| (tokens - self.cached) as u64);
        Step::Reading(Progress { stage: Stage::Reading, done, total })
    }
}
