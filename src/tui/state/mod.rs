//! The state machine: messages in, effects out, with no I/O and no clock.
//!
//! This file routes. Each feature is a file beside it that holds its own state and its actions.

mod ahead;
mod appearance;
mod attachments;
mod chore;
mod completion;
mod conversation;
mod copy;
mod draft;
mod edit;
mod focus;
mod gauges;
mod history;
mod inspect;
mod model;
mod mouse;
mod notice;
mod prompts;
mod recall;
mod remote;
mod removal;
mod sampling;
mod screen;
mod search;
mod settings;
mod think;
mod turn;

use std::collections::VecDeque;
use std::path::PathBuf;

use jiff::Timestamp;

pub use appearance::Themes;
pub use attachments::Chip;
pub use chore::{Chore, Done, Listing};
pub use completion::{Completion, Offer};
pub use copy::Copied;
pub use focus::Focus;
pub use gauges::Gauges;
pub use history::Keeping;
pub use inspect::Pick;
pub use model::Loading;
pub use notice::{Notice, Tone};
pub use removal::Plan;
pub use sampling::{KNOBS, Knob};
pub use search::Search;
pub use settings::Configured;
pub use turn::Turn;

use super::action::{self, Action, Handled, Reach};
use super::dialog::{Dialog, Response};
use super::editor::Editor;
use super::keymap;
use super::keys::Input;
use super::view::Transcript;
use crate::chat::store::{Answer, Request};
use crate::chat::{Conversation, Id};
use crate::config::{Preset, ReplySettings};
use crate::generate::{Sampling, SamplingOverrides};
use crate::hub::Listed;
use crate::worker::{Event, Job, JobId, ModelInfo, Outlook, Report};

