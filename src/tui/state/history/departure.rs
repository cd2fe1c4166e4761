//! Leaving a conversation. If part of it could not be stored, the user is asked first.

use super::HistoryMode;
use crate::chat::store::Stored;
use crate::tui::action::Handled;
use crate::tui::dialog::UnsavedWarning;
use crate::tui::state::{Effect, State};

/// What happens once the conversation has been left.
#[derive(Debug, Clone, PartialEq)]
pub enum Departure {
    Quit,
    NewConversation,
    Open(Box<Stored>),
}

impl State {
    /// Waits for the last save, since only that tells whether anything would be lost.
    pub fn quit(&mut self, _: Option<&str>) -> Handled {
        if self.history.mode == HistoryMode::On {
            self.save_now();
            self.history.quit_after_save = Some(self.history.last_save);
        } else {
            self.ask_or_depart(Departure::Quit);
        }
        Ok(())
    }

    pub fn new_conversation(&mut self, _: Option<&str>) -> Handled {
        self.ask_or_depart(Departure::NewConversation);
        Ok(())
    }

    pub(super) fn ask_or_depart(&mut self, departure: Departure) {
        // While the store is failing, the draft moves to the next conversation, so only quitting loses it.
        let loses_draft = departure == Departure::Quit && !self.stored_draft().is_empty();
        let has_messages = self.conversation.last().is_some();
        let loses_messages = has_messages && !self.is_exported();
        match &self.history.write_error {
            Some(cause) if self.history.has_unsaved_text && (loses_draft || loses_messages) => {
                self.dialogs.push(Box::new(UnsavedWarning::new(format!("{cause}."), departure, has_messages)));
            }
            _ => self.depart(departure),
        }
    }

    pub(in crate::tui::state) fn depart(&mut self, departure: Departure) {
        match departure {
            Departure::Quit => self.effects.push(Effect::Quit),
            Departure::NewConversation => self.start_over(),
            Departure::Open(stored) => {
                let model = stored.model.clone().filter(|id| self.model.as_ref().is_none_or(|model| model.id != *id));
                self.reopen(*stored);
                if let Some(model) = model {
                    self.effects.push(Effect::Reopen(model));
                }
            }
        }
    }

    /// Whether a transcript has been written of the conversation as it is.
    pub fn is_exported(&self) -> bool {
        self.export.written.as_ref() == Some(&self.conversation)
    }
}
