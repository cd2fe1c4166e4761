//! Threads, cancellation and progress reports for long-running work.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::limits::{OutOfMemory, check_mapping};

/// The standard library's default stack size.
pub const USUAL_STACK_BYTES: usize = 2 << 20;
/// A new thread maps a little besides its stack, and aborts the process if that is refused.
const THREAD_EXTRA_BYTES: usize = 512 << 10;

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

    /// Waits for the result of work that cannot itself be cancelled. Returns `None` if that work
    /// crashed.
    pub fn wait_for<T>(&self, result: &Receiver<T>) -> Result<Option<T>, Cancelled> {
        loop {
            // The flag is read first, so that a result that was sent before the cancellation is
            // still returned.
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
pub fn catch_panic<T>(what: &'static str, work: impl FnOnce() -> T) -> Result<T, Crashed> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Crashed { what, cause: text.unwrap_or("no cause").into() }
    })
}

#[derive(Debug, thiserror::Error)]
pub enum ThreadRefused {
    #[error("there is no memory for another thread; {}", .0.remedy())]
    Memory(OutOfMemory),
    #[error("the system refuses another thread ({0}); free some memory, or raise the limit on processes (`ulimit -u`)")]
    System(io::Error),
}

impl From<ThreadRefused> for io::Error {
    fn from(refused: ThreadRefused) -> Self {
        Self::other(refused)
    }
}

/// Starts a thread, or says why the system will not.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, ThreadRefused> {
    spawn_with_stack(name, USUAL_STACK_BYTES, work)
}

/// As [`spawn`]. The whole stack counts against `ulimit -d` and `-v`, however little of it is used.
pub fn spawn_with_stack<T: Send + 'static>(
    name: &str,
    stack_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, ThreadRefused> {
    check_mapping((stack_bytes + THREAD_EXTRA_BYTES) as u64).map_err(ThreadRefused::Memory)?;
    thread::Builder::new().name(name.into()).stack_size(stack_bytes).spawn(work).map_err(ThreadRefused::System)
}

/// What the work is doing, which also gives the unit of its [`Progress`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Counts bytes, over all of a model's files.
    Downloading,
    /// Packing the weights for the kernels, in percent.
    Loading,
    /// Moving the weights to a GPU and testing them there, in percent.
    Uploading,
    /// Counts the prompt tokens that are not in the KV cache yet.
    Prefill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
}
