//! Takes the service's events on its thread, and passes them to a client's task without ever waiting for it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::ServerEvent;
use super::error::ApiError;
use crate::generate::{Finish, Token, TopLogprobs};
use crate::service::{self, FailureKind, Outcome, Sink};

/// A client loses its slot if its connection is full, this many more tokens wait, and it takes none for [`STALL_TIME`].
const STALL_TOKENS: usize = 64;
const STALL_TIME: Duration = Duration::from_secs(5);

pub enum Event {
    Token(Token),
    Ended(Result<Ending, ApiError>),
}

pub struct Ending {
    pub finish: Finish,
    /// The prompt's tokens that needed no prefill.
    pub cached: usize,
}

/// Informs the one who started the server.
#[derive(Clone)]
pub struct Log(Arc<Mutex<Tell>>);

type Tell = dyn FnMut(ServerEvent) + Send;

impl Log {
    pub fn new(tell: impl FnMut(ServerEvent) + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(tell)))
    }

    pub fn tell(&self, event: ServerEvent) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)(event);
    }
}

pub struct LoadSink {
    pub log: Log,
    /// Gets the reason, if the model does not load.
    pub failed: Option<oneshot::Sender<String>>,
}

impl Sink for LoadSink {
    fn send(&mut self, event: service::Event) {
        match event {
            service::Event::Progress(progress) => self.log.tell(ServerEvent::Loading(progress)),
            service::Event::Warning(warning) => self.log.tell(ServerEvent::Trouble(&warning)),
            service::Event::Ended(Outcome::Failed(failure)) => {
                if let Some(failed) = self.failed.take() {
                    let _ = failed.send(failure.message);
                }
            }
            _ => {}
        }
    }
}

/// For one choice of a request.
pub struct ReplySink {
    events: mpsc::Sender<Event>,
    /// Counts the request against the queue's bound. Its choices share one.
    ticket: Option<Arc<OwnedSemaphorePermit>>,
    log: Log,
    wants_logprobs: bool,
    cached: usize,
    sent: usize,
    /// How many tokens the client had taken when it last kept up, and when that was.
    taken: usize,
    kept_up_at: Instant,
    has_stalled: bool,
}

impl ReplySink {
    /// `events` must have room for the longest reply and its ending.
    pub fn new(events: mpsc::Sender<Event>, ticket: Arc<OwnedSemaphorePermit>, log: Log, wants_logprobs: bool) -> Self {
        Self {
            events,
            ticket: Some(ticket),
            log,
            wants_logprobs,
            cached: 0,
            sent: 0,
            taken: 0,
            kept_up_at: Instant::now(),
            has_stalled: false,
        }
    }

    fn ending(&self, outcome: Outcome) -> Result<Ending, ApiError> {
        match outcome {
            Outcome::Replied(finish) => Ok(Ending { finish, cached: self.cached }),
            Outcome::Stopped if self.has_stalled => Err(ApiError::too_slow()),
            Outcome::Stopped | Outcome::Done => Err(ApiError::stopping()),
            Outcome::Refused(problem) => Err(ApiError::invalid(problem)),
            Outcome::Failed(failure) => Err(match failure.kind {
                FailureKind::InvalidRequest => ApiError::invalid(failure),
                FailureKind::OutOfMemory => ApiError::out_of_memory(failure),
                FailureKind::Crash | FailureKind::Other => {
                    self.log.tell(ServerEvent::Trouble(&failure.message));
                    ApiError::internal(failure)
                }
            }),
        }
    }
}

impl Sink for ReplySink {
    fn send(&mut self, event: service::Event) {
        match event {
            service::Event::Admitted { cached_tokens } => self.cached = cached_tokens,
            service::Event::Moved(moved) => self.log.tell(ServerEvent::Trouble(&moved.to_string())),
            service::Event::Token { mut token, .. } => {
                if !self.wants_logprobs {
                    token.logprobs = TopLogprobs::default();
                }
                self.sent += usize::from(self.events.try_send(Event::Token(token)).is_ok());
            }
            service::Event::Ended(outcome) => {
                // The ticket goes first, so that a client's next request is never refused on account of this one.
                self.ticket = None;
                let _ = self.events.try_send(Event::Ended(self.ending(outcome)));
            }
            _ => {}
        }
    }

    fn is_abandoned(&mut self) -> bool {
        let backlog = self.events.max_capacity() - self.events.capacity();
        let taken = self.sent.saturating_sub(backlog);
        if backlog < STALL_TOKENS || taken > self.taken {
            self.taken = taken;
            self.kept_up_at = Instant::now();
        }
        self.has_stalled = self.kept_up_at.elapsed() > STALL_TIME;
        self.has_stalled || self.events.is_closed()
    }
}
