//! The confirmation before removing a model, which lists the files to be deleted.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};

use super::{Confirm, Dialog, Response};
use crate::files::si;
use crate::tui::input::Input;
use crate::tui::state::{BackgroundTask, Message, Plan};
use crate::tui::theme::Theme;
use crate::tui::widget::{parts, wrap};

const SIZE: usize = 10;

pub struct RemovalReview {
    plan: Plan,
    /// Handles the yes or no.
    confirm: Confirm,
    first_row: usize,
}

impl RemovalReview {
    pub fn new(plan: Plan) -> Self {
        let confirm = Confirm::new(String::new(), "delete them", Message::Agreed(BackgroundTask::Remove(plan.clone())));
        Self { plan, confirm, first_row: 0 }
    }

    /// Each folder, with its files below it.
    fn files(&self, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        for files in self.plan.files.chunk_by(|(a, _), (b, _)| a.parent() == b.parent()) {
            let folder = files[0].0.parent().unwrap_or(Path::new(""));
            lines.extend(wrap::lines(&folder.display().to_string(), width, theme.muted));
            lines.extend(files.iter().map(|(path, bytes)| {
                let name = format!("  {}", path.file_name().unwrap_or_default().display());
                let size = if *bytes > 0 { si(*bytes) } else { String::new() };
                parts::spread(wrap::clip(&name, width.saturating_sub(SIZE)), Span::from(size), width)
            }));
        }
        lines
    }
}

impl Dialog for RemovalReview {
    fn input(&mut self, input: &Input) -> Response {
        self.first_row = match input.key() {
            "Up" => self.first_row.saturating_sub(1),
            "Down" => self.first_row + 1,
            _ => return self.confirm.input(input),
        };
        Response::Taken
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 70);
        let Plan { model, files } = &self.plan;
        let size = si(files.iter().map(|(_, bytes)| bytes).sum());
        let question =
            wrap::lines(&format!("Delete these files of {model}, {size} in all?"), width.into(), Style::new().bold());
        let files = self.files(width.into(), theme);
        let inside = super::open(frame, area, "Remove a model", (width, question.len() + 1 + files.len()), theme);
        let [head, list] = inside.layout(&Layout::vertical([Length(question.len() as u16), Fill(1)]).spacing(1));
        self.first_row = self.first_row.min(files.len().saturating_sub(list.height.into()));
        let border = super::right_border(list);
        parts::scrollbar(frame, border, self.first_row, files.len(), theme);
        frame.render_widget(Text::from(question), head);
        frame.render_widget(Text::from_iter(files.into_iter().skip(self.first_row)), list);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        [self.confirm.hints(), vec![("↑↓", "scroll")]].concat()
    }
}
