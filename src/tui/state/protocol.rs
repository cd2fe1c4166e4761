//! The messages that go into the state machine, and the effects that come out.

use std::path::PathBuf;

use super::{BackgroundTask, Departure, Pick, TaskResult};
use crate::chat::Id;
use crate::chat::store::{Answer, Request};
use crate::config::ReplySettings;
use crate::generate::Sampling;
use crate::service::{Job, JobId, ModelInfo, PrefillHint, Report};
use crate::tui::input::Input;

/// What happened.
#[derive(Debug)]
pub enum Message {
    Input(Input),
    Service(Report),
    /// The time that [`State::deadline`](super::State::deadline) named has come.
    Tick,
    /// A command by name, as if typed.
    Run(&'static str, Option<String>),
    /// A command that the user is to finish in the draft.
    Begin(&'static str),
    /// The text of a preset that was picked for the system prompt.
    PromptChosen(String),
    /// The user agreed to replace this file with the transcript.
    Replace(PathBuf),
    /// The user agreed to this background task.
    Agreed(BackgroundTask),
    /// The user agreed that this reply may take the conversation to the endpoint.
    Consented(JobId),
    /// The user agreed to leave a conversation that is not saved.
    Depart(Departure),
    BackgroundTask(TaskResult),
    Picked(Pick),
    /// A new version of this message.
    Edited(Id, crate::text::Message),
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
    /// What the service may prefill while it is idle.
    Expect(Option<PrefillHint>),
    /// Answered by [`Message::BackgroundTask`].
    BackgroundTask(BackgroundTask),
    /// Remember this model for the next start, and look up its settings. Answered by [`Message::Adopted`].
    Adopt(ModelInfo),
    /// Write the conversation as it is now. Answered by [`TaskResult::Saved`].
    Save {
        path: PathBuf,
        replace: bool,
    },
    Store(Request),
    /// Load the model of a reopened conversation, or answer [`Message::ModelMissing`].
    Reopen(String),
    /// Let the user change this text in their own editor. Answered by [`TaskResult::Edited`] or [`TaskResult::NotEdited`].
    Edit(String),
    /// `what` names it for the user. Answered by [`TaskResult::Copied`].
    Copy {
        text: String,
        what: String,
    },
    Redraw,
    Suspend,
    Quit,
}
