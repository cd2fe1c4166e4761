//! Background tasks: work that waits for the disk or another program, and so runs off the UI thread.

use std::path::PathBuf;

use super::{Configured, Copied, Effect, Message, Plan, State, Themes};
use crate::chat::Conversation;
use crate::chat::transcript::SaveError;
use crate::config::Change;
use crate::config::prompts::Prompt;
use crate::hub::{Listed, Machine};
use crate::service::JobId;
use crate::text::Attachment;
use crate::tui::action::{Choice, Handled};
use crate::tui::dialog::Confirm;

#[derive(Debug, Clone, PartialEq)]
pub enum BackgroundTask {
    Offer(Listing),
    /// Read the files that these words name.
    Read(JobId, String),
    /// Read the files that this paste names, if it is nothing but the paths of files.
    ReadDrop(JobId, String),
    /// Fetch the presets, in order to apply the one of this name, or else to choose one.
    Prompts(Option<String>),
    ListModels,
    /// Find the best model for the machine, which keeps its cores busy for a moment.
    MeasureMachine,
    PlanRemoval(String),
    /// Deletes nothing that the plan does not name.
    Remove(Plan),
    Configure(Change),
    Save {
        conversation: Box<Conversation>,
        path: PathBuf,
        replace: bool,
    },
    SavePrompt {
        name: String,
        text: String,
        replace: bool,
    },
    /// Choose the theme of this name, or list them all.
    Theme(Option<String>),
}

/// Completion choices that must be read from disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listing {
    /// A folder's path as typed. It is empty or ends in a separator.
    Folder(String),
    Models,
    Prompts,
    Themes,
}

/// The result of a background task, a copy to the clipboard, or a run of the external editor.
#[derive(Debug)]
pub enum TaskResult {
    Offered(Listing, Vec<Choice>),
    Read(JobId, Result<Vec<Attachment>, String>),
    Prompts(Option<String>, Vec<Prompt>),
    Listed(Vec<Listed>),
    Measured(Machine),
    Planned(Plan),
    Removed {
        model: String,
        bytes: u64,
    },
    Configured(Box<Configured>),
    Saved(Result<PathBuf, SaveError>),
    /// The background task would replace a file, and waits for the answer to this question.
    Unconfirmed(String, BackgroundTask),
    Themes(Themes),
    /// What was copied, and how.
    Copied(String, Copied),
    Edited(String),
    /// The editor failed, after saving `saved` if anything.
    NotEdited {
        problem: String,
        saved: Option<String>,
    },
    Failed(String),
}

impl State {
    pub(super) fn start_task(&mut self, task: BackgroundTask) {
        self.effects.push(Effect::BackgroundTask(task));
    }

    /// Asks for confirmation before starting a background task that would replace something.
    pub(super) fn ask_before(&mut self, question: String, task: BackgroundTask) {
        self.dialogs.push(Box::new(Confirm::new(question, "replace", Message::Agreed(task))));
    }

    pub(super) fn on_task_result(&mut self, done: TaskResult) -> Handled {
        match done {
            TaskResult::Offered(listing, choices) => self.offered(listing, choices),
            TaskResult::Read(job, files) => return self.files_read(job, files),
            TaskResult::Prompts(name, prompts) => return self.prompts_fetched(name, prompts),
            TaskResult::Listed(models) => self.models_listed(models),
            TaskResult::Measured(machine) => machine.mark_best(self.models.as_deref_mut().unwrap_or_default()),
            TaskResult::Planned(plan) => return self.review_removal(plan),
            TaskResult::Removed { model, bytes } => self.removed(&model, bytes),
            TaskResult::Configured(configured) => return self.configured(*configured),
            TaskResult::Saved(result) => return self.saved(result),
            TaskResult::Unconfirmed(question, task) => self.ask_before(question, task),
            TaskResult::Themes(themes) => return self.on_themes(themes),
            TaskResult::Copied(what, how) => self.copied(&what, how),
            TaskResult::Edited(text) => self.active_editor().set_text(&text),
            TaskResult::NotEdited { problem, saved } => return self.not_edited(problem, saved),
            TaskResult::Failed(problem) => return Err(problem),
        }
        Ok(())
    }
}
