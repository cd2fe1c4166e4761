//! The service's protocol, with an engine that each test drives one pass at a time.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use llamatty::generate::{Finish, Sampling};
use llamatty::hub::Hub;
use llamatty::model::{Engine, EngineInfo, LoadError, PassError, Row, SequenceId};
use llamatty::service::{
    AssistantPrefix, Event, Fit, Job, JobId, JobTable, LoadRequest, Local, Outcome, ReplyRequest, Report, Speculation,
};
use llamatty::task::Cancel;
use llamatty::text::{Message, Role};
use tempfile::TempDir;

use crate::support::reciter::write_reciter;

/// Only a test that would otherwise hang waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);
const STOP: Outcome = Outcome::Replied(Finish::Stop);

#[derive(Clone, Copy)]
enum Cue {
    Say(u8),
    EndTurn,
    Crash,
    /// Ignores a stop until the next cue.
    Hang,
}

struct Scripted {
    info: EngineInfo,
    cues: Receiver<Cue>,
    logits: Vec<f32>,
}

impl Engine for Scripted {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn forward(&mut self, _: &[Row], cancel: &Cancel) -> Result<&[f32], PassError> {
        let token = loop {
            cancel.check()?;
            match self.cues.recv_timeout(Duration::from_millis(1)) {
                Ok(Cue::Say(byte)) => break usize::from(byte) + 3,
                Ok(Cue::EndTurn) => break 2,
                Ok(Cue::Crash) => panic!("on cue"),
                Ok(Cue::Hang) => drop(self.cues.recv()),
                Err(_) => {}
            }
        };
        self.logits = (0..self.info.vocabulary).map(|id| if id == token { 100.0 } else { 0.0 }).collect();
        Ok(&self.logits)
    }

    fn rewind(&mut self, _: SequenceId, position: usize) -> usize {
        position
    }

    fn release(&mut self, _: SequenceId) {}
}

struct Stage {
    service: JobTable,
    cues: Sender<Cue>,
    folder: TempDir,
}

impl Stage {
    /// Job 0 has loaded a model. Loading with one thread fails, and with two lasts until it is stopped.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let vocabulary = write_reciter(folder.path(), &[]);
        let (sender, cues) = unbounded();
        let hub = Hub { offline: true, cache: folder.path().into(), ..Hub::from_variables(|_| None) };
        let local = Local::with_loader(
            hub,
            Box::new(move |_, options, cancel, _| {
                while options.threads == Some(2) {
                    cancel.check()?;
                    std::thread::yield_now();
                }
                if options.threads == Some(1) {
                    return Err(LoadError::Unavailable("on cue".into()));
                }
                let info = EngineInfo {
                    vocabulary,
                    context: 64,
                    context_limit: 64,
                    batch: 64,
                    weights: "script".into(),
                    device: "cpu",
                    device_detail: String::new(),
                    weight_bytes: 0,
                    cache_bytes_per_position: 0,
                    ring: None,
                };
                Ok(Box::new(Scripted { info, cues: cues.clone(), logits: Vec::new() }))
            }),
        );
        let stage = Self { service: JobTable::spawn(local), cues: sender, folder };
        stage.service.send(0, stage.load(None));
        assert!(matches!(stage.next().event, Event::Loaded(model) if model.chats && model.context == 64));
        assert_eq!(stage.ending(0).1, Outcome::Done);
        stage
    }

    fn load(&self, threads: Option<usize>) -> Job {
        let mut request = LoadRequest { model: self.folder.path().display().to_string(), ..LoadRequest::default() };
        request.engine.threads = threads;
        request.draft = Speculation::Off;
        Job::Load(request)
    }

    fn cue(&self, cues: &[Cue]) {
        cues.iter().for_each(|&cue| self.cues.send(cue).unwrap());
    }

    fn next(&self) -> Report {
        self.service.reports().recv_timeout(TIMEOUT).unwrap()
    }

    /// The temperature of the next token.
    fn token(&self) -> f32 {
        loop {
            if let Event::Token { token, .. } = self.next().event {
                return token.sampling.temperature;
            }
        }
    }

    /// The next ending, which must be `job`'s, and the text before it.
    fn ending(&self, job: JobId) -> (String, Outcome) {
        let mut text = String::new();
        loop {
            match self.next() {
                Report { event: Event::Token { token, .. }, .. } => text += &token.text,
                Report { event: Event::Ended(outcome), job: ended } => {
                    assert_eq!(ended, job);
                    return (text, outcome);
                }
                _ => {}
            }
        }
    }

    fn assert_replies(&self, job: JobId) {
        self.service.send(job, Job::Reply(question("?")));
        self.cue(&[Cue::Say(b'o'), Cue::Say(b'k'), Cue::EndTurn]);
        assert_eq!(self.ending(job), ("ok".into(), STOP));
    }
}

fn question(text: &str) -> ReplyRequest {
    ReplyRequest { messages: vec![Message::new(Role::User, text)], seed: 1, max_tokens: 20, ..ReplyRequest::default() }
}

#[test]
fn sampling_changes_before_the_next_token_of_a_busy_reply() {
    let stage = Stage::new();
    stage.service.send(1, Job::Reply(question("?")));
    stage.cue(&[Cue::Say(b'a')]);
    assert_eq!(stage.token(), 0.7);
    for temperature in [0.2, 1.5] {
        stage.service.set_sampling(1, Sampling { temperature, ..Sampling::default() });
    }
    stage.cue(&[Cue::Say(b'b'), Cue::Say(b'c')]);
    assert_eq!((stage.token(), stage.token()), (1.5, 1.5));
}

