//! Every key and command, straight from the tables that define them.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{Dialog, Response};
use crate::tui::action::GROUPS;
use crate::tui::editor::EDITS;
use crate::tui::keys::Input;
use crate::tui::theme::Theme;
use crate::tui::view::parts;

const KEYS: usize = 17;
const COMMANDS: usize = 19;
const WIDTH: u16 = 72;

#[derive(Default)]
pub struct Help {
    first_row: usize,
    page: usize,
}

impl Dialog for Help {
    fn input(&mut self, input: &Input) -> Response {
        self.first_row = match input.key() {
            "Up" => self.first_row.saturating_sub(1),
            "Down" => self.first_row + 1,
            "PageUp" => self.first_row.saturating_sub(self.page),
            "PageDown" => self.first_row + self.page,
            "Home" => 0,
            "End" => u16::MAX.into(),
            "Enter" | "F1" => return Response::Close(None),
            _ if *input == Input::Text("q".into()) => return Response::Close(None),
            _ => return Response::Pass,
        };
        Response::Taken
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let lines = lines(theme);
        let inside = super::open(frame, area, "Help", (WIDTH, lines.len()), theme);
        self.page = inside.height.into();
        self.first_row = self.first_row.min(lines.len().saturating_sub(self.page));
        let border = Rect { x: inside.right() + super::PADDING.right, width: 1, ..inside };
        parts::scrollbar(frame, border, self.first_row, lines.len(), theme);
        frame.render_widget(Paragraph::new(lines).scroll((self.first_row as u16, 0)), inside);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("↑↓", "scroll"), ("PageDown", "more"), ("Esc", "close")]
    }
}

fn lines(theme: &Theme) -> Vec<Line<'static>> {
    let column = |text: String, width: usize, style: Style| Span::styled(format!("{text:width$}"), style);
    let mut lines = Vec::new();
    for group in GROUPS {
        lines.push(group.title.bold().into());
        lines.extend(group.actions.iter().map(|action| {
            let (keys, usage) = (action.key_names(), action.usage());
            Line::from(vec![column(keys, KEYS, theme.accent), column(usage, COMMANDS, theme.user), action.help.into()])
        }));
        lines.push(Line::default());
    }
    lines.push("Editing".bold().into());
    let keys = |names: &[&str]| column(names.join("/"), KEYS + COMMANDS, theme.accent);
    lines.extend(EDITS.iter().map(|edit| Line::from(vec![keys(edit.keys), edit.help.into()])));
    lines.extend([Line::default(), Line::styled("Start a message with // to send a leading slash.", theme.muted)]);
    lines
}
