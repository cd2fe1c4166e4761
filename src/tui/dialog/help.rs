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
use crate::tui::wrap;

const KEYS: usize = 17;
const COMMANDS: usize = 19;
const WIDTH: u16 = 70;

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
        let width = super::inner_width(area, WIDTH);
        let lines = lines(width, theme);
        let inside = super::open(frame, area, "Help", (width, lines.len()), theme);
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

fn lines(width: u16, theme: &Theme) -> Vec<Line<'static>> {
    // Without room for the third column, it goes on rows of its own.
    let entry = |keys: String, usage: String, help: &'static str| {
        let keys = if usage.is_empty() { format!("{keys:0$}", KEYS + COMMANDS) } else { format!("{keys:KEYS$}") };
        let usage = if usage.is_empty() { usage } else { format!("{usage:COMMANDS$}") };
        let ways = Line::from(vec![Span::styled(keys, theme.accent), Span::styled(usage, theme.user)]);
        if width >= WIDTH {
            vec![ways + Span::from(help)]
        } else {
            [vec![ways], wrap::lines(help, width.into(), Style::new())].concat()
        }
    };
    let mut lines = Vec::new();
    for group in GROUPS {
        lines.push(group.title.bold().into());
        lines.extend(group.actions.iter().flat_map(|action| entry(action.key_names(), action.usage(), action.help)));
        lines.push(Line::default());
    }
    lines.push("Editing".bold().into());
    lines.extend(EDITS.iter().flat_map(|edit| entry(edit.keys.join("/"), String::new(), edit.help)));
    lines.push(Line::default());
    lines.extend(wrap::lines("Start a message with // to send a leading slash.", width.into(), theme.muted));
    lines
}
