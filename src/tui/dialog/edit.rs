//! The editor of an earlier message. It is a box of its own, so the draft stays as it is.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::{Dialog, Response};
use crate::chat::{Id, Node};
use crate::text::Role;
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::Editor;
use crate::tui::widget::regions::Regions;

const MIN_ROWS: usize = 3;

pub struct MessageEditor {
    message: Id,
    is_users: bool,
    editor: Editor,
    original: String,
}

impl MessageEditor {
    pub fn new(node: &Node) -> Self {
        let (editor, original) = (Editor::with_text(&node.content), node.content.clone());
        Self { message: node.id, is_users: node.role == Role::User, editor, original }
    }
}

impl Dialog for MessageEditor {
    fn input(&mut self, input: &Input) -> Response {
        match input.key() {
            "Enter" => Response::Close(self.unsaved_text().map(|text| Message::Edited(self.message, text))),
            _ => self.editor.handle(input).map_or(Response::Pass, |_| Response::Taken),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let title = if self.is_users { "Edit your message" } else { "Edit the reply" };
        let width = super::inner_width(area, 76);
        let inside = super::open(frame, area, title, (width, self.editor.height(width).max(MIN_ROWS)), theme);
        self.editor.draw(frame, inside, "An empty message changes nothing", true, theme);
        self.editor.draw_scrollbar(frame, super::right_border(inside), theme);
    }

    fn regions(&self) -> Regions {
        self.editor.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let apply = if self.is_users { "send as a new branch" } else { "keep as a new branch" };
        let keys = [("Enter", apply), ("Esc", "cancel"), ("Alt+Enter", "new line")];
        keys.into_iter().chain(super::editor_hint()).collect()
    }

    fn editor(&mut self) -> Option<&mut Editor> {
        Some(&mut self.editor)
    }

    fn question(&self) -> Option<(Id, &str)> {
        (self.is_users && self.editor.text() != self.original).then(|| (self.message, self.editor.text()))
    }

    fn unsaved_text(&self) -> Option<String> {
        self.editor.changed_from(&self.original)
    }
}
