//! The question before leaving a conversation that could not be stored.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Text};

use super::{Dialog, Response};
use crate::tui::input::Input;
use crate::tui::state::{Departure, Message};
use crate::tui::theme::Theme;
use crate::tui::widget::{parts, wrap};

pub struct UnsavedWarning {
    cause: String,
    departure: Departure,
    /// A transcript holds messages, and not the draft.
    has_messages: bool,
}

impl UnsavedWarning {
    pub fn new(cause: String, departure: Departure, has_messages: bool) -> Self {
        Self { cause, departure, has_messages }
    }
}

impl Dialog for UnsavedWarning {
    /// The keys that quit do not confirm, because they may have been pressed twice.
    fn input(&mut self, input: &Input) -> Response {
        match input {
            Input::Text(text) => match &*text.to_lowercase() {
                "s" if self.has_messages => Response::Close(Some(Message::Begin("save"))),
                "y" | "yes" => Response::Close(Some(Message::Depart(self.departure.clone()))),
                "n" | "no" => Response::Close(None),
                _ => Response::Taken,
            },
            _ if input.key() == "Ctrl+D" => Response::Taken,
            _ => Response::Pass,
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 66);
        let (what, offer) = match self.has_messages {
            true => ("This conversation", " You can save a transcript elsewhere first, such as on another disk."),
            false => ("What you have written", ""),
        };
        let words = format!("{what} is not in the history, and would be lost.{offer}");
        let mut lines = wrap::lines(&words, width.into(), Style::new());
        lines.push(Line::default());
        lines.extend(wrap::lines(&self.cause, width.into(), theme.warning));
        lines.extend([Line::default(), parts::hints(self.hints(), width.into(), theme)]);
        let inside = super::open(frame, area, "Not saved", (width, lines.len()), theme);
        frame.render_widget(Text::from(lines), inside);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let save = self.has_messages.then_some(("s", "save a transcript"));
        let leave = if self.departure == Departure::Quit { "quit anyway" } else { "leave anyway" };
        save.into_iter().chain([("y", leave), ("n", "stay")]).collect()
    }
}
