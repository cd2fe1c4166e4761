//! Shows what would become a default, and asks for which models.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};

use super::{Dialog, Response};
use crate::config::Change;
use crate::tui::input::Input;
use crate::tui::state::{Message, State};
use crate::tui::theme::Theme;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::wrap;

const NAME: usize = 19;

pub struct DefaultsChoice {
    change: Change,
    /// Each scope's argument to `/save-defaults`, and its label.
    scopes: Vec<(&'static str, String)>,
    selected: usize,
    /// The rows of the scopes.
    drawn: Rect,
}

impl DefaultsChoice {
    pub fn new(change: Change, model: Option<String>) -> Self {
        let scopes = model.map(|name| ("model", format!("For {name}"))).into_iter();
        Self {
            change,
            scopes: scopes.chain([("all", "For all models".into())]).collect(),
            selected: 0,
            drawn: Rect::ZERO,
        }
    }
}

impl Dialog for DefaultsChoice {
    fn input(&mut self, input: &Input) -> Response {
        match input.key() {
            "Up" | "Down" | "Tab" | "Shift+Tab" => self.selected = (self.selected + 1) % self.scopes.len(),
            "Enter" => {
                return Response::Close(Some(Message::Run("save-defaults", Some(self.scopes[self.selected].0.into()))));
            }
            _ => return Response::Pass,
        }
        Response::Taken
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 56);
        let setting = |(name, value): (&str, toml_edit::Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| format!("“{text}”"));
            let text = wrap::clip(&text, usize::from(width).saturating_sub(NAME));
            Line::from(vec![Span::styled(format!("{name:NAME$}"), theme.muted), text.into()])
        };
        let mut lines: Vec<_> = self.change.values().map(setting).chain([Line::default()]).collect();
        lines.extend(self.scopes.iter().enumerate().map(|(index, (_, words))| {
            let (mark, style) = if index == self.selected { ("▸", theme.accent.bold()) } else { (" ", Style::new()) };
            Line::styled(wrap::clip(&format!("{mark} {words}"), width.into()), style)
        }));
        let inside = super::open(frame, area, "Save as defaults", (width, lines.len()), theme);
        let y = inside.y + (lines.len() - self.scopes.len()) as u16;
        self.drawn = Rect { y, ..inside }.intersection(inside);
        frame.render_widget(Text::from(lines), inside);
    }

    fn observe(&mut self, state: &State) {
        // The knobs still turn while it is open.
        if let Some(change) = state.unsaved(self.change.place.clone()) {
            self.change = change;
        }
    }

    fn regions(&self) -> Regions {
        Regions::of_items(self.drawn.rows(), 0, self.selected)
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        vec![("Enter", "save in config.toml"), ("↑↓", "choose"), ("Esc", "cancel")]
    }
}
