//! A service with a real, tiny model whose passes are counted.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use llamatty::chat::Id;
use llamatty::generate::DiskCache;
use llamatty::generate::Token;
use llamatty::hub::Hub;
use llamatty::model::{Engine, EngineInfo, Part, PassError, Quant, Row, SequenceId};
use llamatty::service::{
    Event, Job, JobContext, JobRunner, LoadRequest, Local, Outcome, Past, Pause, PrefillHint, Queue, ReplyRequest,
    Service,
};
use llamatty::task::Cancel;
use llamatty::text::{Message, Role};
use safetensors::Dtype;

use super::models::{Shape, TinyModel};
use super::vocabularies::write_tokenizer_json;

/// Only a test that would otherwise hang waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Called before each pass.
pub type Hook = Box<dyn FnMut(&Cancel) + Send>;

#[derive(Default)]
pub struct Log {
    pub rows: usize,
    pub hook: Option<Hook>,
}

pub struct Counted(pub Box<dyn Engine>, pub Arc<Mutex<Log>>);

impl Engine for Counted {
    fn info(&self) -> &EngineInfo {
        self.0.info()
    }

    fn forward(&mut self, rows: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        let hook = self.1.lock().unwrap().hook.take();
        if let Some(mut hook) = hook {
            hook(cancel);
            self.1.lock().unwrap().hook = Some(hook);
        }
        self.0.forward(rows, cancel).inspect(|_| self.1.lock().unwrap().rows += rows.len())
    }

    fn rewind(&mut self, sequence: SequenceId, position: usize) -> usize {
        self.0.rewind(sequence, position)
    }

    fn resume_point(&self, sequence: SequenceId, position: usize) -> usize {
        self.0.resume_point(sequence, position)
    }

    fn checkpoint(&mut self, sequence: SequenceId) {
        self.0.checkpoint(sequence);
    }

    fn release(&mut self, sequence: SequenceId) {
        self.0.release(sequence);
    }

    fn fingerprint(&self) -> Option<&str> {
        self.0.fingerprint()
    }

    fn save(&mut self, sequence: SequenceId, block: usize, part: Part) -> Option<Vec<u8>> {
        self.0.save(sequence, block, part)
    }

    fn restore(&mut self, sequence: SequenceId, block: usize, part: Part, bytes: &[u8]) -> bool {
        self.0.restore(sequence, block, part, bytes)
    }

    fn copy_last_block(&mut self, from: SequenceId, to: SequenceId, length: usize) -> bool {
        self.0.copy_last_block(from, to, length)
    }
}

/// Tells of each hint that it has finished with.
struct Telling(Local, Sender<PrefillHint>);

impl JobRunner for Telling {
    fn run(&mut self, job: Job, job_context: JobContext, queue: &mut Queue) {
        self.0.run(job, job_context, queue);
    }

    fn prepare(&mut self, hint: &PrefillHint, pause: &Pause) {
        self.0.prepare(hint, pause);
        if !pause.is_over() {
            let _ = self.1.send(hint.clone());
        }
    }
}

pub struct Watched {
    pub service: Service,
    pub log: Arc<Mutex<Log>>,
    prepared: Receiver<PrefillHint>,
}

/// Writes `home/tiny`, a chat model with random weights and a token for each byte.
pub fn write_model(home: &Path, seed: u64) {
    let folder = home.join("tiny");
    fs::create_dir_all(&folder).unwrap();
    let shape = Shape { dim: 16, hidden: 16, heads: 2, kv_heads: 1, ..Shape::tiny(write_tokenizer_json(&folder)) };
    TinyModel::random(shape, seed).write_folder(&folder, Dtype::BF16, 1);
}

/// The files of conversations' caches, in the order of their names.
pub fn cache_files(home: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.join("cache/conversations")).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The user's and the model's words in turns.
pub fn turns(texts: &[&str]) -> Vec<Message> {
    let roles = [Role::User, Role::Assistant].into_iter().cycle();
    roles.zip(texts).map(|(role, &text)| Message::new(role, text)).collect()
}

pub fn hint(past: &[&str], draft: &str, kept_as: Option<u64>) -> PrefillHint {
    let past = Past { messages: turns(past), think: None, max_tokens: 1, kept_as: kept_as.map(Id) };
    PrefillHint { past: past.into(), draft: Some(draft.into()) }
}

impl Watched {
    /// With no caches on disk.
    pub fn new(home: &Path) -> Self {
        Self::with(home, None, |_| {})
    }

    pub fn with(home: &Path, limit: Option<u64>, change: impl FnOnce(&mut LoadRequest)) -> Self {
        let (log, (tell, prepared)) = (Arc::<Mutex<Log>>::default(), unbounded());
        let hub = Hub { offline: true, cache: home.into(), ..Hub::from_variables(|_| None) };
        let shared = log.clone();
        let local = Local::with_loader(
            hub,
            Box::new(move |source, options, cancel, progress| {
                Ok(Box::new(Counted(source.load(options, cancel, progress)?, shared.clone())))
            }),
        );
        let local = local.with_caches(limit.map(|limit| DiskCache::new(home.join("cache/conversations"), limit)));
        let mut watched = Self { service: Service::spawn(Telling(local, tell)), log, prepared };
        let mut request = LoadRequest { model: home.join("tiny").display().to_string(), ..LoadRequest::default() };
        request.engine.cache_dir = Some(home.join("cache/packed"));
        (request.engine.quant, request.engine.threads) = (Quant::Stored, Some(1));
        change(&mut request);
        watched.run(Job::Load(request));
        watched
    }

    /// The tokens that a job reports. It must succeed.
    pub fn run(&mut self, job: Job) -> Vec<Token> {
        let (_, events) = self.service.stream(job);
        let mut tokens = Vec::new();
        loop {
            match events.recv_timeout(TIMEOUT).unwrap() {
                Event::Token { token, .. } => tokens.push(token),
                Event::Ended(Outcome::Done | Outcome::Replied(_)) => return tokens,
                Event::Ended(outcome) => panic!("{outcome:?}"),
                _ => {}
            }
        }
    }

    pub fn reply(&mut self, texts: &[&str], seed: u64, max_tokens: usize) -> Vec<Token> {
        self.run(Job::Reply(ReplyRequest { messages: turns(texts), seed, max_tokens, ..ReplyRequest::default() }))
    }

    /// Waits until the service has nothing left to do for it.
    pub fn prepare(&mut self, hint: PrefillHint) -> &mut Self {
        self.service.expect(Some(hint.clone()));
        while self.prepared.recv_timeout(TIMEOUT).unwrap() != hint {}
        self
    }

    /// The rows of the passes that have finished since the last call.
    pub fn rows(&mut self) -> usize {
        std::mem::take(&mut self.log.lock().unwrap().rows)
    }

    /// The rows that are still to be read for the first token of a reply.
    pub fn wait_for(&mut self, texts: &[&str]) -> usize {
        self.rows();
        self.reply(texts, 0, 1);
        self.rows()
    }
}
