//! Replies that share forward passes. One reply is a crowd of one.
//!
//! A row's logits do not depend on its neighbours, so each reply is the one that it would be alone.

use std::time::Instant;

use super::reader::Feed;
use super::reply::Reply;
use super::{Finish, GenerateError, Generator, Move, Pass, Reader, Request, Sampling, Step};
use crate::compute::DeviceFault;
use crate::model::{Language, LoadError, PassError};
use crate::task::{Cancel, Progress, Stage};

/// The prompt tokens that a pass takes while others wait on it for their next token.
const READING_BESIDE_OTHERS: usize = 64;

/// Names a reply from when it joins until it ends or leaves. It is less than the number of places.
pub type Place = usize;

pub struct Crowd<'a> {
    generator: &'a mut Generator,
    language: &'a Language,
    places: usize,
    /// In order of arrival.
    members: Vec<Member<'a>>,
    /// The places that were ever used and are free, the longest free first.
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
        self.members.extract_if(.., |member| is_over(member)).map(end).collect()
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
        let is_anyone_writing = self.members.iter().any(|member| member.sampling.is_some());
        let mut budget =
            reader.info().batch.clamp(1, if is_anyone_writing { READING_BESIDE_OTHERS } else { usize::MAX });
        let feed = |member: &mut Member| {
            let (sequence, known) = (member.place, member.reply.ids());
            let (ids, wanted) = match (&member.sampling, &mut speculator) {
                (Some(sampling), Some(speculator)) => {
                    let ids = speculator.propose(&member.reply, sampling, &reader.costs, cancel);
                    let wanted = ids.len() - known.len() + 1;
                    (ids, wanted)
                }
                (Some(_), None) => (known.to_vec(), 1),
                (None, _) => {
                    if !std::mem::replace(&mut member.has_begun, true) {
                        report(sequence, member.reading(member.cached));
                    }
                    // One that came just before may have read the same start by now.
                    reader.borrow_start(sequence, known);
                    let start = reader.shared_by(sequence, known).min(known.len() - 1);
                    let end = known.len().min(start + budget);
                    budget -= end - start;
                    (known[..end].to_vec(), usize::from(end == known.len()))
                }
            };
            Feed { sequence, ids, wanted }
        };
        self.members.iter_mut().map(feed).collect()
    }
}

impl Member<'_> {
    fn reading(&self, read: usize) -> Step {
        let [done, total] = [read, self.reply.ids().len()].map(|tokens| (tokens - self.cached) as u64);
        Step::Reading(Progress { stage: Stage::Reading, done, total })
    }
}
