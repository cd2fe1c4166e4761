//! The presets of the system prompt, with the text of the one selected.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};

use super::list::{self, List, Row};
use super::{Dialog, Response};
use crate::config::prompts::Prompt;
use crate::tui::input::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::widget::fuzzy::highlight;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{parts, wrap};

const LIST_ROWS: usize = 9;
const PREVIEW_ROWS: usize = 5;

pub struct PromptPicker(List<Prompt>);

impl PromptPicker {
    pub fn new(prompts: Vec<Prompt>) -> Self {
        Self(List::new(prompts, Some(|prompt| prompt.name.clone())))
    }

    fn preview(&self, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        let unsaved = format!("Ctrl+S saves the present system prompt as “{}”.", self.0.query().trim());
        let (text, style) = match self.0.selected().map(|prompt| &prompt.text) {
            Some(Ok(text)) => (text, Style::new()),
            Some(Err(problem)) => (problem, theme.error),
            None => (&unsaved, theme.muted),
        };
        let mut lines = wrap::lines(&text.chars().take(width * (PREVIEW_ROWS + 1)).collect::<String>(), width, style);
        if lines.len() > PREVIEW_ROWS {
            lines.splice(PREVIEW_ROWS - 1.., [Line::styled("…", theme.muted)]);
        }
        lines.insert(0, Line::styled("─".repeat(width), theme.faint));
        lines
    }
}

impl Dialog for PromptPicker {
    fn input(&mut self, input: &Input) -> Response {
        let name = self.0.query().trim();
        match (input.key(), self.0.selected().map(|prompt| &prompt.text)) {
            ("Enter", Some(Ok(text))) => Response::Close(Some(Message::PromptChosen(text.clone()))),
            ("Ctrl+S", _) if !name.is_empty() => Response::Close(Some(Message::Run("save-prompt", Some(name.into())))),
            _ => self.0.respond(input),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 72);
        let size = (width, list::HEAD_ROWS + LIST_ROWS + PREVIEW_ROWS + 1);
        let inside = super::open(frame, area, "System prompt presets", size, theme);
        let [list, preview] = inside.layout(&Layout::vertical([Fill(1), Length(PREVIEW_ROWS as u16 + 1)]));
        frame.render_widget(Text::from(self.preview(width.into(), theme)), preview);
        let draw_row = |Row { item, is_selected, width, matched }: Row<Prompt>| {
            let name =
                highlight(&item.name, 0, matched, width, if is_selected { theme.accent.bold() } else { Style::new() });
            [parts::spread(name, Span::styled(if item.is_own { "yours" } else { "" }, theme.good), width)]
        };
        self.0.draw(frame, list, "Search, or type a name to save the present prompt under", theme, draw_row);
    }

    fn regions(&self) -> Regions {
        self.0.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("Enter", "use"), ("↑↓", "choose"), ("Ctrl+S", "save under the typed name"), ("Esc", "close")]
    }
}
