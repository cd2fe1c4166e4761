//! Waits a limited time for work that cannot be stopped.

use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, unbounded};

use crate::task::{ThreadRefused, catch_panic, spawn_with_stack};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs with a time limit. One thread is started in advance and reused, so that failing to
/// start a thread is never mistaken for a slow job.
pub(super) struct Watchdog {
    jobs: Sender<Job>,
    /// Disconnects when the latest job ends. While one that took too long still runs, no other is started.
    latest: Mutex<Option<Receiver<()>>>,
}

impl Watchdog {
    pub fn new(stack_bytes: usize) -> Result<Self, ThreadRefused> {
        let (jobs, queue) = unbounded::<Job>();
        spawn_with_stack("watched", stack_bytes, move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs, latest: Mutex::default() })
    }

    /// Returns `None` if `work` panics or takes longer than `limit`.
    pub fn run<T: Send + 'static>(&self, limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        // The lock serializes callers, so that waiting for another's job does not count against the
        // limit.
        let mut latest = self.latest.lock().ok()?;
        if latest.as_ref().is_some_and(|job| job.try_recv() == Err(TryRecvError::Empty)) {
            return None;
        }
        let (running, has_ended) = bounded(0);
        let (sender, result) = bounded(1);
        let job = move || {
            let outcome = catch_panic("watched work", work);
            drop(running);
            let _ = sender.send(outcome.ok());
        };
        self.jobs.send(Box::new(job)).ok()?;
        *latest = Some(has_ended);
        result.recv_timeout(limit).ok()?
    }
}
