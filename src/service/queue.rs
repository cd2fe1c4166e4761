//! The service's thread: it starts jobs in order, reads ahead between them, and recovers from a panic.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, never};

use super::job::{Interrupt, lock};
use super::{Failure, FailureKind, Job, JobContext, JobHandle, JobRunner, Outcome, PrefillHint, ReplyRequest};
use crate::task::{Cancel, catch_panic};

pub(super) enum Command {
    Run(Job, JobContext),
    Expect(Option<PrefillHint>),
    Quit,
}

/// What the front ends and the thread share.
#[derive(Default)]
pub(super) struct Shared {
    /// Raised when a job arrives, or the hint is withdrawn.
    pub read_ahead_interrupt: Interrupt,
    /// Raised when a running job is stopped.
    pub pass_interrupt: Interrupt,
    /// Every job that has not ended, and some that have.
    jobs: Mutex<Vec<JobHandle>>,
}

impl Shared {
    pub fn track(&self, job: JobHandle) {
        let mut jobs = lock(&self.jobs);
        // Sweeping only a full list, and then making room for as many again, keeps the cost linear.
        if jobs.len() == jobs.capacity() {
            jobs.retain(|job| !job.has_ended());
            let open = jobs.len();
            jobs.reserve(open);
        }
        jobs.push(job);
    }

    pub fn stop_all(&self) {
        // The newest go first, so that none starts in the slot of an older one that has just been stopped.
        lock(&self.jobs).iter().rev().for_each(JobHandle::stop);
    }

    fn end_running(&self, outcome: &Outcome) {
        for job in lock(&self.jobs).iter() {
            job.end_if_running(outcome);
        }
    }
}

/// The idle time in which a runner reads ahead.
pub struct Pause {
    /// Raised when a job waits, or the hint is withdrawn.
    pub cancel: Cancel,
    commands: Receiver<Command>,
}

impl Pause {
    /// One that only `cancel` ends.
    pub(super) fn until(cancel: Cancel) -> Self {
        Self { cancel, commands: never() }
    }

    /// A newer hint also ends it, but leaves time to finish a step.
    pub fn is_over(&self) -> bool {
        self.cancel.check().is_err() || !self.commands.is_empty()
    }
}

/// The jobs that wait, in order of arrival.
pub struct Queue {
    commands: Receiver<Command>,
    shared: Arc<Shared>,
    waiting: VecDeque<(Job, JobContext)>,
    /// What is still to be read ahead.
    hint: Option<PrefillHint>,
    has_quit: bool,
}

impl Queue {
    pub(super) fn new(commands: Receiver<Command>, shared: Arc<Shared>) -> Self {
        Self { commands, shared, waiting: VecDeque::new(), hint: None, has_quit: false }
    }

    pub(super) fn serve(mut self, mut runner: impl JobRunner) {
        loop {
            let cancel = self.shared.read_ahead_interrupt.renew();
            self.refresh();
            if self.has_quit {
                return;
            } else if let Some((job, job_context)) = self.start_next_if(|_| true) {
                self.run(&mut runner, job, job_context);
            } else if let Some(hint) = self.hint.take() {
                let pause = Pause { cancel, commands: self.commands.clone() };
                let has_survived = catch_panic("reading ahead", || runner.prepare(&hint, &pause)).is_ok();
                // Reading that was cut off goes on later.
                self.hint = (has_survived && pause.is_over()).then_some(hint);
            } else {
                let command = self.commands.recv().unwrap_or(Command::Quit);
                self.accept(command);
            }
        }
    }

    /// A panic fails the jobs that are running. Those that wait go on.
    fn run(&mut self, runner: &mut impl JobRunner, job: Job, job_context: JobContext) {
        if let Err(crash) = catch_panic("the engine", || runner.run(job, job_context, self)) {
            self.shared.end_running(&Outcome::Failed(Failure::new(FailureKind::Crash, crash)));
        }
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Run(job, job_context) => {
                if matches!(job, Job::Reply(_) | Job::Load(_)) {
                    self.hint = None;
                }
                self.waiting.push_back((job, job_context));
            }
            Command::Expect(hint) => self.hint = hint,
            Command::Quit => self.has_quit = true,
        }
    }

    /// Takes in the jobs that have arrived, and ends the waiting ones that nobody wants any more.
    pub(super) fn refresh(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.accept(command);
        }
        for _ in 0..self.waiting.len() {
            match self.waiting.pop_front_if(|(_, job_context)| job_context.is_unwanted()) {
                Some((_, job_context)) => job_context.end(Outcome::Stopped),
                None => self.waiting.rotate_left(1),
            }
        }
    }

    /// Starts the next job if it is a reply. Any other job holds back those behind it until the running replies end.
    pub(super) fn start_next_reply(&mut self) -> Option<(ReplyRequest, JobContext)> {
        match self.start_next_if(|job| matches!(job, Job::Reply(_)))? {
            (Job::Reply(request), job_context) => Some((request, job_context)),
            _ => unreachable!("only a reply was started"),
        }
    }

    fn start_next_if(&mut self, is_accepted: impl Fn(&Job) -> bool) -> Option<(Job, JobContext)> {
        std::iter::from_fn(|| self.waiting.pop_front_if(|(job, _)| is_accepted(job)))
            .find(|(_, job_context)| job_context.start())
    }

    /// A flag for the next pass, which is raised if any running job is stopped from now on.
    pub(super) fn pass_cancel(&self) -> Cancel {
        self.shared.pass_interrupt.renew()
    }
}
