//! The editor of the system prompt.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::{Dialog, Response};
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::Editor;
use crate::tui::widget::regions::Regions;

const MIN_ROWS: usize = 6;

pub struct SystemEditor {
    editor: Editor,
    original: String,
}

impl SystemEditor {
    pub fn new(prompt: &str) -> Self {
        Self { editor: Editor::with_text(prompt), original: prompt.into() }
    }
}

impl Dialog for SystemEditor {
    fn input(&mut self, input: &Input) -> Response {
        match input.key() {
            "Enter" | "Ctrl+S" => Response::Close(Some(Message::Run("system", Some(self.editor.text().into())))),
            "Tab" | "F2" => Response::Send(Message::Run("prompt", None)),
            _ => self.editor.handle(input).map_or(Response::Pass, |_| Response::Taken),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 68);
        let inside = super::open(frame, area, "System prompt", (width, self.editor.height(width).max(MIN_ROWS)), theme);
        self.editor.draw(frame, inside, "Tell the model who it is and how to answer", true, theme);
        self.editor.draw_scrollbar(frame, super::right_border(inside), theme);
    }

    fn regions(&self) -> Regions {
        self.editor.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        [("Enter", "apply"), ("Tab", "presets"), ("Alt+Enter", "new line")]
            .into_iter()
            .chain(super::editor_hint())
            .chain([("Esc", "cancel")])
            .collect()
    }

    fn editor(&mut self) -> Option<&mut Editor> {
        Some(&mut self.editor)
    }

    fn unsaved_text(&self) -> Option<String> {
        self.editor.changed_from(&self.original)
    }
}
