//! Editing an earlier message. The new words become a branch beside the old.

use super::{State, Tone};
use crate::chat::Id;
use crate::text::{Message, Role};
use crate::tui::action::Handled;
use crate::tui::dialog::MessageEditor;

impl State {
    pub fn edit(&mut self, which: Option<&str>) -> Handled {
        let last = |role| self.conversation.path().take(self.depth_in_reach()).rfind(|node| node.role == role);
        let node = match which {
            None => self.selected().or_else(|| last(Role::User)).ok_or("There is no message to edit yet.")?,
            Some("reply") => last(Role::Assistant).ok_or("There is no reply to edit yet.")?,
            Some(other) => return Err(format!("/edit {other}: expected reply, or nothing")),
        };
        self.dialogs.push(Box::new(MessageEditor::new(node)));
        Ok(())
    }

    pub(super) fn edited(&mut self, id: Id, text: String) -> Handled {
        let found = self.conversation.path().enumerate().find(|(_, node)| node.id == id);
        let Some((depth, role)) = found.map(|(depth, node)| (depth, node.role)) else {
            // The model refused the message while it was being edited.
            self.keep_abandoned(text);
            return Ok(());
        };
        if role == Role::User
            && let Err(problem) = self.ready_model()
        {
            self.keep_abandoned(text);
            return Err(format!("{problem} Up recalls what you had written."));
        }
        self.interrupt();
        if role == Role::User {
            self.ask(depth, text);
        } else {
            let id = self.next_id();
            self.conversation.add(depth, id, self.now, Message::new(role, text), None);
            self.measure();
            self.notify(Tone::Success, "The edit is a new branch. /continue lets the model go on from it.");
        }
        self.return_to_end()
    }
}
