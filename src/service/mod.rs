//! The engine service: one background thread that owns the model, behind the chat, `ask` and `serve`.
//!
//! A front end submits a [`Job`] with a [`Sink`], which gets that job's events and exactly one ending.

mod ahead;
pub mod context;
mod drafter;
mod engines;
mod job;
mod job_table;
mod loader;
mod local;
mod prompt;
mod protocol;
mod queue;
mod remote;
mod replies;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, unbounded};
pub use drafter::pull_drafter;
pub use engines::Engines;
pub use job::{JobContext, JobHandle, Sink};
pub use job_table::{JobId, JobTable, Report};
pub use loader::{EngineLoader, LoadedModel};
pub use local::Local;
pub use prompt::{Prompt, PromptError};
pub use protocol::*;
use queue::{Command, Shared};
pub use queue::{Pause, Queue};
pub use remote::{Endpoint, RemoteId, Setting, Unavailable};

use self::job::lock;
use crate::task;

/// What does the jobs: an engine in this process, or one elsewhere.
pub trait JobRunner: Send + 'static {
    /// Runs a job and ends it. Beside a reply it may run further replies from `queue`, which it must end too.
    ///
    /// After a panic the service ends those jobs, and the runner must still be usable.
    fn run(&mut self, job: Job, job_context: JobContext, queue: &mut Queue);

    /// Makes the next reply quicker, without changing it. The hint's unsent text must not leave this process.
    fn prepare(&mut self, _: &PrefillHint, _: &Pause) {}
}

/// No method waits for the engine. Dropping the service stops every job, and lets the thread end alone.
pub struct Service {
    commands: Sender<Command>,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

enum State {
    Running(JoinHandle<()>),
    /// The thread has been told to end, or never started. Every new job ends at once with this.
    Closed(Outcome),
}

impl Service {
    pub fn spawn(runner: impl JobRunner) -> Self {
        let (commands, receiver) = unbounded();
        let shared = Arc::<Shared>::default();
        let queue = Queue::new(receiver, shared.clone());
        let state = match task::spawn("service", move || queue.serve(runner)) {
            Ok(thread) => State::Running(thread),
            Err(refused) => State::Closed(Outcome::Failed(refused.to_string().into())),
        };
        Self { commands, shared, state: Mutex::new(state) }
    }

    /// Queues a job, whose events go to `sink`.
    pub fn submit(&self, job: Job, sink: impl Sink) -> JobHandle {
        let (handle, job_context) = job::open(Box::new(sink), self.shared.pass_interrupt.clone());
        match &*lock(&self.state) {
            State::Running(_) => {
                self.shared.track(handle.clone());
                self.send(Command::Run(job, job_context));
            }
            State::Closed(outcome) => job_context.end(outcome.clone()),
        }
        handle
    }

    /// As [`Self::submit`], with the events in a channel of their own. It closes after the ending.
    pub fn stream(&self, job: Job) -> (JobHandle, Receiver<Event>) {
        let (sink, events) = unbounded();
        (self.submit(job, sink), events)
    }

    /// Says what to read ahead while no job runs. The hint holds until the next hint, reply or load.
    pub fn expect(&self, hint: Option<PrefillHint>) {
        self.send(Command::Expect(hint));
    }

    /// Stops every job, and those that are submitted later. Returns the thread, for a caller that waits for its end.
    pub fn shut_down(&self) -> Option<JoinHandle<()>> {
        let state = std::mem::replace(&mut *lock(&self.state), State::Closed(Outcome::Stopped));
        self.shared.stop_all();
        self.send(Command::Quit);
        match state {
            State::Running(thread) => Some(thread),
            State::Closed(_) => None,
        }
    }

    fn send(&self, command: Command) {
        let is_urgent = !matches!(command, Command::Expect(Some(_)));
        // The channel is closed only if the thread has gone, and then it has no jobs.
        let _ = self.commands.send(command);
        if is_urgent {
            self.shared.read_ahead_interrupt.raise();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.shut_down();
    }
}
