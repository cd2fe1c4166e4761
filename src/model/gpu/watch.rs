//! Calls into a driver cannot be stopped and may never return, so they get a thread that can be left behind.

use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, unbounded};

use crate::model::PassError;
use crate::task::{Cancel, Cancelled, Progress, Stage, catch_panic};

/// How long `auto` waits for one step, of which compiling shaders is the longest.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A user who stops a step after this long has most likely given up on it.
const SUSPICIOUS: Duration = Duration::from_secs(10);

/// Why a GPU is not used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum GpuError {
    #[error("stopped")]
    Stopped { was_stuck: bool },
    /// The cause may go away by itself, as when another program holds the memory.
    #[error("{0}")]
    Transient(String),
    /// The cause stays until the driver changes.
    #[error("{0}")]
    Permanent(String),
}

impl From<Cancelled> for GpuError {
    fn from(_: Cancelled) -> Self {
        Self::Stopped { was_stuck: false }
    }
}

impl From<PassError> for GpuError {
    fn from(error: PassError) -> Self {
        match error {
            PassError::Cancelled(cancelled) => cancelled.into(),
            error => Self::Transient(error.to_string()),
        }
    }
}

/// Runs `work`, which reports the hundredths that it has done. With `stall_timeout`, it may be silent for only so long.
pub fn watch<T: Send + 'static>(
    stall_timeout: Option<Duration>,
    cancel: &Cancel,
    progress: &mut dyn FnMut(Progress),
    work: impl FnOnce(&Cancel, &mut dyn FnMut(u64)) -> Result<T, GpuError> + Send + 'static,
) -> Result<T, GpuError> {
    let abandoned = Cancel::default();
    let (sender, reports) = unbounded();
    let flag = abandoned.clone();
    let run = move || catch_panic("the GPU's back end", || work(&flag, &mut |done| _ = sender.send(done)));
    let thread = std::thread::Builder::new().name("gpu".into()).spawn(run);
    let thread = thread.map_err(|error| GpuError::Transient(format!("a thread cannot start ({error})")))?;
    let mut heard = Instant::now();
    let error = loop {
        if cancel.check().is_err() {
            break GpuError::Stopped { was_stuck: heard.elapsed() > SUSPICIOUS };
        } else if stall_timeout.is_some_and(|stall_timeout| heard.elapsed() > stall_timeout) {
            break GpuError::Permanent("its driver stopped answering".into());
        }
        match reports.recv_timeout(Duration::from_millis(20)) {
            Ok(done) => {
                progress(Progress { stage: Stage::Uploading, done, total: 100 });
                heard = Instant::now();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                let outcome = thread.join().expect("its panics are caught");
                return outcome.unwrap_or_else(|crash| Err(GpuError::Permanent(crash.to_string())));
            }
        }
    };
    abandoned.cancel();
    Err(error)
}
