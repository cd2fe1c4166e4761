//! A long run of everything at once: keys, pastes, commands, clicks, resizes, and a service that fails and lags.

use fastrand::Rng;
use ratatui::layout::Position;
use sysinfo::{ProcessesToUpdate, System};

use super::*;
use crate::chat::store::Answer;
use crate::generate::TokenLogprob;
use crate::service::Fit;
use crate::task::{Progress, Stage};
use crate::text::Attachment;
use crate::text::Role;
use crate::tui::action;
use crate::tui::input::Gesture;
use crate::tui::state::HistoryMode;
use crate::tui::widget::editor::EDITS;

const PIECES: &str = "word | |a|\n|\n\n|漢字|e\u{301}|\u{301}|👩\u{200d}👩|\u{200d}|🇳|\u{a0}|\u{202e}|\t|\r|\x1b[2J|\u{9b}|ｶﾞ|İ|\
                      **|`|```rust\n|```\n|> |- |1. |# |[a](|<think>|</think>|/|\\|";
const ARGUMENTS: [&str; 10] = ["", "", "1", "-", "+", "0.5", "1e30", "off", "reply", "漢"];

struct Soak {
    chat: Chat,
    random: Rng,
    keys: Vec<&'static str>,
    /// Loads and replies that the service has not ended, oldest first, and whether each is a load.
    jobs: Vec<(JobId, bool)>,
    /// What the other threads will answer, when they get to it.
    answers: Vec<Message>,
}

impl Soak {
    fn new(seed: u64) -> Self {
        let bound = action::all().flat_map(|action| action.bindings).map(|(key, _)| *key);
        let editing = EDITS.iter().flat_map(|edit| edit.keys).copied();
        let frequent = ["Enter", "Esc", "Esc", "Up", "Down", "Tab"].repeat(6);
        let mut chat = Chat::new();
        chat.state.history.mode = HistoryMode::On;
        let keys = bound.chain(editing).chain(frequent).collect();
        Self { chat, random: Rng::with_seed(seed), keys, jobs: Vec::new(), answers: Vec::new() }
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())].clone()
    }

    fn text(&mut self, most: usize) -> String {
        let pieces: Vec<_> = PIECES.split('|').chain(["|", "|-|-|\n"]).collect();
        (0..self.random.usize(1..=most)).map(|_| self.pick(&pieces)).collect()
    }

    /// The next few things that happen.
    fn messages(&mut self) -> Vec<Message> {
        let key = |name: &str| Message::Input(Input::Key(name.into()));
        let paste = |text: String| Message::Input(Input::paste(&text));
        match self.random.u8(..100) {
            0..30 => vec![key(self.keys[self.random.usize(..self.keys.len())])],
            30..36 => vec![paste(self.text(1))],
            36..38 => vec![paste(self.text(60))],
            38..44 => vec![paste(self.text(4)), key("Enter")],
            44..49 => {
                let command = self.pick(&Vec::from_iter(action::all().map(|action| action.command)));
                vec![key("Ctrl+C"), paste(format!("/{command} {}", self.pick(&ARGUMENTS))), key("Enter")]
            }
            49..55 => {
                let gesture = self.pick(&[Gesture::Click, Gesture::Drag, Gesture::Wheel(-1), Gesture::Wheel(1)]);
                let at = Position::new(self.random.u16(..=self.chat.size.0), self.random.u16(..=self.chat.size.1));
                vec![Message::Input(Input::Mouse(gesture, at))]
            }
            55..58 => {
                let most = self.pick(&[8, 40, 140]);
                self.chat.size = (self.random.u16(..most), self.random.u16(..most.min(45)));
                vec![Message::Input(Input::Resize)]
            }
            58..61 => {
                self.chat.now += SignedDuration::from_millis(self.random.i64(0..3000));
                vec![Message::Tick]
            }
            61..72 => std::mem::take(&mut self.answers),
            _ => self.reports(),
        }
    }

    /// The service goes on with its oldest job, which the screen may long have stopped.
    fn reports(&mut self) -> Vec<Message> {
        let Some(&(job, is_load)) = self.jobs.first() else { return Vec::new() };
        let progress = Progress { stage: Stage::Prefill, done: self.random.u64(..9), total: self.random.u64(..9) };
        let endings = [Outcome::Stopped, Outcome::Failed(self.text(9).into()), Outcome::Refused("too long".into())];
        let events = match self.random.u8(..20) {
            0 => vec![Event::Ended(self.pick(&endings))],
            1 => {
                vec![Event::Progress(Progress { stage: self.pick(&[Stage::Prefill, Stage::Downloading]), ..progress })]
            }
            _ if is_load => {
                let loaded = model(self.pick(&["a", "b"]), self.random.u8(..5) > 0);
                vec![Event::Loaded(loaded), Event::Ended(Outcome::Done)]
            }
            2 => vec![Event::Fitted(Fit { prompt_tokens: self.random.usize(..9000), dropped: self.random.usize(..5) })],
            3..6 => vec![Event::Ended(Outcome::Replied(self.pick(&[Finish::Stop, Finish::Length])))],
            _ => {
                let alternative = |id| TokenLogprob { id, text: self.text(1), logprob: -1.0 - id as f32 };
                let logprobs = TopLogprobs { top: (0..3).map(alternative).collect(), ..TopLogprobs::default() };
                let id = self.random.u32(..4);
                let sampling = self.chat.state.sampling();
                let token = Token::new(id, self.text(3), sampling, logprobs);
                let token = self.chat.parsed(token);
                vec![Event::Token { token, elapsed: Duration::from_millis(self.random.u64(..50)) }]
            }
        };
        if matches!(events.last(), Some(Event::Ended(_))) {
            self.jobs.remove(0);
        }
        events.into_iter().map(|event| Message::Service(Report { job, event })).collect()
    }

    fn take_effects(&mut self) {
        self.chat.hints.clear();
        for effect in std::mem::take(&mut self.chat.effects) {
            let answer = match effect {
                Effect::Load(job, _) | Effect::Work(job, Job::Reply(_)) => {
                    self.jobs.push((job, matches!(effect, Effect::Load(..))));
                    continue;
                }
                Effect::Store(crate::chat::store::Request::Save { number, .. }) => {
                    Message::Store(Answer::Saved(number, Ok(())))
                }
                Effect::BackgroundTask(BackgroundTask::Read(job, name)) => {
                    Message::BackgroundTask(TaskResult::Read(job, Ok(vec![Attachment::new(&name, &self.text(9))])))
                }
                Effect::Save { .. } | Effect::BackgroundTask(_) => {
                    Message::BackgroundTask(TaskResult::Failed(self.text(9)))
                }
                _ => continue,
            };
            self.answers.push(answer);
        }
    }

    /// Checks each step, and draws after every `steps_a_frame`.
    fn run(&mut self, steps: usize, steps_a_frame: usize) {
        let mut step = 0;
        while step < steps {
            for message in self.messages() {
                let before = Words::of(&self.chat.state);
                let about = format!("step {step}: {message:?}");
                self.chat.update(message);
                self.take_effects();
                before.check_none_is_lost(&self.chat.state, &about);
                step += 1;
                if step % steps_a_frame == 0 {
                    let frame = self.chat.frame();
                    assert!(frame.content.iter().all(|cell| !cell.symbol().contains(char::is_control)), "{about}");
                }
            }
        }
    }
}

