//! The state machine: messages in, effects out, with no I/O and no clock.
//!
//! This file holds the state and routes to the features, each of which has its own state and actions.

mod conversation;
mod draft;
mod history;
mod model;
mod protocol;
mod reply;
mod screen;
mod settings;
mod tasks;

use std::collections::VecDeque;

use jiff::Timestamp;

pub use draft::{Chip, Completion, Offer};
pub use history::{Departure, HistoryMode};
pub use model::{Loading, Plan};
pub use protocol::{Effect, Message};
pub use reply::{Gauges, Pick};
pub use screen::{Copied, Focus, Notice, SELECTION_KEYS, Tone};
pub use settings::{Configured, KNOBS, Knob, Themes};
pub use tasks::{BackgroundTask, Listing, TaskResult};

use super::action::{self, Action, Handled, KeyScope, keymap};
use super::dialog::{Dialog, Response};
use super::input::Input;
use super::widget::editor::Editor;
use super::widget::transcript::{Search, Transcript};
use crate::chat::store::Answer;
use crate::chat::{Conversation, Id, Turn};
use crate::config::{Preset, ReplySettings};
use crate::generate::{Sampling, SamplingOverrides};
use crate::hub::Listed;
use crate::service::{Event, JobId, ModelInfo, Report};

pub struct State {
    pub conversation: Conversation,
    pub draft: Editor,
    /// The draft that was replaced by a command, and is restored after it.
    pub set_aside: Option<String>,
    pub attachments: draft::Attachments,
    pub completion: Completion,
    /// Messages that wait for the model, oldest first.
    pub queue: VecDeque<crate::text::Message>,
    pub model: Option<ModelInfo>,
    pub loading: Option<Loading>,
    /// The reply that is being written. It is always the last message in view.
    pub turn: Option<Turn>,
    pub gauges: Gauges,
    pub ahead: reply::ReadAhead,
    pub history: history::History,
    pub notice: Option<Notice>,
    /// Bottom first. The top one takes the input.
    pub dialogs: Vec<Box<dyn Dialog>>,
    pub focus: Focus,
    pub search: Option<Search>,
    /// What Enter in an empty search box looks for again.
    pub last_search: String,
    pub mouse: screen::Mouse,
    pub transcript: Transcript,
    pub appearance: settings::Appearance,
    pub panel_folded: bool,
    /// Which of the [`KNOBS`] the arrows adjust.
    pub knob: usize,
    pub presets: Vec<Preset>,
    /// The preset that was chosen on the screen.
    pub preset: Option<Preset>,
    /// The models to choose from, once the disk has been searched.
    pub models: Option<Vec<Listed>>,
    /// The id and the host of each endpoint that the user has named.
    pub endpoints: Vec<(String, String)>,
    /// The sampling from flags and environment variables, which overrides that of a reopened conversation.
    pub flag_sampling: SamplingOverrides,
    consent: reply::Consent,
    export: conversation::Export,
    recall: draft::Recall,
    /// The latest action, if it was a command with an argument: its name, and all that was typed.
    last_command: Option<(&'static str, String)>,
    /// The configured settings for the model. The `changed_` fields hold the user's overrides, which survive a change
    /// of model.
    settings: ReplySettings,
    changed_sampling: SamplingOverrides,
    /// The sampling of a reopened conversation, kept until its model has loaded or the user has changed it.
    reopened_sampling: Option<Sampling>,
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
            ahead: reply::ReadAhead::default(),
            history: history::History::default(),
            notice: None,
            dialogs: Vec::new(),
            focus: Focus::Draft,
            search: None,
            last_search: String::new(),
            mouse: screen::Mouse::default(),
            transcript: Transcript::default(),
            appearance: settings::Appearance::default(),
            panel_folded: false,
            knob: 0,
            presets: Preset::built_in(),
            preset: None,
            models: None,
            endpoints: Vec::new(),
            flag_sampling: SamplingOverrides::default(),
            consent: reply::Consent::default(),
            export: conversation::Export::default(),
            recall: draft::Recall::default(),
            last_command: None,
            settings,
            changed_sampling: SamplingOverrides::default(),
            reopened_sampling: None,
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
        let is_from_outside = !matches!(message, Message::Tick | Message::Store(Answer::Saved(..)));
        let answered = self.commands_answered_by(&message);
        if let Err(problem) = self.handle(message) {
            self.restore_failed_command(answered);
            self.notify(Tone::Error, problem);
        }
        self.check_consent_refused();
        self.sync_draft();
        self.send_queued();
        self.clear_stale_selection();
        let mut dialogs = std::mem::take(&mut self.dialogs);
        for dialog in &mut dialogs {
            dialog.observe(self);
        }
        self.dialogs = dialogs;
        self.autosave(is_from_outside);
        self.update_prefill_hint();
        std::mem::take(&mut self.effects)
    }

