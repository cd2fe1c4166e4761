//! The event loop: wait for an event, handle all that are pending, then draw one frame.

mod clipboard;
mod external;
mod files;
mod history;
mod signals;
mod tasks;
mod terminal;
mod themes;

use std::io;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{after, at, never, select};
use jiff::Timestamp;
use signals::Signal;
use tasks::{BackgroundTasks, Finished};
use terminal::Terminal;

pub use history::HistoryOptions;
pub use terminal::give_back as restore_terminal;

use super::input::reader;
use super::state::{BackgroundTask, Effect, HistoryMode, Message, State, TaskResult};
use super::view;
use super::widget::markdown;
use crate::chat::store::StoreWriter;
use crate::config::Settings;
use crate::hub::{Hub, ModelDefaults};
use crate::service::{Engines, Event, Job, JobRunner, JobTable, Local, RemoteId};
use crate::task::Stage;
use crate::text::Attachment;

/// Streamed reports are batched for this long, so that drawing does not take a core from the engine.
const FRAME: Duration = Duration::from_millis(40);

const START_ERROR: &str = "cannot start the chat";
const TERMINAL_ERROR: &str = "cannot use the terminal";

/// Runs the chat until the user quits. `piped` is attached to the first message.
pub fn run(settings: Settings, hub: Hub, piped: &str, recollection: HistoryOptions) -> anyhow::Result<()> {
    let runner = Engines::new(Local::new(hub.clone()).with_caches(settings.caches()), settings.endpoints());
    run_with(runner, settings, hub, piped, recollection)
}

/// As [`run`], with the replies from `runner`.
pub fn run_with(
    runner: impl JobRunner,
    settings: Settings,
    hub: Hub,
    piped: &str,
    recollection: HistoryOptions,
) -> anyhow::Result<()> {
    let model = settings.chat_model();
    let before_loading = settings.for_model(model.as_deref().unwrap_or(settings.model()), &ModelDefaults::default());
    let mut state = State::new(before_loading, Timestamp::now(), fastrand::u64(..));
    state.flag_sampling = settings.flag_sampling();
    state.presets = settings.presets();
    state.endpoints = settings.endpoints().into_iter().map(|endpoint| (endpoint.id(None), endpoint.host)).collect();
    state.mouse.is_off = !settings.mouse();
    state.ahead.is_off = !settings.reads_ahead();

    let missing = recollection.resumed.as_ref().and_then(|stored| stored.model.clone()).filter(|it| !hub.holds(it));
    let missing = missing.filter(|it| model.as_ref() != Some(it));
    let began_private = recollection.private;
    let flags = recollection.flags.clone();
    let writer = history::begin(&mut state, &settings, recollection).context(START_ERROR)?;
    if !piped.trim().is_empty() {
        state.attachments.add(Attachment::new("stdin", piped));
    }
    let signals = signals::listen().context(START_ERROR)?;
    let service = JobTable::spawn(runner);
    let tasks = BackgroundTasks::spawn(hub.clone()).context(START_ERROR)?;
    let terminal = Terminal::open().context(TERMINAL_ERROR)?;
    let mut runtime = Runtime {
        state,
        settings,
        hub,
        tasks,
        service,
        writer,
        terminal,
        began_private,
        is_editing: false,
        has_quit: false,
    };
    runtime.dispatch(Message::Run("model", model)).context(TERMINAL_ERROR)?;
    if let Some(model) = missing {
        runtime.dispatch(Message::ModelMissing(model)).context(TERMINAL_ERROR)?;
    }
    let ended_by = runtime.run_until_quit(&signals);
    let Runtime { state, service, writer, terminal, .. } = runtime;
    drop((service, terminal));
    let saved = history::end(state, writer, &flags);
    // Re-raise the signal so that the parent sees it, unless there is an error to report.
    if let Some(signal) = saved.and(ended_by.context(TERMINAL_ERROR))? {
        signal_hook::low_level::emulate_default_handler(signal).context(TERMINAL_ERROR)?;
    }
    Ok(())
}

struct Runtime {
    state: State,
    settings: Settings,
    hub: Hub,
    tasks: BackgroundTasks,
    service: JobTable,
    writer: StoreWriter,
    terminal: Terminal,
    began_private: bool,
    /// The user's editor has the terminal.
    is_editing: bool,
    has_quit: bool,
}

