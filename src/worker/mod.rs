//! The background thread that owns the engine, and the protocol that front ends speak with it.

mod ahead;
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
use crate::task::{self, Cancel, ThreadRefused, survive};

/// What does the jobs: an engine in this process, or one elsewhere.
pub trait Service: Send + 'static {
    /// Reports everything but the ending. Must stay usable after a panic.
    fn run(&mut self, job: Job, line: &Line) -> Outcome;

    /// Makes the next reply quicker, without changing it. A draft has not been sent, and must not leave this process.
    fn prepare(&mut self, _: &Outlook, _: &Pause) {}
}

enum Order {
    Job(Job, Line),
    Expect(Option<Outlook>),
}

/// The time between two orders.
pub struct Pause {
    /// Raised when a job waits, or the outlook is withdrawn.
    pub cancel: Cancel,
    orders: Receiver<Order>,
}

impl Pause {
    /// A newer outlook also ends it, but leaves time to finish a step.
    pub fn is_over(&self) -> bool {
        self.cancel.check().is_err() || !self.orders.is_empty()
    }
}

/// A running job's link to the front end.
pub struct Line {
    job: JobId,
    pub cancel: Cancel,
    changes: Receiver<Sampling>,
    reports: Sender<Report>,
}

impl Line {
    pub fn report(&self, event: Event) {
        // A front end that has gone has also cancelled the job.
        let _ = self.reports.send(Report { job: self.job, event });
    }

    /// The newest sampling that was set since the last call.
    pub fn new_sampling(&self) -> Option<Sampling> {
        self.changes.try_iter().last()
    }
}

/// The front end's side of a [`Line`].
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
pub struct Worker {
    queue: Sender<Order>,
    bell: Bell,
    open: OpenJobs,
    reporter: Sender<Report>,
    reports: Receiver<Report>,
    /// Why its thread did not start. Every job then fails with this.
    refusal: Option<ThreadRefused>,
}

impl Worker {
    pub fn spawn(service: impl Service) -> Self {
        let (queue, orders) = unbounded();
        let (reporter, reports) = unbounded();
        let (open, bell) = (OpenJobs::default(), Bell::default());
        let shared = (open.clone(), bell.clone());
        let refusal = task::spawn("worker", move || serve(service, &orders, &shared.0, &shared.1)).err();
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
        let line = Line { job: id, cancel, changes, reports: self.reporter.clone() };
        self.order(Order::Job(job, line));
    }

    /// Holds until the next outlook, reply or load.
    pub fn expect(&self, outlook: Option<Outlook>) {
        self.order(Order::Expect(outlook));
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

impl Drop for Worker {
    fn drop(&mut self) {
        self.open.lock().drain().for_each(|(_, control)| control.cancel.cancel());
        self.expect(None);
    }
}

fn serve(mut service: impl Service, orders: &Receiver<Order>, open: &OpenJobs, bell: &Bell) {
    // Until it has been prepared for.
    let mut outlook = None;
    loop {
        // The flag is renewed before the queue is looked at, so no order is missed by both.
        let pause = Pause { cancel: bell.renew(), orders: orders.clone() };
        if let Some(expected) = outlook.as_ref().filter(|_| orders.is_empty()) {
            let crashed = survive("reading ahead", || service.prepare(expected, &pause)).is_err();
            outlook.take_if(|_| crashed || !pause.is_over());
            continue;
        }
        match orders.recv() {
            Ok(Order::Expect(newer)) => outlook = newer,
            Ok(Order::Job(job, line)) => {
                outlook.take_if(|_| matches!(job, Job::Reply(_) | Job::Load(_)));
                run(&mut service, job, &line, open);
            }
            Err(_) => return,
        }
    }
}

fn run(service: &mut impl Service, job: Job, line: &Line, open: &OpenJobs) {
    match open.lock().get_mut(&line.job) {
        Some(control) => control.started = true,
        None => return,
    }
    let outcome =
        survive("the engine", || service.run(job, line)).unwrap_or_else(|crash| Outcome::Failed(crash.to_string()));
    open.lock().remove(&line.job);
    line.report(Event::Ended(outcome));
}
