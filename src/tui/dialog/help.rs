//! Every key and command, straight from the tables that define them.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{Dialog, Response};
use crate::tui::action::keymap::{self, Rebinding};
use crate::tui::action::{GROUPS, shortcut};
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::EDITS;
use crate::tui::widget::{parts, wrap};

const KEYS: usize = 15;
const COMMANDS: usize = 20;
/// The least width at which the descriptions get a column of their own.
const NARROWEST_HELP: usize = 24;
const WIDTH: u16 = 82;

#[derive(Default)]
pub struct Help {
    first_row: usize,
    page: usize,
}

impl Dialog for Help {
    fn input(&mut self, input: &Input) -> Response {
        let name = if let Input::Text(text) = input { text } else { input.key() };
        self.first_row = match name {
            "Up" | "k" => self.first_row.saturating_sub(1),
            "Down" | "j" => self.first_row + 1,
            "PageUp" => self.first_row.saturating_sub(self.page),
            "PageDown" | " " => self.first_row + self.page,
            "Home" => 0,
            "End" => u16::MAX.into(),
            "/" => return Response::Close(Some(Message::Run("palette", None))),
            "Enter" | "q" => return Response::Close(None),
            key if key == shortcut("help") => return Response::Close(None),
            _ => return Response::Pass,
        };
        Response::Taken
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, WIDTH);
        let lines = lines(width.into(), theme);
        let inside = super::open(frame, area, "Help", (width, lines.len()), theme);
        self.page = inside.height.into();
        self.first_row = self.first_row.min(lines.len().saturating_sub(self.page));
        parts::scrollbar(frame, super::right_border(inside), self.first_row, lines.len(), theme);
        frame.render_widget(Paragraph::new(lines).scroll((self.first_row as u16, 0)), inside);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("↑↓", "scroll"), ("PageDown", "more"), ("/", "search"), ("Esc", "close")]
    }
}

fn lines(width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let entry = |keys: &str, usage: &str, help: &str| entry(keys, usage, help, width, theme);
    let own = |Rebinding { key, command }: &Rebinding| {
        let (action, argument) = (*command)?;
        Some(entry(key, &format!("/{}", action.command), argument.unwrap_or(action.help)))
    };
    let mut sections = vec![("Your keys", keymap::own().iter().filter_map(own).flatten().collect::<Vec<_>>())];
    sections.extend(GROUPS.iter().map(|group| {
        (group.title, group.actions.iter().flat_map(|a| entry(&a.key_names(), &a.usage(), a.help)).collect())
    }));
    let edits = EDITS.iter().flat_map(|edit| {
        let keys: Vec<_> = edit.keys.iter().copied().filter(|key| !keymap::is_rebound(key)).collect();
        if keys.is_empty() { Vec::new() } else { entry(&keys.join("/"), "", edit.help) }
    });
    sections.push(("Editing", edits.collect()));

    let mut lines = Vec::new();
    for (title, entries) in sections.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        lines.extend([title.bold().into()].into_iter().chain(entries).chain([Line::default()]));
    }
    lines.extend(wrap::lines("Start a message with // to send a leading slash.", width, theme.muted));
    lines
}

/// The help wraps in its own column. It goes below the keys where they are too long, or the screen too narrow.
fn entry(keys: &str, usage: &str, help: &str, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let keys = Span::styled(format!("{keys:0$} ", KEYS - 1), theme.accent);
    let mut ways = Line::from(vec![keys, Span::styled(usage.to_owned(), theme.user)]);
    let indent = if width >= KEYS + COMMANDS + NARROWEST_HELP { KEYS + COMMANDS } else { 2 };
    let mut help = wrap::lines(help, width.saturating_sub(indent), Style::new()).into_iter();
    if let Some(gap @ 1..) = indent.checked_sub(ways.width()) {
        ways.push_span(" ".repeat(gap));
        ways.extend(help.next().into_iter().flatten());
    }
    let indented = |line: Line<'static>| Line::from_iter([Span::raw(" ".repeat(indent))].into_iter().chain(line));
    [ways].into_iter().chain(help.map(indented)).collect()
}
