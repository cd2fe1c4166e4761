//! The thread that runs the model. It never waits for a client.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::ServerEvent;
use super::error::ApiError;
use super::model::{Model, ModelLoader};
use crate::generate::{Finish, GenerateError, Generator, Request, Sampling, Scheduler, Step, Token, TopLogprobs};
use crate::model::PassError;
use crate::task::{Cancel, catch_panic};
use crate::text::TokenId;

/// A client loses its slot if its connection is full, this many more tokens wait, and it takes none for so long.
const STALL: (usize, Duration) = (64, Duration::from_secs(5));

pub struct Job {
    pub prompt: Vec<TokenId>,
    /// What the reply already says.
    pub assistant_prefix: Vec<TokenId>,
    pub sampling: Sampling,
    pub seed: u64,
    pub max_tokens: usize,
    pub stop: Vec<String>,
    /// See [`Request::is_raw`].
    pub is_raw: bool,
    pub logit_bias: Vec<(TokenId, f32)>,
    pub wants_logprobs: bool,
    /// Has room for the longest reply and its ending.
    pub events: mpsc::Sender<Event>,
    /// Counts it against the queue's bound. The choices of a request share one.
    pub ticket: Arc<OwnedSemaphorePermit>,
}

pub enum Event {
    Token(Token),
    Ended(Result<Ending, ApiError>),
}

pub struct Ending {
    pub finish: Finish,
    /// The prompt's tokens that did not have to be read.
    pub cached: usize,
}

impl Job {
    fn request(&self) -> Request<'_> {
        Request {
            prompt: &self.prompt,
            assistant_prefix: &self.assistant_prefix,
            picked: None,
            seed: self.seed,
            max_tokens: self.max_tokens,
            stop: &self.stop,
            is_raw: self.is_raw,
            logit_bias: &self.logit_bias,
        }
    }

    fn end(self, ending: Result<Ending, ApiError>) {
        // First, so that a client's next request is never refused on account of this one.
        drop(self.ticket);
        let _ = self.events.try_send(Event::Ended(ending));
    }
}

struct Seat {
    job: Job,
    cached: usize,
    sent: usize,
    /// How many tokens its client had taken when it last kept up, and when that was.
    kept_up: (usize, Instant),
}

impl Seat {
    fn is_abandoned(&mut self) -> bool {
        let backlog = self.job.events.max_capacity() - self.job.events.capacity();
        let taken = self.sent.saturating_sub(backlog);
        if backlog < STALL.0 || taken > self.kept_up.0 {
            self.kept_up = (taken, Instant::now());
        }
        self.job.events.is_closed() || self.kept_up.1.elapsed() > STALL.1
    }
}

/// The jobs that have arrived and not ended. They outlast a crash of the engine.
#[derive(Default)]
struct Room {
    waiting: VecDeque<Job>,
    seats: HashMap<usize, Seat>,
}

/// Returns when it is cancelled, when no more jobs can come, or when the model does not load again after a crash.
pub fn run(
    model: &Model,
    mut generator: Generator,
    model_loader: &mut ModelLoader,
    queue: &Receiver<Job>,
    cancel: &Cancel,
    tell: &mut dyn FnMut(ServerEvent),
) -> anyhow::Result<()> {
    let mut room = Room::default();
    while let Err(crash) = catch_panic("the engine", || {
        let mut scheduler = Scheduler::new(&mut generator, &model.chat_tokenizer, model.slots);
        while cancel.check().is_ok() {
            if room.waiting.is_empty() {
                let Ok(job) = queue.recv() else { break };
                room.waiting.push_back(job);
            }
            let _cores = model_loader.drafting.cores.lock();
            while cancel.check().is_ok() && room.admit(&mut scheduler, queue) {
                room.step(&mut scheduler, cancel, tell);
            }
        }
    }) {
        room.seats.drain().for_each(|(_, seat)| seat.job.end(Err(ApiError::internal(&crash))));
        tell(ServerEvent::Trouble(&crash.to_string()));
        drop(generator);
        generator = model_loader.make(&model.chat_tokenizer, cancel, &mut |_| {})?;
    }
    Ok(())
}

impl Room {
    /// Gives the slots of those who left to those who wait. Returns whether anyone has a slot.
    fn admit(&mut self, scheduler: &mut Scheduler, queue: &Receiver<Job>) -> bool {
        for (slot, seat) in self.seats.extract_if(|_, seat| seat.is_abandoned()) {
            scheduler.leave(slot);
            seat.job.end(Err(ApiError::too_slow()));
        }
        self.waiting.extend(queue.try_iter());
        self.waiting.retain(|job| !job.events.is_closed());
        while let Some(job) = self.waiting.pop_front_if(|_| scheduler.has_room()) {
            match scheduler.admit(job.request()) {
                Ok((slot, cached)) => {
                    drop(self.seats.insert(slot, Seat { job, cached, sent: 0, kept_up: (0, Instant::now()) }))
                }
                Err(error) => job.end(Err(ApiError::invalid(error))),
            }
        }
        !scheduler.is_empty()
    }

    fn step(&mut self, scheduler: &mut Scheduler, cancel: &Cancel, tell: &mut dyn FnMut(ServerEvent)) {
        let samplings: HashMap<_, _> = self.seats.iter().map(|(&slot, seat)| (slot, seat.job.sampling)).collect();
        let ended = scheduler.step(cancel, &mut |slot| samplings[&slot], &mut |slot, step| {
            if let Step::Moved(moved) = step {
                tell(ServerEvent::Trouble(&moved.to_string()));
            } else if let (Step::Token(mut token), Some(seat)) = (step, self.seats.get_mut(&slot)) {
                if !seat.job.wants_logprobs {
                    token.logprobs = TopLogprobs::default();
                }
                seat.sent += usize::from(seat.job.events.try_send(Event::Token(token)).is_ok());
            }
        });
        for (slot, finish) in ended {
            let Some(Seat { job, cached, .. }) = self.seats.remove(&slot) else { continue };
            job.end(match finish {
                Ok(finish) => Ok(Ending { finish, cached }),
                Err(GenerateError::Cancelled(_)) => Err(ApiError::stopping()),
                Err(GenerateError::Pass(error @ PassError::Memory { .. })) => Err(ApiError::out_of_memory(error)),
                Err(error) => Err(ApiError::internal(error)),
            });
        }
    }
}