/// What happened.
#[derive(Debug)]
pub enum Message {
    Input(Input),
    Worker(Report),
    /// The time that [`State::deadline`] named has come.
    Tick,
    /// A command by name, as if typed.
    Run(&'static str, Option<String>),
    /// A command that the user is to finish in the draft.
    Begin(&'static str),
    /// The text of a preset that was picked for the system prompt.
    PromptChosen(String),
    /// The user agreed to replace this file with the transcript.
    Replace(PathBuf),
    /// The user agreed to this chore.
    Agreed(Chore),
    /// The user agreed that this reply may take the conversation to the endpoint.
    Consented(JobId),
    Chore(Done),
    Picked(Pick),
    /// New words for this message.
    Edited(Id, String),
    Adopted(ModelInfo, ReplySettings),
    Store(Answer),
    /// The model of a reopened conversation would have to be downloaded.
    ModelMissing(String),
}

/// What the runtime is to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Work(JobId, Job),
    /// A load job, with the options that the settings give this model.
    Load(JobId, String),
    Stop(JobId),
    SetSampling(JobId, Sampling),
    /// What the worker may do until its next job.
    Expect(Option<Outlook>),
    /// Answered by [`Message::Chore`].
    Chore(Chore),
    /// Remember this model for the next start, and look up its settings. Answered by [`Message::Adopted`].
    Adopt(ModelInfo),
    /// Write the conversation as it is now. Answered by [`Done::Saved`].
    Save {
        path: PathBuf,
        replace: bool,
    },
    Store(Request),
    /// Load the model of a reopened conversation, or answer [`Message::ModelMissing`].
    Reopen(String),
    /// Let the user change this text in their own editor. Answered by [`Done::Edited`] or [`Done::NotEdited`].
    Edit(String),
    /// `what` names it for the user. Answered by [`Done::Copied`].
    Copy {
        text: String,
        what: String,
    },
    Redraw,
    Suspend,
    Quit,
}

pub struct State {
    pub conversation: Conversation,
    pub draft: Editor,
    /// The draft that made way for a command, and returns after it.
    pub set_aside: Option<String>,
    pub attachments: attachments::Attachments,
    pub completion: Completion,
    /// Messages that wait for the model, oldest first.
    pub queue: VecDeque<String>,
    pub model: Option<ModelInfo>,
    pub loading: Option<Loading>,
    /// The reply that is being written. It is always the last message in view.
    pub turn: Option<Turn>,
    pub gauges: Gauges,
    pub ahead: ahead::Ahead,
    pub history: history::History,
    pub notice: Option<Notice>,
    /// Bottom first. The top one takes the input.
    pub dialogs: Vec<Box<dyn Dialog>>,
    pub focus: Focus,
    pub search: Option<Search>,
    pub mouse: mouse::Mouse,
    pub transcript: Transcript,
    pub appearance: appearance::Appearance,
    pub panel_folded: bool,
    /// Which of the [`KNOBS`] the arrows adjust.
    pub knob: usize,
    pub presets: Vec<Preset>,
    /// The one that was chosen on the screen.
    pub preset: Option<Preset>,
    /// The models to choose from, once the disk has been searched.
    pub models: Option<Vec<Listed>>,
    /// The id and the host of each endpoint that the user has named.
    pub endpoints: Vec<(String, String)>,
    consent: remote::Consent,
    recall: recall::Recall,
    /// The latest action, if it was a command with an argument: its name, and all that was typed.
    last_command: Option<(&'static str, String)>,
    /// What the settings say for the model, and what the user has changed on the screen, which outlasts the model.
    settings: ReplySettings,
    changed_sampling: SamplingOverrides,
    changed_seed: Option<Option<u64>>,
    changed_think: Option<bool>,
    /// The job that counts the conversation's tokens between replies.
    measuring: Option<JobId>,
    /// Until when a second Ctrl+C quits.
    quit_armed_until: Option<Timestamp>,
    last_job: JobId,
    random: fastrand::Rng,
    now: Timestamp,
    effects: Vec<Effect>,
}

impl State {
    /// `entropy` seeds the ids of messages and the fresh seeds of replies.
    pub fn new(settings: ReplySettings, now: Timestamp, entropy: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(entropy);
        Self {
            conversation: Conversation::new(Id(random.u64(..)), now, settings.system.clone().unwrap_or_default()),
            draft: Editor::default(),
            set_aside: None,
            attachments: Default::default(),
            completion: Completion::default(),
            queue: VecDeque::new(),
            model: None,
            loading: None,
            turn: None,
            gauges: Gauges::default(),
            ahead: ahead::Ahead::default(),
            history: history::History::default(),
            notice: None,
            dialogs: Vec::new(),
            focus: Focus::Draft,
            search: None,
            mouse: mouse::Mouse::default(),
            transcript: Transcript::default(),
            appearance: appearance::Appearance::default(),
            panel_folded: false,
            knob: 0,
            presets: Preset::built_in(),
            preset: None,
            models: None,
            endpoints: Vec::new(),
            consent: remote::Consent::default(),
            recall: recall::Recall::default(),
            last_command: None,
            settings,
            changed_sampling: SamplingOverrides::default(),
            changed_seed: None,
            changed_think: None,
            measuring: None,
            quit_armed_until: None,
            last_job: 0,
            random,
            now,
            effects: Vec::new(),
        }
    }

    pub fn update(&mut self, message: Message, now: Timestamp) -> Vec<Effect> {
        self.now = now;
        self.expire_notice();
        let is_from_outside = !matches!(message, Message::Tick | Message::Store(Answer::Written(..)));
        let answered = self.commands_answered_by(&message);
        if let Err(problem) = self.handle(message) {
            self.offer_again(answered);
            self.notify(Tone::Error, problem);
        }
        self.settle_consent();
        self.tend_draft();
        self.send_queued();
        self.settle_selection();
        let mut dialogs = std::mem::take(&mut self.dialogs);
        dialogs.iter_mut().for_each(|dialog| dialog.observe(self));
        self.dialogs = dialogs;
        self.autosave(is_from_outside);
        self.look_ahead();
        std::mem::take(&mut self.effects)
    }

    /// When the screen next changes by itself. With none, an idle program sleeps.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.notice.as_ref().and_then(|notice| notice.until).into_iter().chain(self.history.due()).min()
    }

    fn commands_answered_by(&self, message: &Message) -> &'static [&'static str] {
        match message {
            Message::Worker(report) if self.loading.as_ref().is_some_and(|it| it.job == report.job) => &["model"],
            Message::Chore(Done::Read(..) | Done::NotEdited { .. }) => &[],
            Message::Chore(_) => &["save", "save-preset", "prompt", "save-prompt", "remove", "theme"],
            Message::Store(_) => &["resume"],
            _ => &[],
        }
    }

