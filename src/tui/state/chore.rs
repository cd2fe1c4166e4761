//! Work that waits for the disk or for another program, and so is done away from the screen.

use std::path::PathBuf;

use super::{Configured, Copied, Effect, Message, Plan, State, Themes};
use crate::chat::Conversation;
use crate::chat::attachment::Attachment;
use crate::chat::transcript::SaveError;
use crate::config::Change;
use crate::config::prompts::Prompt;
use crate::hub::{Listed, Machine};
use crate::tui::action::{Choice, Handled};
use crate::tui::dialog::Confirm;
use crate::worker::JobId;

#[derive(Debug, Clone, PartialEq)]
pub enum Chore {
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

/// Completions that are not in the state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listing {
    /// As typed: empty, or ending in a separator.
    Folder(String),
    Models,
    Prompts,
    Themes,
}

/// How a chore went, or a copy, or a visit to the user's editor.
#[derive(Debug)]
pub enum Done {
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
    /// The chore would replace a file, and waits for the answer to this question.
    Unconfirmed(String, Chore),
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
    pub(super) fn begin_chore(&mut self, chore: Chore) {
        self.effects.push(Effect::Chore(chore));
    }

    /// Begins a chore that would replace something, once the user has said yes.
    pub(super) fn ask_before(&mut self, question: String, chore: Chore) {
        self.dialogs.push(Box::new(Confirm::new(question, "replace", Message::Agreed(chore))));
    }

    pub(super) fn hear_chore(&mut self, done: Done) -> Handled {
        match done {
            Done::Offered(listing, choices) => self.offered(listing, choices),
            Done::Read(job, files) => return self.files_read(job, files),
            Done::Prompts(name, prompts) => return self.prompts_fetched(name, prompts),
            Done::Listed(models) => self.models_listed(models),
            Done::Measured(machine) => machine.mark_best(self.models.as_deref_mut().unwrap_or_default()),
            Done::Planned(plan) => return self.review_removal(plan),
            Done::Removed { model, bytes } => self.removed(&model, bytes),
            Done::Configured(configured) => return self.configured(*configured),
            Done::Saved(result) => return self.saved(result),
            Done::Unconfirmed(question, chore) => self.ask_before(question, chore),
            Done::Themes(themes) => return self.hear_themes(themes),
            Done::Copied(what, how) => self.copied(&what, how),
            Done::Edited(text) => self.text_in_hand().set_text(&text),
            Done::NotEdited { problem, saved } => return self.not_edited(problem, saved),
            Done::Failed(problem) => return Err(problem),
        }
        Ok(())
    }
}
