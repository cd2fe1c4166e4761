//! The two ends of one job: the front end's handle, and the runner's context.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::Sender;

use super::{Event, Outcome};
use crate::generate::Sampling;
use crate::task::Cancel;

/// Where one job's events go. It is dropped after the ending. Its methods must not block, or call the service.
pub trait Sink: Send + 'static {
    fn send(&mut self, event: Event);

    /// Asked between passes. Once nobody reads the events, the job ends as stopped.
    fn is_abandoned(&mut self) -> bool {
        false
    }
}

impl Sink for Sender<Event> {
    fn send(&mut self, event: Event) {
        // A front end that drops its receiver early stops the job through its handle.
        let _ = Sender::send(self, event);
    }
}

/// A cancel flag that is replaced for each piece of work, so that raising it cuts off only the current piece.
#[derive(Clone, Default)]
pub(super) struct Interrupt(Arc<Mutex<Cancel>>);

impl Interrupt {
    pub fn raise(&self) {
        lock(&self.0).cancel();
    }

    /// Call this before looking for a reason not to work, so that a later one is sure to raise the new flag.
    pub fn renew(&self) -> Cancel {
        let cancel = Cancel::default();
        *lock(&self.0) = cancel.clone();
        cancel
    }
}

struct JobState {
    /// Whoever takes it sends the ending, so there is exactly one.
    sink: Option<Box<dyn Sink>>,
    has_started: bool,
    new_sampling: Option<Sampling>,
}

impl JobState {
    fn end(&mut self, outcome: Outcome) {
        if let Some(mut sink) = self.sink.take() {
            sink.send(Event::Ended(outcome));
        }
    }
}

pub(super) fn open(sink: Box<dyn Sink>, pass_interrupt: Interrupt) -> (JobHandle, JobContext) {
    let state = Arc::new(Mutex::new(JobState { sink: Some(sink), has_started: false, new_sampling: None }));
    let cancel = Cancel::default();
    (JobHandle { state: state.clone(), cancel: cancel.clone(), pass_interrupt }, JobContext { state, cancel })
}

/// The front end's end of a job. Dropping it leaves the job running.
#[derive(Clone)]
pub struct JobHandle {
    state: Arc<Mutex<JobState>>,
    cancel: Cancel,
    pass_interrupt: Interrupt,
}

impl JobHandle {
    /// A queued job ends at once, and a running one soon: the pass in hand is cut off, and other replies repeat it.
    pub fn stop(&self) {
        let mut state = lock(&self.state);
        if !state.has_started {
            state.end(Outcome::Stopped);
        } else if state.sink.is_some() {
            self.cancel.cancel();
            self.pass_interrupt.raise();
        }
    }

    /// Applies to a reply's next token, whether the reply is running or queued.
    pub fn set_sampling(&self, sampling: Sampling) {
        lock(&self.state).new_sampling = Some(sampling);
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.state).sink.is_none()
    }

    pub(super) fn end_if_running(&self, outcome: &Outcome) {
        let mut state = lock(&self.state);
        if state.has_started {
            state.end(outcome.clone());
        }
    }
}

/// The runner's end of a job.
pub struct JobContext {
    state: Arc<Mutex<JobState>>,
    pub cancel: Cancel,
}

impl JobContext {
    pub fn report(&self, event: Event) {
        if let Some(sink) = &mut lock(&self.state).sink {
            sink.send(event);
        }
    }

    pub fn end(self, outcome: Outcome) {
        lock(&self.state).end(outcome);
    }

    /// The newest sampling that was set since the last call.
    pub fn new_sampling(&self) -> Option<Sampling> {
        lock(&self.state).new_sampling.take()
    }

    /// Whether the job was stopped, or nobody reads its events any more.
    pub(super) fn is_unwanted(&self) -> bool {
        self.cancel.check().is_err() || lock(&self.state).sink.as_mut().is_none_or(|sink| sink.is_abandoned())
    }

    /// Returns false if the job has already ended in the queue.
    pub(super) fn start(&self) -> bool {
        let mut state = lock(&self.state);
        state.has_started = true;
        state.sink.is_some()
    }
}

/// The service outlasts a panic, and none leaves the data behind these locks half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
