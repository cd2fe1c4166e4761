//! Hands each job to the local engine, or to the endpoint that the latest load named.

use super::remote::Remote;
use super::{Endpoint, Job, JobContext, JobRunner, LoadRequest, Local, Outcome, Pause, PrefillHint, Queue, RemoteId};

pub struct Engines {
    local: Local,
    /// No other is ever contacted, whatever a model's id says.
    endpoints: Vec<Endpoint>,
    remote: Option<Remote>,
}

impl Engines {
    pub fn new(local: Local, endpoints: Vec<Endpoint>) -> Self {
        Self { local, endpoints, remote: None }
    }

    fn load(&mut self, request: LoadRequest, job_context: &JobContext) -> Outcome {
        if let Some(id) = RemoteId::parse(&request.model) {
            return self.connect(id, job_context).err().unwrap_or(Outcome::Done);
        }
        let outcome = self.local.load(request, job_context);
        if outcome == Outcome::Done {
            self.remote = None;
        }
        outcome
    }

    fn connect(&mut self, id: RemoteId, job_context: &JobContext) -> Result<(), Outcome> {
        let unknown = "there is no such endpoint; add [endpoints.NAME] to config.toml, or start with --endpoint URL";
        let endpoint = self.endpoints.iter().find(|endpoint| endpoint.name == id.endpoint);
        self.remote = Some(Remote::open(endpoint.ok_or(Outcome::Failed(unknown.into()))?, id.model, job_context)?);
        self.local.unload();
        Ok(())
    }
}

impl JobRunner for Engines {
    fn run(&mut self, job: Job, job_context: JobContext, queue: &mut Queue) {
        let outcome = match (job, &mut self.remote) {
            (Job::Load(request), _) => self.load(request, &job_context),
            (job, Some(remote)) => remote.run(job, &job_context),
            (job, None) => return self.local.run(job, job_context, queue),
        };
        job_context.end(outcome);
    }

    fn prepare(&mut self, hint: &PrefillHint, pause: &Pause) {
        self.local.prepare(hint, pause);
    }
}
