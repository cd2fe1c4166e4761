//! The model picker: the catalog, the models on this machine, and a box for any other.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{Dialog, Response};
use crate::hub::{Listed, si};
use crate::tui::editor::Editor;
use crate::tui::keys::Input;
use crate::tui::state::Message;
use crate::tui::theme::Theme;
use crate::tui::view::parts;
use crate::tui::wrap;

const ROWS_PER_MODEL: usize = 3;

pub struct ModelPicker {
    models: Vec<Listed>,
    /// The id of the model in use.
    current: Option<String>,
    /// One past the models is the box.
    selected: usize,
    other: Editor,
}

impl ModelPicker {
    pub fn new(models: Vec<Listed>, current: Option<String>) -> Self {
        let selected = models.iter().position(|model| Some(&model.id) == current.as_ref()).unwrap_or(0);
        Self { models, current, selected, other: Editor::default() }
    }

    fn choice(&self) -> Option<&str> {
        // Terminals quote the path of a file that is dropped on them.
        let typed = self.other.text().trim().trim_matches(['"', '\'']);
        self.models.get(self.selected).map(|model| &*model.name).or((!typed.is_empty()).then_some(typed))
    }

    fn heading(&self, index: usize, name: &str, theme: &Theme) -> Line<'static> {
        let (mark, style) = if index == self.selected { ("▸", theme.accent) } else { (" ", Style::new()) };
        Span::styled(format!("{mark} {}", wrap::visible(name)), style.bold()).into()
    }

    fn entry(&self, index: usize, model: &Listed, width: usize, theme: &Theme) -> [Line<'static>; ROWS_PER_MODEL] {
        let (place, style) = match &model.folder {
            _ if self.current.as_ref() == Some(&model.id) => ("in use", theme.good),
            Some(_) => ("on this machine", theme.good),
            None => ("download", theme.muted),
        };
        let facts = Line::from(vec![Span::styled(place, style), format!(" {:>8}", si(model.bytes)).into()]);
        let (owner, name) = model.id.split_once('/').unwrap_or(("", &model.id));
        let about = if model.about.is_empty() { format!("From {owner}") } else { model.about.clone() };
        let about = Line::styled(wrap::clip(&format!("  {about}"), width), theme.muted);
        [parts::spread(self.heading(index, name, theme), facts, width), about, Line::default()]
    }
}

impl Dialog for ModelPicker {
    fn input(&mut self, input: &Input) -> Response {
        let places = self.models.len() + 1;
        match input.key() {
            "Up" | "Shift+Tab" => self.selected = (self.selected + places - 1) % places,
            "Down" | "Tab" => self.selected = (self.selected + 1) % places,
            "Enter" => {
                let open = |model: &str| Response::Close(Some(Message::Run("model", Some(model.into()))));
                return self.choice().map_or(Response::Taken, open);
            }
            _ if self.other.handle(input) == Some(true) => self.selected = self.models.len(),
            _ => return Response::Pass,
        }
        Response::Taken
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 66);
        let entries = self.models.iter().enumerate();
        let lines: Vec<_> = entries.flat_map(|(index, model)| self.entry(index, model, width.into(), theme)).collect();
        let inside = super::open(frame, area, "Choose a model", (width, lines.len() + 2), theme);
        let [list, heading, field] =
            inside.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(1), Constraint::Length(1)]));

        let shown = (usize::from(list.height) / ROWS_PER_MODEL).max(1);
        let first = (self.selected + 1).min(self.models.len()).saturating_sub(shown);
        frame.render_widget(Paragraph::new(lines).scroll(((first * ROWS_PER_MODEL) as u16, 0)), list);
        frame.render_widget(self.heading(self.models.len(), "Open a file, a folder or a repository", theme), heading);
        let [_, field] = field.layout(&Layout::horizontal([Constraint::Length(2), Constraint::Fill(1)]));
        self.other.draw(frame, field, "Type a path, or owner/repo", self.selected == self.models.len(), theme);
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let needs_download = self.models.get(self.selected).is_some_and(|model| model.folder.is_none());
        vec![("Enter", if needs_download { "download and open" } else { "open" }), ("↑↓", "choose"), ("Esc", "close")]
    }
}
