//! Removing a model's files, after showing which.

use std::path::PathBuf;

use super::{Chore, State, Tone};
use crate::files::si;
use crate::tui::action::Handled;
use crate::tui::dialog::RemovalReview;

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// The model's id.
    pub model: String,
    /// Each with its size.
    pub files: Vec<(PathBuf, u64)>,
}

impl State {
    pub fn remove_model(&mut self, name: Option<&str>) -> Handled {
        let model = name.ok_or("Add the name of the model to remove, or press Delete on it in /model.")?;
        if let Some(loading) = &self.loading {
            return Err(format!("Wait until {} has loaded, or stop it.", loading.model));
        }
        self.begin_chore(Chore::PlanRemoval(model.into()));
        Ok(())
    }

    pub(super) fn review_removal(&mut self, plan: Plan) -> Handled {
        let id = &plan.model;
        if self.model.as_ref().is_some_and(|model| model.id == *id) {
            return Err(format!("{id} is in use. Open another model first, or quit and run `llamatty models remove`."));
        }
        if plan.files.is_empty() {
            return Err(format!("llamatty has downloaded or packed no file of {id}, and deletes no others."));
        }
        self.dialogs.push(Box::new(RemovalReview::new(plan)));
        Ok(())
    }

    pub(super) fn removed(&mut self, model: &str, bytes: u64) {
        self.notify(Tone::Success, format!("Removed {model}, which freed {}.", si(bytes)));
    }
}