/// What has been sent, and what the model has said.
struct Words {
    conversation: crate::chat::Conversation,
    queue: Vec<crate::text::Message>,
}

impl Words {
    fn of(state: &State) -> Self {
        Self { conversation: state.conversation.clone(), queue: state.queue.iter().cloned().collect() }
    }

    /// A message of the user's may move between the queue, the conversation and the draft, and a reply only grows.
    fn check_none_is_lost(&self, state: &State, about: &str) {
        let old = self.conversation.tree();
        let new = state.conversation.tree();
        let old = old.iter().filter(|_| self.conversation.id == state.conversation.id);
        let (asked, answered): (Vec<&&_>, Vec<_>) =
            old.partition(|node: &&&crate::chat::Node| node.message.role == Role::User);
        let held: Vec<_> = new.iter().map(|node| &node.message).chain(&state.queue).collect();
        for message in asked.iter().map(|node| &node.message).chain(&self.queue).filter(|it| !held.contains(it)) {
            let words = message.text();
            assert!(state.draft.text().contains(&*words), "{words:?} is lost at {about}");
            assert!(
                message.files().all(|file| state.attachments.chips.iter().any(|chip| chip.file == *file)),
                "{about}"
            );
        }
        for reply in answered
            .iter()
            .filter(|node| node.reply.as_ref().is_some_and(|it| it.tokens.len() > it.picked.last().map_or(0, |at| *at)))
        {
            assert!(
                new.iter()
                    .any(|node| node.id == reply.id && node.message.content().starts_with(&*reply.message.content())),
                "{about}"
            );
        }
    }
}

fn resident_megabytes() -> f64 {
    let mut system = System::new();
    let process = sysinfo::get_current_pid().unwrap();
    system.refresh_processes(ProcessesToUpdate::Some(&[process]), false);
    system.process(process).unwrap().memory() as f64 / 1e6
}

#[test]
fn five_thousand_random_steps_lose_no_word() {
    Soak::new(1).run(5000, 10);
}

#[test]
#[ignore = "long: run it in release"]
fn a_hundred_thousand_random_steps_lose_no_word_in_flat_memory() {
    let mut soak = Soak::new(2);
    soak.run(20_000, 1);
    let early = resident_megabytes();
    soak.run(80_000, 1);
    let late = resident_megabytes();
    println!("{early:.1} MB after 20,000 steps, and {late:.1} MB after 100,000");
    assert!(late < early + 4.0);
}
