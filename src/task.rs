//! How long-running work is watched and stopped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

/// A flag that one thread raises and another polls. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

/// The work was stopped on request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("stopped")]
pub struct Cancelled;

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.0.load(Ordering::Relaxed) { Err(Cancelled) } else { Ok(()) }
    }

    /// Waits for the result of work that cannot itself be stopped. There is none if that work crashed.
    pub fn wait_for<T>(&self, result: &Receiver<T>) -> Result<Option<T>, Cancelled> {
        loop {
            // Looked at first, so that a result that was sent before the flag was raised still counts.
            let flag = self.check();
            match result.recv_timeout(Duration::from_millis(20)) {
                Err(RecvTimeoutError::Timeout) => flag?,
                received => return Ok(received.ok()),
            }
        }
    }
}

/// A background thread's panic, as a message for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{what} crashed ({cause}); this is a bug in llamatty")]
pub struct Crashed {
    what: &'static str,
    cause: String,
}

/// Turns a panic of `work` into an error, so that its thread can answer and go on. `what` names it for the user.
pub fn survive<T>(what: &'static str, work: impl FnOnce() -> T) -> Result<T, Crashed> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Crashed { what, cause: text.unwrap_or("no cause").into() }
    })
}

/// What the work is doing, which also gives the unit of its [`Progress`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Bytes, over all of a model's files.
    Downloading,
    /// Hundredths of laying the weights out for the kernels.
    Loading,
    /// Hundredths of moving them to a GPU, and of trying them there.
    Uploading,
    /// Prompt tokens that the model has not seen yet.
    Reading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
}
