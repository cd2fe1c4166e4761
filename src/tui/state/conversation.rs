//! The conversation as a whole: saving its transcript, and starting over.

use std::path::PathBuf;

use super::{Effect, Message, State, Tone};
use crate::chat::Conversation;
use crate::chat::transcript::SaveError;
use crate::files::typed_path;
use crate::tui::action::Handled;
use crate::tui::dialog::Confirm;
use crate::tui::widget::transcript::Transcript;

const SAVING: &str = "Saving…";

/// The conversation as it was when the latest export began, and when one last succeeded.
#[derive(Default)]
pub struct Export {
    begun: Option<Conversation>,
    pub written: Option<Conversation>,
}

impl State {
    pub(super) fn start_over(&mut self) {
        self.interrupt();
        self.return_queue_to_draft(None);
        self.recall.cleared.clear();
        // The history file's path is announced only in the first conversation.
        self.history.new_file = None;
        self.leave_conversation();
        self.conversation = Conversation::new(self.next_id(), self.now, self.conversation.system.clone());
        self.transcript = Transcript::default();
        self.gauges.fit = Default::default();
        self.measure();
    }

    pub fn save(&mut self, path: Option<&str>) -> Handled {
        if self.conversation.last().is_none() {
            return Err("There is nothing to save yet.".into());
        }
        self.write_transcript(typed_path(path.unwrap_or_default()), false);
        Ok(())
    }

    /// Writes in the background, because highlighting a long HTML transcript can take a second.
    pub(super) fn write_transcript(&mut self, path: PathBuf, replace: bool) {
        self.notify(Tone::Plain, SAVING);
        self.export.begun = Some(self.conversation.clone());
        self.effects.push(Effect::Save { path, replace });
    }

    pub(super) fn saved(&mut self, result: Result<PathBuf, SaveError>) -> Handled {
        self.notice.take_if(|notice| notice.text == SAVING);
        let begun = self.export.begun.take();
        match result {
            Ok(path) => {
                self.export.written = begun.or(self.export.written.take());
                self.notify(Tone::Success, format!("Saved {}", path.display()));
            }
            Err(SaveError::Exists(path)) => {
                let question = format!("{} exists already. Replace it?", path.display());
                self.dialogs.push(Box::new(Confirm::new(question, "replace", Message::Replace(path))));
            }
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }
}