#[test]
fn a_queued_job_stops_at_once_and_leaves_the_running_one_alone() {
    let stage = Stage::new();
    (1..=2).for_each(|job| stage.service.send(job, Job::Reply(question("?"))));
    stage.service.stop(2);
    assert_eq!(stage.ending(2).1, Outcome::Stopped);
    stage.cue(&[Cue::Say(b'a')]);
    stage.token();
    stage.service.stop(1);
    assert_eq!(stage.ending(1).1, Outcome::Stopped);
    stage.service.stop(1);
    stage.assert_replies(3);
}

#[test]
fn a_stopped_reply_keeps_what_might_have_begun_a_stop_string() {
    let stage = Stage::new();
    stage.service.send(1, Job::Reply(ReplyRequest { stop: vec!["ab".into()], ..question("?") }));
    stage.cue(&[Cue::Say(b'a')]);
    while !matches!(stage.next().event, Event::Pass(_)) {}
    stage.service.stop(1);
    assert_eq!(stage.ending(1), ("a".into(), Outcome::Stopped));
}

#[test]
fn a_crash_ends_one_job_and_the_next_reply_works() {
    let stage = Stage::new();
    stage.service.send(1, Job::Reply(question("?")));
    stage.cue(&[Cue::Say(b'a'), Cue::Crash]);
    assert!(
        matches!(stage.ending(1), (text, Outcome::Failed(why)) if text == "a" && why.message.contains("crashed (on cue)"))
    );
    stage.assert_replies(2);
}

#[test]
fn a_load_that_fails_or_is_stopped_keeps_the_earlier_model() {
    let stage = Stage::new();
    stage.service.send(1, stage.load(Some(1)));
    assert_eq!(stage.ending(1).1, Outcome::Failed("on cue".into()));
    stage.service.send(2, stage.load(Some(2)));
    stage.service.stop(2);
    assert_eq!(stage.ending(2).1, Outcome::Stopped);
    stage.assert_replies(3);
}

#[test]
fn a_message_is_measured_or_refused_without_the_engine() {
    let stage = Stage::new();
    stage.service.send(1, Job::Measure { messages: question("?").messages, think: None, max_tokens: 99 });
    // ChatML adds 18 tokens of this vocabulary.
    assert_eq!(stage.next().event, Event::Fitted(Fit { prompt_tokens: 19, dropped: 0 }));
    assert_eq!(stage.ending(1).1, Outcome::Done);
    stage.service.send(2, Job::Reply(question(&"?".repeat(100))));
    assert!(matches!(stage.ending(2).1, Outcome::Refused(why) if why.contains("118") && why.contains("64")));
}

#[test]
fn an_assistant_prefix_takes_room_and_is_not_reported_again() {
    let stage = Stage::new();
    let prefixes = [AssistantPrefix::Text("?".repeat(44)), AssistantPrefix::Tokens(vec![u32::from(b'?') + 3; 44])];
    for (job, assistant_prefix) in (1..).zip(prefixes) {
        stage.service.send(job, Job::Reply(ReplyRequest { assistant_prefix, ..question("?") }));
        stage.cue(&[Cue::Say(b'a')]);
        assert_eq!(stage.ending(job), ("a".into(), Outcome::Replied(Finish::ContextFull)));
    }
}

#[test]
fn dropping_the_service_does_not_wait_for_a_stuck_engine() {
    let stage = Stage::new();
    stage.service.send(1, Job::Reply(question("?")));
    stage.cue(&[Cue::Hang]);
    while !stage.cues.is_empty() {
        std::thread::yield_now();
    }
    let reports = stage.service.reports().clone();
    drop(stage.service);
    stage.cues.send(Cue::EndTurn).unwrap();
    assert_eq!(reports.iter().last().unwrap(), Report { job: 1, event: Event::Ended(Outcome::Stopped) });
}

#[test]
fn every_job_ends_exactly_once_whatever_is_stopped_when() {
    let Stage { service, cues, folder: _folder } = Stage::new();
    let mut random = fastrand::Rng::with_seed(1);
    for job in 1..=200 {
        service.send(
            job,
            if random.bool() {
                Job::Reply(question("?"))
            } else {
                Job::Measure { messages: question("?").messages, think: None, max_tokens: 99 }
            },
        );
        cues.send(random.choice([Cue::Say(b'a'), Cue::EndTurn]).unwrap()).unwrap();
        service.stop(random.u64(1..=job));
        std::thread::sleep(Duration::from_micros(random.u64(..300)));
    }
    (1..=200).for_each(|job| service.stop(job));
    let reports = service.reports().clone();
    drop(service);
    let mut ended = Vec::new();
    for Report { job, event } in reports {
        assert!(!ended.contains(&job), "job {job} reported after its ending");
        ended.extend(matches!(event, Event::Ended(_)).then_some(job));
    }
    ended.sort_unstable();
    assert_eq!(ended, Vec::from_iter(1..=200));
}

#[test]
fn a_bad_template_ends_a_long_load_and_the_earlier_model_stays() {
    let stage = Stage::new();
    std::fs::write(stage.folder.path().join("chat_template.jinja"), "{% if %}").unwrap();
    stage.service.send(1, stage.load(Some(2)));
    assert!(matches!(stage.ending(1).1, Outcome::Failed(cause) if cause.message.contains("chat_template.jinja")));
    stage.assert_replies(2);
}
