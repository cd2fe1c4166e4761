//! The theme picker. The whole screen previews the selected theme.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{self, List, Row};
use super::{Dialog, Response};
use crate::text::{self, Role};
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::{Scheme, Theme};
use crate::tui::widget::fuzzy::highlight;
use crate::tui::widget::markdown::{Body, RenderOptions};
use crate::tui::widget::regions::Regions;
use crate::tui::widget::wrap;

const ROWS: usize = 7;
const NAMES: usize = 12;
const SAMPLE: &str = "```rust\nfn greet(who: Llama) { say(\"Hello\", 2) } // twice\n```";
const SAMPLE_ROWS: u16 = 3;

type Entry = (String, Result<Scheme, String>);

pub struct ThemePicker {
    list: List<Entry>,
    sample: Body,
}

impl ThemePicker {
    pub fn new(mut themes: Vec<Entry>, current: &str) -> Self {
        // The selection starts at the top, and opening the picker should change nothing.
        themes.sort_by_key(|(name, _)| name != current);
        Self { list: List::new(themes, Some(|(name, _)| name.clone())), sample: Body::default() }
    }
}

impl Dialog for ThemePicker {
    fn input(&mut self, input: &Input) -> Response {
        match (input.key(), self.list.selected().map(|(name, _)| name.clone())) {
            ("Enter", Some(name)) => Response::Close(Some(Message::Run("theme", Some(name)))),
            _ if self.list.input(input) => Response::Taken,
            _ => Response::Pass,
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let size = (super::inner_width(area, 56), list::HEAD_ROWS + ROWS + 1 + usize::from(SAMPLE_ROWS));
        let inside = super::open(frame, area, "Theme", size, theme);
        let [list, sample] = inside.layout(&Layout::vertical([Fill(1), Length(SAMPLE_ROWS)]).spacing(1));
        self.list.draw(frame, list, "Type to filter", theme, |row| [line(&row, theme)]);

        let width = sample.width.into();
        let options = RenderOptions { width, theme, is_markdown: true, is_streaming: false, thinking_open: false };
        self.sample.update(&text::Message::parse(Role::Assistant, SAMPLE), &options);
        for (line, row) in self.sample.rows().iter().zip(sample.rows()) {
            frame.render_widget(line, row);
        }
    }

    fn regions(&self) -> Regions {
        self.list.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("↑↓", "try on"), ("Enter", "keep"), ("Esc", "close")]
    }

    fn scheme(&self) -> Option<&Scheme> {
        self.list.selected()?.1.as_ref().ok()
    }
}

fn line(&Row { item: (name, scheme), is_selected, width, matched }: &Row<Entry>, theme: &Theme) -> Line<'static> {
    let style = if is_selected { theme.accent.bold() } else { Style::new() };
    let mut line = Line::from_iter(highlight(&format!("{name:NAMES$} "), 0, matched, width, style));
    let (about, style) = match scheme {
        Ok(scheme) => (&*scheme.about, theme.muted),
        Err(_) => ("Has a mistake; Enter shows it", theme.error),
    };
    line.push_span(Span::styled(wrap::clip(about, width.saturating_sub(line.width())), style));
    line
}