impl Runtime {
    /// Returns the signal that ended the loop, if one did.
    fn run_until_quit(&mut self, signals: &crossbeam_channel::Receiver<Signal>) -> io::Result<Option<i32>> {
        self.apply_appearance()?;
        let inputs = reader::spawn()?;
        let reports = self.service.reports().clone();
        let muted = never();
        let answers = self.writer.answers().clone();
        let mut gather_until = None;
        while !self.has_quit {
            let theme = self.state.theme();
            // While the external editor has the terminal, events are still handled but nothing is drawn.
            let (inputs, signals) = if self.is_editing {
                (&never(), &never())
            } else {
                self.terminal.set_mouse(!self.state.mouse.is_off);
                self.terminal.set_title(view::window_title(&self.state));
                self.terminal.draw(|frame| view::draw(frame, &mut self.state, &theme))?;
                (&inputs, signals)
            };
            let wait = self.state.deadline().map(|when| when.duration_since(Timestamp::now()).try_into());
            let tick = wait.map_or_else(never, |wait| after(wait.unwrap_or_default()));
            let mut first_report = None;
            select! {
                recv(inputs) -> batch => match batch {
                    Ok(batch) => batch.into_iter().try_for_each(|input| self.dispatch(Message::Input(input)))?,
                    Err(_) => return Err(io::Error::other("the terminal can no longer be read")),
                },
                recv(signals) -> signal => match signal {
                    Ok(Signal::Resumed) => self.terminal.lend(|| {})?,
                    Ok(Signal::End(number)) => return Ok(Some(number)),
                    Err(_) => return Ok(None),
                },
                recv(if gather_until.is_some() { &muted } else { &reports }) -> report => first_report = report.ok(),
                recv(gather_until.map_or_else(never, at)) -> _ => gather_until = None,
                recv(self.tasks.finished) -> finished => self.on_task_result(finished.map_err(io::Error::other)?)?,
                recv(markdown::colors_ready()) -> _ => {}
                recv(answers) -> answer => self.dispatch(Message::Store(answer.map_err(io::Error::other)?))?,
                recv(tick) -> _ => self.dispatch(Message::Tick)?,
            }
            // Take only the reports that are already queued, or a fast model would starve keyboard input.
            for report in first_report.into_iter().chain(reports.try_iter().take(reports.len())) {
                if is_streamed(&report.event) {
                    gather_until.get_or_insert_with(|| Instant::now() + FRAME);
                }
                self.dispatch(Message::Service(report))?;
            }
        }
        Ok(None)
    }

    fn on_task_result(&mut self, (done, settings): Finished) -> io::Result<()> {
        if let Some(settings) = settings {
            self.settings = settings;
        }
        let mut taken_back = Ok(());
        if matches!(done, TaskResult::Edited(_) | TaskResult::NotEdited { .. }) {
            self.is_editing = false;
            taken_back = self.terminal.lend(|| {});
        }
        // The terminal may have closed under the editor, and what that saved must still be kept.
        self.dispatch(Message::BackgroundTask(done)).and(taken_back)
    }

    fn dispatch(&mut self, message: Message) -> io::Result<()> {
        for effect in self.state.update(message, Timestamp::now()) {
            if let Some(answer) = self.perform(effect)? {
                self.dispatch(answer)?;
            }
        }
        Ok(())
    }

    fn perform(&mut self, effect: Effect) -> io::Result<Option<Message>> {
        match effect {
            Effect::Work(job, work) => self.service.send(job, work),
            Effect::Load(job, model) => self.service.send(job, Job::Load(self.settings.load_request(&model))),
            Effect::Stop(job) => self.service.stop(job),
            Effect::SetSampling(job, sampling) => self.service.set_sampling(job, sampling),
            Effect::Expect(hint) => self.service.expect(hint),
            Effect::BackgroundTask(task) => self.tasks.send(task, &self.settings, self.state.model.as_ref())?,
            Effect::Adopt(model) => {
                if !self.began_private && self.state.history.mode != HistoryMode::Private {
                    self.settings.remember_chat_model(&model.id);
                    self.settings.remember_tokenizer(&self.settings.load_request(&model.id));
                }
                let settings = self.settings.for_model(&model.id, &model.recommended);
                return Ok(Some(Message::Adopted(model, settings)));
            }
            Effect::Save { path, replace } => {
                let conversation = Box::new(self.state.conversation.clone());
                return self.perform(Effect::BackgroundTask(BackgroundTask::Save { conversation, path, replace }));
            }
            Effect::Edit(_) if self.is_editing => {}
            Effect::Edit(text) => {
                self.is_editing = true;
                terminal::give_back();
                self.tasks.edit(text)?;
            }
            Effect::Redraw => self.terminal.invalidate().and_then(|()| self.ask_for_background())?,
            Effect::Store(request) => self.writer.send(request),
            Effect::Reopen(model) if RemoteId::parse(&model).is_none() && self.hub.holds(&model) => {
                return Ok(Some(Message::Run("model", Some(model))));
            }
            Effect::Reopen(model) => return Ok(Some(Message::ModelMissing(model))),
            Effect::Copy { text, what } => {
                self.terminal.offer_copy(&text);
                self.tasks.clipboard.copy(text, what);
            }
            Effect::Suspend => self.terminal.lend(signals::suspend)?,
            Effect::Quit => self.has_quit = true,
        }
        Ok(None)
    }
}

/// Whether an event comes often enough to batch. Prefill progress does not: it comes once per batch of tokens, and
/// batching it would delay the first token.
fn is_streamed(event: &Event) -> bool {
    match event {
        Event::Token { .. } | Event::Pass(_) => true,
        Event::Progress(progress) => progress.stage != Stage::Prefill,
        _ => false,
    }
}
