//! The editor of an earlier message. It is a box of its own, so the draft stays as it is.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Text};

use super::{Dialog, Response};
use crate::chat::{Id, Node};
use crate::text::{self, Attachment, Role};
use crate::tui::action::keymap;
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::Editor;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::wrap;

const MIN_ROWS: usize = 3;

pub struct MessageEditor {
    message: Id,
    is_users: bool,
    /// The user's words, or all of a reply's content, so that its thinking can be edited too.
    editor: Editor,
    original: String,
    /// The files that stay with the message.
    files: Vec<Attachment>,
    has_lost_files: bool,
}

impl MessageEditor {
    pub fn new(Node { id, message, .. }: &Node) -> Self {
        let is_users = message.role == Role::User;
        let original = if is_users { message.text() } else { message.content() }.into_owned();
        let files = message.files().cloned().collect();
        Self { message: *id, is_users, editor: Editor::with_text(&original), original, files, has_lost_files: false }
    }

    /// The new message, if it differs from the old and says anything.
    fn edited(&self) -> Option<text::Message> {
        let words = self.editor.text();
        let message = match self.is_users {
            true => text::Message::from_user(self.files.iter().cloned(), words),
            false => text::Message::parse(Role::Assistant, words),
        };
        let is_changed = words != self.original || self.has_lost_files;
        (is_changed && !(words.trim().is_empty() && self.files.is_empty())).then_some(message)
    }
}

impl Dialog for MessageEditor {
    fn input(&mut self, input: &Input) -> Response {
        match input.key() {
            "Enter" => Response::Close(self.edited().map(|message| Message::Edited(self.message, message))),
            key if keymap::bound_to(key).is_some_and(|(action, _)| action.command == "detach") => {
                self.has_lost_files |= self.files.pop().is_some();
                Response::Taken
            }
            _ => self.editor.handle(input).map_or(Response::Pass, |_| Response::Taken),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let title = if self.is_users { "Edit your message" } else { "Edit the reply" };
        let width = super::inner_width(area, 76);
        let names: Vec<_> = self.files.iter().map(|file| format!("≡ {}", file.name)).collect();
        let mut files = Vec::new();
        if !names.is_empty() {
            files = vec![Line::styled(wrap::clip_start(&names.join("  "), width.into()), theme.user), Line::default()];
        }
        let height = self.editor.height(width).max(MIN_ROWS) + files.len();
        let inside = super::open(frame, area, title, (width, height), theme);
        let [top, inside] = inside.layout(&Layout::vertical([Length(files.len() as u16), Fill(1)]));
        frame.render_widget(Text::from(files), top);
        self.editor.draw(frame, inside, "An empty message changes nothing", true, theme);
        self.editor.draw_scrollbar(frame, super::right_border(inside), theme);
    }

    fn regions(&self) -> Regions {
        self.editor.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let apply = if self.is_users { "send as a new branch" } else { "keep as a new branch" };
        let detach = super::hint_for("detach", "remove a file").filter(|_| !self.files.is_empty());
        let keys = [("Enter", apply), ("Esc", "cancel")].into_iter().chain(detach);
        keys.chain([("Alt+Enter", "new line")]).chain(super::editor_hint()).collect()
    }

    fn editor(&mut self) -> Option<&mut Editor> {
        Some(&mut self.editor)
    }

    fn question(&self) -> Option<(Id, text::Message)> {
        Some((self.message, self.edited().filter(|_| self.is_users)?))
    }

    fn unsaved_text(&self) -> Option<String> {
        self.editor.changed_from(&self.original)
    }
}
