//! Jobs by id, with all their events in one channel, for a front end whose state may hold no handles.

use std::collections::HashMap;
use std::sync::Mutex;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::job::lock;
use super::{Event, Job, JobHandle, JobRunner, PrefillHint, Service, Sink};
use crate::generate::Sampling;

/// Chosen by the front end, and never reused, so that a late report is harmless.
pub type JobId = u64;

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub job: JobId,
    pub event: Event,
}

pub struct JobTable {
    service: Service,
    handles: Mutex<HashMap<JobId, JobHandle>>,
    sender: Sender<Report>,
    reports: Receiver<Report>,
}

impl JobTable {
    /// Starts a service of its own.
    pub fn spawn(runner: impl JobRunner) -> Self {
        let (sender, reports) = unbounded();
        Self { service: Service::spawn(runner), handles: Mutex::default(), sender, reports }
    }

    pub fn send(&self, id: JobId, job: Job) {
        let mut handles = lock(&self.handles);
        handles.retain(|_, handle| !handle.has_ended());
        handles.insert(id, self.service.submit(job, Reporter { job: id, reports: self.sender.clone() }));
    }

    /// See [`JobHandle::stop`].
    pub fn stop(&self, id: JobId) {
        if let Some(handle) = lock(&self.handles).get(&id) {
            handle.stop();
        }
    }

    /// See [`JobHandle::set_sampling`].
    pub fn set_sampling(&self, id: JobId, sampling: Sampling) {
        if let Some(handle) = lock(&self.handles).get(&id) {
            handle.set_sampling(sampling);
        }
    }

    /// See [`Service::expect`].
    pub fn expect(&self, hint: Option<PrefillHint>) {
        self.service.expect(hint);
    }

    pub fn reports(&self) -> &Receiver<Report> {
        &self.reports
    }
}

struct Reporter {
    job: JobId,
    reports: Sender<Report>,
}

impl Sink for Reporter {
    fn send(&mut self, event: Event) {
        // A table that has been dropped has also stopped the job.
        let _ = self.reports.send(Report { job: self.job, event });
    }
}
