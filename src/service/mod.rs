//! The background thread that owns the engine, and the protocol that front ends speak with it.

mod ahead;
pub mod context;
mod drafter;
mod engines;
mod local;
mod protocol;
mod remote;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, Sender, unbounded};
pub use drafter::{Drafting, pull_drafter};
pub use engines::Engines;
pub use local::Local;
pub use protocol::*;
pub use remote::{Endpoint, RemoteId, Setting, Unavailable};

use crate::generate::Sampling;
use crate::task::{self, Cancel, ThreadRefused, catch_panic};

/// What does the jobs: an engine in this process, or one elsewhere.
pub trait JobRunner: Send + 'static {
    /// Reports everything but the ending. Must stay usable after a panic.
    fn run(&mut self, job: Job, job_context: &JobContext) -> Outcome;

    /// Makes the next reply quicker, without changing it. A draft has not been sent, and must not leave this process.
    fn prepare(&mut self, _: &PrefillHint, _: &Pause) {}
}

enum Order {
    Job(Job, JobContext),
    Expect(Option<PrefillHint>),
}

/// The time between two orders.
pub struct Pause {
    /// Raised when a job waits, or the hint is withdrawn.
    pub cancel: Cancel,
    orders: Receiver<Order>,
}

impl Pause {
    /// A newer hint also ends it, but leaves time to finish a step.
    pub fn is_over(&self) -> bool {
        self.cancel.check().is_err() || !self.orders.is_empty()
    }
}

/// A running job's link to the front end.
pub struct JobContext {
    job: JobId,
    pub cancel: Cancel,
    changes: Receiver<Sampling>,
    reports: Sender<Report>,
}

impl JobContext {
    pub fn report(&self, event: Event) {
        // A front end that has gone has also cancelled the job.
        let _ = self.reports.send(Report { job: self.job, event });
    }

    /// The newest sampling that was set since the last call.
    pub fn new_sampling(&self) -> Option<Sampling> {
        self.changes.try_iter().last()
    }
}

/// The front end's side of a [`JobContext`].
struct Control {
    cancel: Cancel,
    changes: Sender<Sampling>,
    started: bool,
}

/// The flag of the latest [`Pause`].
#[derive(Clone, Default)]
struct Bell(Arc<Mutex<Cancel>>);

impl Bell {
    fn ring(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).cancel();
    }

    fn renew(&self) -> Cancel {
        let cancel = Cancel::default();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&cancel);
        cancel
    }
}

/// The jobs that have not ended. Whoever removes one reports its ending, so there is exactly one.
#[derive(Clone, Default)]
struct OpenJobs(Arc<Mutex<HashMap<JobId, Control>>>);

impl OpenJobs {
    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, Control>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// No method waits for the engine, and neither does dropping it: that stops every job and lets the thread end alone.
pub struct Service {
    queue: Sender<Order>,
    bell: Bell,
    open: OpenJobs,
    reporter: Sender<Report>,
    reports: Receiver<Report>,
    /// Why its thread did not start. Every job then fails with this.
    refusal: Option<ThreadRefused>,
}

impl Service {
    pub fn spawn(runner: impl JobRunner) -> Self {
        let (queue, orders) = unbounded();
        let (reporter, reports) = unbounded();
        let (open, bell) = (OpenJobs::default(), Bell::default());
        let shared = (open.clone(), bell.clone());
        let refusal = task::spawn("worker", move || serve(runner, &orders, &shared.0, &shared.1)).err();
        Self { queue, bell, open, reporter, reports, refusal }
    }

    pub fn send(&self, id: JobId, job: Job) {
        if let Some(refusal) = &self.refusal {
            let _ = self.reporter.send(Report { job: id, event: Event::Ended(Outcome::Failed(refusal.to_string())) });
            return;
        }
        let cancel = Cancel::default();
        let (sender, changes) = unbounded();
        self.open.lock().insert(id, Control { cancel: cancel.clone(), changes: sender, started: false });
        let job_context = JobContext { job: id, cancel, changes, reports: self.reporter.clone() };
        self.order(Order::Job(job, job_context));
    }

    /// Holds until the next hint, reply or load.
    pub fn expect(&self, hint: Option<PrefillHint>) {
        self.order(Order::Expect(hint));
    }

    fn order(&self, order: Order) {
        let is_urgent = !matches!(order, Order::Expect(Some(_)));
        // The queue is closed only if the thread never started.
        let _ = self.queue.send(order);
        if is_urgent {
            self.bell.ring();
        }
    }

    /// A queued job ends at once, and a running one soon. Does nothing to a job that has ended.
    pub fn stop(&self, id: JobId) {
        let mut open = self.open.lock();
        match open.get(&id) {
            Some(control) if control.started => control.cancel.cancel(),
            Some(_) => {
                open.remove(&id);
                let _ = self.reporter.send(Report { job: id, event: Event::Ended(Outcome::Stopped) });
            }
            None => {}
        }
    }

    /// Applies to a reply's next token, whether the reply is running or queued.
    pub fn set_sampling(&self, id: JobId, sampling: Sampling) {
        if let Some(control) = self.open.lock().get(&id) {
            let _ = control.changes.send(sampling);
        }
    }

    pub fn reports(&self) -> &Receiver<Report> {
        &self.reports
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.open.lock().drain().for_each(|(_, control)| control.cancel.cancel());
        self.expect(None);
    }
}

fn serve(mut runner: impl JobRunner, orders: &Receiver<Order>, open: &OpenJobs, bell: &Bell) {
    // Until it has been prepared for.
    let mut hint = None;
    loop {
        // The flag is renewed before the queue is looked at, so no order is missed by both.
        let pause = Pause { cancel: bell.renew(), orders: orders.clone() };
        if let Some(expected) = hint.as_ref().filter(|_| orders.is_empty()) {
            let crashed = catch_panic("reading ahead", || runner.prepare(expected, &pause)).is_err();
            hint.take_if(|_| crashed || !pause.is_over());
            continue;
        }
        match orders.recv() {
            Ok(Order::Expect(newer)) => hint = newer,
            Ok(Order::Job(job, job_context)) => {
                hint.take_if(|_| matches!(job, Job::Reply(_) | Job::Load(_)));
                run(&mut runner, job, &job_context, open);
            }
            Err(_) => return,
        }
    }
}

fn run(runner: &mut impl JobRunner, job: Job, job_context: &JobContext, open: &OpenJobs) {
    match open.lock().get_mut(&job_context.job) {
        Some(control) => control.started = true,
        None => return,
    }
    let outcome = catch_panic("the engine", || runner.run(job, job_context))
        .unwrap_or_else(|crash| Outcome::Failed(crash.to_string()));
    open.lock().remove(&job_context.job);
    job_context.report(Event::Ended(outcome));
}
