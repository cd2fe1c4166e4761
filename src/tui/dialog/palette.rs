//! The command palette: every action, found by a few letters of its name or its help.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{self, List, Row};
use super::{Dialog, Response};
use crate::tui::action::{self, Action};
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::fuzzy::highlight;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{parts, wrap};

const ROWS: usize = 14;
const COMMANDS: usize = 19;

pub struct Palette(List<&'static Action>);

impl Default for Palette {
    fn default() -> Self {
        let actions = action::all().filter(|action| action.command != "palette").collect();
        Self(List::new(actions, Some(|action| format!("{} {} {}", action.command, action.help, action.key_names()))))
    }
}

impl Dialog for Palette {
    fn input(&mut self, input: &Input) -> Response {
        match (input.key(), self.0.selected().copied()) {
            ("Enter", Some(action)) if action.needs_argument() => Response::Close(Some(Message::Begin(action.command))),
            ("Enter", Some(action)) => Response::Close(Some(Message::Run(action.command, None))),
            _ => self.0.respond(input),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let size = (super::inner_width(area, 72), list::HEAD_ROWS + ROWS);
        let inside = super::open(frame, area, "Commands", size, theme);
        self.0.draw(frame, inside, "What would you like to do?", theme, |row| [line(&row, theme)]);
    }

    fn regions(&self) -> Regions {
        self.0.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("Enter", "run"), ("↑↓", "choose"), ("Esc", "close")]
    }
}

fn line(&Row { item: action, is_selected, width, matched }: &Row<&Action>, theme: &Theme) -> Line<'static> {
    let (name, help) =
        if is_selected { (theme.accent.bold(), Style::new().bold()) } else { (theme.user, Style::new()) };
    let keys = action.key_names();
    let mut line = Line::from(Span::styled("/", name));
    line.extend(highlight(action.command, 0, matched, width, name));
    line.push_span(" ".repeat(COMMANDS.saturating_sub(action.command.len())));
    let room = width.saturating_sub(line.width() + wrap::width(&keys) + 1);
    line.extend(highlight(action.help, action.command.len() + 1, matched, room, help));
    parts::spread(line, Span::styled(keys, theme.muted), width)
}