    fn handle(&mut self, message: Message) -> Handled {
        match message {
            Message::Input(Input::Background(color)) => self.appearance.background = Some(color),
            Message::Input(Input::Mouse(gesture, at)) => return self.point(gesture, at),
            Message::Input(input) => return self.route(&input),
            Message::Worker(report) => return self.hear(report),
            Message::Tick => {}
            Message::Run(command, argument) => return self.run(action::named(command)?, argument.as_deref()),
            Message::Begin(command) => self.begin_command(command),
            Message::PromptChosen(text) => return self.use_prompt(&text),
            Message::Replace(path) => self.effects.push(Effect::Save { path, replace: true }),
            Message::Agreed(chore) => self.begin_chore(chore),
            Message::Consented(job) => self.consented(job),
            Message::Chore(done) => return self.hear_chore(done),
            Message::Picked(pick) => return self.fork(pick),
            Message::Edited(id, text) => return self.edited(id, text),
            Message::Adopted(model, settings) => self.adopt(model, settings),
            Message::Store(answer) => return self.hear_store(answer),
            Message::ModelMissing(model) => self.miss_model(&model),
        }
        Ok(())
    }

    /// Input goes to the top dialog, then to the part with the focus, then to the table of actions, then to the draft.
    fn route(&mut self, input: &Input) -> Handled {
        match input {
            Input::Resize => return self.redraw(None),
            Input::Text(text) => self.check_room_for(text)?,
            _ => {}
        }
        let binding = match input.key() {
            // Every dialog says that Esc closes it, whatever the user has made of the key.
            "Esc" if !self.dialogs.is_empty() => Some((action::named("stop")?, None)),
            key => keymap::bound_to(key),
        };
        if binding.is_none_or(|(action, _)| action.command != "cancel") {
            self.quit_armed_until = None;
        }
        match self.dialogs.last_mut().map_or(Response::Pass, |dialog| dialog.input(input)) {
            Response::Pass => {}
            Response::Taken => return Ok(()),
            Response::Send(message) => return self.handle(message),
            Response::Close(message) => {
                self.dialogs.pop();
                return message.map_or(Ok(()), |message| self.handle(message));
            }
        }
        if let Some(handled) = self.completion_input(input).or_else(|| self.focused_input(input)) {
            return handled;
        }
        let reaches = |action: &Action| match action.reach {
            Reach::Chat => self.dialogs.is_empty(),
            Reach::Anywhere => true,
            Reach::EmptyDraft => self.draft.text().is_empty(),
        };
        match binding.filter(|(action, _)| reaches(action)) {
            Some((action, argument)) => return self.run(action, argument),
            None if self.dialogs.is_empty() => {
                self.set_focus(Focus::Draft);
                self.edit_draft(input);
            }
            None => {}
        }
        Ok(())
    }

    fn run(&mut self, action: &Action, argument: Option<&str>) -> Handled {
        (self.notice, self.last_command) = (None, None);
        if action.argument.is_empty() && argument.is_some() {
            return Err(format!("/{} takes nothing after it. Start with // to send it as text.", action.command));
        }
        (action.run)(self, argument)
    }

    /// A report about a job that we have stopped waiting for changes nothing, unless it changed the worker's model.
    fn hear(&mut self, Report { job, event }: Report) -> Handled {
        match event {
            Event::Loaded(model) => self.effects.push(Effect::Adopt(model)),
            Event::Moved(moved) => self.hear_move(moved),
            Event::Reloaded(device) => self.set_device(device),
            Event::Counted(tokens) => self.attachments.counted(job, tokens),
            Event::Fitted(fit) if self.measuring == Some(job) => self.gauges.fit = fit,
            event if self.turn.as_ref().is_some_and(|turn| turn.job == job) => return self.hear_turn(event),
            event if self.loading.as_ref().is_some_and(|loading| loading.job == job) => return self.hear_load(event),
            _ => {}
        }
        Ok(())
    }

    fn next_job(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }

    fn next_id(&mut self) -> Id {
        Id(self.random.u64(..))
    }
}
