//! A question before something that cannot be undone.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Text};

use super::{Dialog, Response};
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::{parts, wrap};

pub struct Confirm {
    question: String,
    verb: &'static str,
    if_yes: Option<Message>,
}

impl Confirm {
    pub fn new(question: String, verb: &'static str, if_yes: Message) -> Self {
        Self { question, verb, if_yes: Some(if_yes) }
    }
}

impl Dialog for Confirm {
    /// Enter does not confirm, because the Enter that opened the dialog may have been pressed twice.
    fn input(&mut self, input: &Input) -> Response {
        match input {
            Input::Text(text) if ["y", "yes"].contains(&&*text.to_lowercase()) => Response::Close(self.if_yes.take()),
            Input::Text(text) if ["n", "no"].contains(&&*text.to_lowercase()) => Response::Close(None),
            _ => Response::Pass,
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 56);
        let mut lines = wrap::lines(&self.question, width.into(), Style::new());
        lines.extend([Line::default(), parts::hints(self.hints(), width.into(), theme)]);
        let inside = super::open(frame, area, "Are you sure?", (width, lines.len()), theme);
        frame.render_widget(Text::from(lines), inside);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("y", self.verb), ("n", "cancel")]
    }
}
