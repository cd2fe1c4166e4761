//! The state machine and its frames, driven with no terminal and no model.

mod actions;
mod ahead;
mod appearance;
mod draft;
mod frames;
mod history;
mod manual;
mod models;
mod mouse;
mod navigation;
mod panel;
mod presets;
mod properties;
mod replies;
mod soak;
mod tokens;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ratatui::backend::TestBackend;
use ratatui::buffer::{Buffer, CellWidth};

use super::input::Input;
use super::state::{BackgroundTask, Effect, Message, State, TaskResult};
use super::theme::Theme;
use crate::config::ReplySettings;
use crate::generate::{Finish, Sampling, SamplingOverrides, Token, TopLogprobs};
use crate::hub::{Listed, catalog};
use crate::service::{Event, Job, JobId, ModelInfo, Outcome, PrefillHint, ReplyRequest, Report};
use crate::text::reply::{ReplyFormat, ReplyParser};

/// A chat whose runtime and service the test plays.
struct Chat {
    state: State,
    now: Timestamp,
    /// All since the start, except those that were answered on the spot.
    effects: Vec<Effect>,
    /// Kept apart, since they follow nearly every key.
    hints: Vec<Option<PrefillHint>>,
    size: (u16, u16),
    theme: Theme,
    elapsed: Duration,
}

fn settings() -> ReplySettings {
    ReplySettings { sampling: Sampling::default(), seed: None, max_tokens: 99, system: None, stop: vec![], think: None }
}

fn model(name: &str, chats: bool) -> ModelInfo {
    ModelInfo {
        id: format!("owner/{name}"),
        name: name.into(),
        weights: "q8".into(),
        device: "CPU: AVX2, 8 threads".into(),
        context: 8192,
        context_limit: 8192,
        chats,
        thinks: None,
        recommended: Default::default(),
        remote: None,
    }
}

/// Leaked, so that it compares with a literal inside a tuple.
fn content(message: &crate::text::Message) -> &'static str {
    message.content().into_owned().leak()
}

impl Chat {
    fn without_model() -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let state = State::new(settings(), now, 1);
        let theme = Theme::rich();
        Self { state, now, effects: Vec::new(), hints: Vec::new(), size: (80, 24), theme, elapsed: Duration::ZERO }
    }

    fn new() -> Self {
        let mut chat = Self::without_model();
        chat.say("/model tiny").loaded(model("tiny", true));
        chat
    }

    fn update(&mut self, message: Message) -> &mut Self {
        for effect in self.state.update(message, self.now) {
            match effect {
                Effect::Adopt(model) => {
                    let sampling = model.recommended.sampling.over(Sampling::default());
                    self.update(Message::Adopted(model, ReplySettings { sampling, ..settings() }));
                }
                Effect::BackgroundTask(BackgroundTask::ListModels) => {
                    let listed =
                        catalog::entries().iter().take(3).map(|entry| Listed { bytes: entry.bytes, ..entry.into() });
                    self.update(Message::BackgroundTask(TaskResult::Listed(listed.collect())));
                }
                Effect::BackgroundTask(BackgroundTask::ReadDrop(job, _)) => {
                    self.update(Message::BackgroundTask(TaskResult::Read(job, Ok(Vec::new()))));
                }
                Effect::BackgroundTask(BackgroundTask::MeasureMachine) => {}
                Effect::Expect(hint) => self.hints.push(hint),
                effect => self.effects.push(effect),
            }
        }
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        keys.split(' ').fold(self, |chat, key| chat.update(Message::Input(Input::Key(key.into()))))
    }

    fn write(&mut self, text: &str) -> &mut Self {
        self.update(Message::Input(Input::paste(text)))
    }

    fn say(&mut self, text: &str) -> &mut Self {
        self.write(text).press("Enter")
    }

    fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.update(Message::Tick)
    }

    /// The latest load or reply that was asked for.
    fn job(&self) -> JobId {
        let job = |effect: &Effect| match effect {
            Effect::Load(job, _) | Effect::Work(job, Job::Reply(_)) => Some(*job),
            _ => None,
        };
        self.effects.iter().rev().find_map(job).unwrap()
    }

    fn report(&mut self, event: Event) -> &mut Self {
        self.update(Message::Service(Report { job: self.job(), event }))
    }

    fn end(&mut self, outcome: Outcome) -> &mut Self {
        self.elapsed = Duration::ZERO;
        self.report(Event::Ended(outcome))
    }

    fn loaded(&mut self, model: ModelInfo) -> &mut Self {
        self.report(Event::Loaded(model)).end(Outcome::Done)
    }

    /// One token every 20 ms. A token's id is its length.
    fn stream(&mut self, tokens: &[&str]) -> &mut Self {
        for &text in tokens {
            self.elapsed += Duration::from_millis(20);
            let id = text.len() as u32;
            let sampling = self.state.sampling();
            let token = self.parsed(Token::new(id, text.into(), sampling, TopLogprobs::default()));
            self.report(Event::Token { token, elapsed: self.elapsed });
        }
        self
    }

    /// The token with the deltas that it would have at the end of the last message.
    fn parsed(&self, token: Token) -> Token {
        let mut parser = ReplyParser::new(ReplyFormat::ThinkTags);
        parser.push((), &self.state.conversation.last().map(|node| node.message.content()).unwrap_or_default());
        parser.push((), &token.text);
        parser.flush();
        Token { deltas: std::iter::from_fn(|| parser.pop()).last().unwrap().1, ..token }
    }

    fn reply(&mut self, text: &str) -> &mut Self {
        self.stream(&[text]).end(Outcome::Replied(Finish::Stop))
    }

    fn requests(&self) -> Vec<&ReplyRequest> {
        self.effects
            .iter()
            .filter_map(|e| if let Effect::Work(_, Job::Reply(request)) = e { Some(request) } else { None })
            .collect()
    }

    fn request(&self) -> &ReplyRequest {
        self.requests().pop().unwrap()
    }

    /// What the model was last shown.
    fn prompt(&self) -> Vec<&str> {
        self.request().messages.iter().map(content).collect()
    }

    fn said(&self) -> Vec<&str> {
        self.state.conversation.path().map(|node| content(&node.message)).collect()
    }

    fn draft(&self) -> &str {
        self.state.draft.text()
    }

    fn notice(&self) -> &str {
        self.state.notice.as_ref().map_or("", |notice| &notice.text)
    }

    fn has_quit(&self) -> bool {
        self.effects.contains(&Effect::Quit)
    }

    fn frame(&mut self) -> Buffer {
        let mut terminal = ratatui::Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        terminal.draw(|frame| super::view::draw(frame, &mut self.state, &self.theme)).unwrap().buffer.clone()
    }

    fn screen(&mut self) -> String {
        let frame = self.frame();
        let row = |y| {
            let next = |&x: &u16| Some(x + frame.cell((x, y))?.cell_width().max(1));
            let cells = std::iter::successors(Some(0), next).map_while(|x| frame.cell((x, y)));
            cells.map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        (0..self.size.1).map(row).collect()
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        let screen = self.screen();
        assert!(screen.contains(text), "no {text:?} in\n{screen}");
        self
    }

    #[track_caller]
    fn misses(&mut self, text: &str) -> &mut Self {
        let screen = self.screen();
        assert!(!screen.contains(text), "{text:?} in\n{screen}");
        self
    }
}
