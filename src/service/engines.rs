//! The service of the front ends: the local engine, or the endpoint that the latest load named.

use super::remote::Remote;
use super::{Endpoint, Job, JobContext, JobRunner, Local, Outcome, Pause, PrefillHint, RemoteId};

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

    fn connect(&mut self, id: RemoteId, job_context: &JobContext) -> Result<(), Outcome> {
        let unknown = "there is no such endpoint; add [endpoints.NAME] to config.toml, or start with --endpoint URL";
        let endpoint = self.endpoints.iter().find(|endpoint| endpoint.name == id.endpoint);
        self.remote = Some(Remote::open(endpoint.ok_or(Outcome::Failed(unknown.into()))?, id.model, job_context)?);
        self.local.unload();
        Ok(())
    }
}

impl JobRunner for Engines {
    fn run(&mut self, job: Job, job_context: &JobContext) -> Outcome {
        match (&job, &mut self.remote) {
            (Job::Load(request), _) => match RemoteId::parse(&request.model) {
                Some(id) => self.connect(id, job_context).err().unwrap_or(Outcome::Done),
                None => {
                    let outcome = self.local.run(job, job_context);
                    self.remote.take_if(|_| outcome == Outcome::Done);
                    outcome
                }
            },
            (_, Some(remote)) => remote.run(job, job_context),
            (_, None) => self.local.run(job, job_context),
        }
    }

    fn prepare(&mut self, hint: &PrefillHint, pause: &Pause) {
        self.local.prepare(hint, pause);
    }
}