    /// When the screen next changes by itself. With none, an idle program sleeps.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.notice.as_ref().and_then(|notice| notice.until).into_iter().chain(self.history.due()).min()
    }

    fn commands_answered_by(&self, message: &Message) -> &'static [&'static str] {
        match message {
            Message::Service(report) if self.loading.as_ref().is_some_and(|it| it.job == report.job) => &["model"],
            Message::BackgroundTask(TaskResult::Read(..) | TaskResult::NotEdited { .. }) => &[],
            Message::BackgroundTask(_) => &["save", "save-preset", "prompt", "save-prompt", "remove", "theme"],
            Message::Store(_) => &["resume"],
            _ => &[],
        }
    }

    fn handle(&mut self, message: Message) -> Handled {
        match message {
            Message::Input(Input::Background(color)) => self.appearance.background = Some(color),
            Message::Input(Input::Mouse(gesture, at)) => return self.point(gesture, at),
            Message::Input(input) => return self.route(&input),
            Message::Service(report) => return self.on_event(report),
            Message::Tick => {}
            Message::Run(command, argument) => return self.run(action::named(command)?, argument.as_deref()),
            Message::Begin(command) => self.begin_command(command),
            Message::PromptChosen(text) => return self.use_prompt(&text),
            Message::Replace(path) => self.write_transcript(path, true),
            Message::Agreed(task) => self.start_task(task),
            Message::Consented(job) => self.consented(job),
            Message::Depart(departure) => self.depart(departure),
            Message::BackgroundTask(done) => return self.on_task_result(done),
            Message::Picked(pick) => return self.fork(pick),
            Message::Edited(id, message) => return self.edited(id, message),
            Message::Adopted(model, settings) => self.adopt(model, settings),
            Message::Store(answer) => return self.on_store_answer(answer),
            Message::ModelMissing(model) => self.notify_model_missing(&model),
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
        let is_in_scope = |action: &Action| match action.scope {
            KeyScope::Chat => self.dialogs.is_empty(),
            KeyScope::Anywhere => true,
            KeyScope::EmptyDraft => self.draft.text().is_empty(),
        };
        match binding.filter(|(action, _)| is_in_scope(action)) {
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
        self.notice = None;
        self.last_command = None;
        if action.argument.is_empty() && argument.is_some() {
            return Err(format!("/{} takes nothing after it. Start with // to send it as text.", action.command));
        }
        (action.run)(self, argument)
    }

    /// Reports about a job that is no longer awaited are ignored, unless they concern the service's model.
    fn on_event(&mut self, Report { job, event }: Report) -> Handled {
        match event {
            Event::Loaded(model) => self.effects.push(Effect::Adopt(model)),
            Event::Updated(model) => self.update_model(model),
            Event::Warning(warning) => self.warn(&warning),
            Event::Moved(moved) => self.on_cpu_fallback(moved),
            Event::Reloaded(device) => self.set_device(device),
            Event::Counted(tokens) => self.attachments.counted(job, tokens),
            Event::Fitted(fit) if self.measuring == Some(job) => self.set_fit(fit),
            event if self.turn.as_ref().is_some_and(|turn| turn.job == job) => return self.on_turn_event(event),
            event if self.loading.as_ref().is_some_and(|loading| loading.job == job) => {
                return self.on_load_event(event);
            }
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
