//! Which part of the screen the arrow keys belong to.

use super::State;
use crate::chat::Node;
use crate::text::Role;
use crate::tui::action::Handled;
use crate::tui::keys::Input;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    Draft,
    Panel,
    Conversation,
}

impl State {
    pub fn move_focus(&mut self, to: Option<&str>) -> Handled {
        let parts = [Focus::Draft, Focus::Panel, Focus::Conversation];
        let count = if self.conversation.last().is_some() { 3 } else { 2 };
        self.set_focus(match to {
            None | Some("+") => parts[(self.focus as usize + 1) % count],
            Some("-") => parts[(self.focus as usize + count - 1) % count],
            Some("draft") => Focus::Draft,
            Some("panel") => Focus::Panel,
            Some("conversation") if count == 2 => return Err("There is no message to select yet.".into()),
            Some("conversation") => Focus::Conversation,
            Some(other) => return Err(format!("/focus {other}: expected draft, panel, conversation, - or +")),
        });
        Ok(())
    }

    pub(super) fn set_focus(&mut self, focus: Focus) {
        self.focus = focus;
    }

    /// The message that a command is about: the selected one, else the last reply.
    pub fn chosen(&self) -> Option<&Node> {
        self.conversation.path().rfind(|node| node.role == Role::Assistant)
    }

    /// Offers input to the part that has the focus. `None` leaves it to the actions and the draft.
    pub(super) fn focused_input(&mut self, input: &Input) -> Option<Handled> {
        match self.focus {
            _ if !self.dialogs.is_empty() => None,
            Focus::Draft | Focus::Conversation => None,
            Focus::Panel => self.panel_input(input),
        }
    }
}
