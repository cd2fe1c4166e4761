//! The picker of sampling presets.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{HEAD_ROWS, List, Row};
use super::{Dialog, Response};
use crate::config::Preset;
use crate::generate::Sampling;
use crate::tui::input::Input;
use crate::tui::state::{KNOBS, Message};
use crate::tui::theme::Theme;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{fuzzy, parts, wrap};

pub struct PresetPicker {
    list: List<Preset>,
    count: usize,
    current: Option<String>,
    /// The values of the settings that a preset does not set.
    base: Sampling,
}

impl PresetPicker {
    pub fn new(presets: Vec<Preset>, current: Option<&Preset>, base: Sampling) -> Self {
        let count = presets.len();
        let current = current.map(|preset| preset.name.clone());
        let mut list = List::new(presets, Some(|preset| preset.name.clone()));
        list.select(|preset| Some(&preset.name) == current.as_ref());
        Self { list, count, current, base }
    }

    fn is_naming(&self) -> bool {
        !self.list.query().trim().is_empty()
    }
}

impl Dialog for PresetPicker {
    fn input(&mut self, input: &Input) -> Response {
        let run = |command, name: &str| Response::Close(Some(Message::Run(command, Some(name.into()))));
        if self.list.input(input) {
            return Response::Taken;
        }
        match (input.key(), self.list.selected()) {
            ("Enter", Some(preset)) => run("preset", &preset.name),
            ("Ctrl+S", _) if self.is_naming() => run("save-preset", self.list.query().trim()),
            _ => Response::Pass,
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let size = (super::inner_width(area, 66), HEAD_ROWS + 2 * self.count);
        let inside = super::open(frame, area, "Sampling presets", size, theme);
        let Self { list, current, base, .. } = self;
        list.draw(frame, inside, "Filter, or name the present sampling to save it", theme, |row: Row<Preset>| {
            let Preset { name, is_built_in, layer } = row.item;
            let style = if row.is_selected { theme.accent } else { Style::new() };
            let origin = match is_built_in {
                _ if current.as_ref() == Some(name) => Span::styled("in use", theme.good),
                true => Span::default(),
                false => Span::styled("yours", theme.user),
            };
            let sampling = layer.sampling.over(*base);
            let knobs = KNOBS.iter().filter(|knob| !knob.is_off(&sampling));
            let mut facts: Vec<_> = knobs.map(|knob| format!("{} {}", knob.label, knob.text(&sampling))).collect();
            facts.extend(layer.system.as_ref().map(|_| "a system prompt".into()));
            [
                parts::spread(fuzzy::highlight(name, 0, row.matched, row.width, style.bold()), origin, row.width),
                Line::styled(wrap::clip(&facts.join(" · "), row.width), theme.muted),
            ]
        });
    }

    fn regions(&self) -> Regions {
        self.list.regions()
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let using = self.list.selected().map(|_| [("Enter", "use"), ("↑↓", "choose")]);
        let saving = self.is_naming().then_some(("Ctrl+S", "save the present sampling by this name"));
        using.into_iter().flatten().chain(saving).chain([("Esc", "close")]).collect()
    }
}
