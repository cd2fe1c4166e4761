//! A list that typing filters: a query on the first row, and below it the items that match, best first.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};

use super::Response;
use crate::tui::input::Input;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::Editor;
use crate::tui::widget::fuzzy::{self, Found};
use crate::tui::widget::parts;
use crate::tui::widget::regions::Regions;

/// The query, and the rule below it.
pub const HEAD_ROWS: usize = 2;
const MARK: u16 = 2;

pub struct List<T> {
    items: Vec<T>,
    /// What the query is matched against. Without it, whoever supplies the items has done the searching.
    text_of: Option<fn(&T) -> String>,
    query: Editor,
    found: Vec<Found>,
    /// `selected` and `first` are indices into `found`.
    selected: usize,
    first: usize,
    page: usize,
    /// Where each item in sight was drawn, from `first` on.
    drawn: Vec<Rect>,
}

/// An item that is about to be drawn.
pub struct Row<'a, T> {
    pub item: &'a T,
    pub is_selected: bool,
    pub width: usize,
    /// Which of its text's graphemes matched, for [`fuzzy::highlight`].
    pub matched: &'a [u32],
}

impl<T> List<T> {
    pub fn new(items: Vec<T>, text_of: Option<fn(&T) -> String>) -> Self {
        let query = Editor::default();
        let mut list = Self {
            items: Vec::new(),
            text_of,
            query,
            found: Vec::new(),
            selected: 0,
            first: 0,
            page: 1,
            drawn: Vec::new(),
        };
        list.set_items(items);
        list
    }

    /// Keeps the query, and the selection's place as far as it can.
    pub fn set_items(&mut self, items: Vec<T>) {
        self.items = items;
        self.filter();
        self.selected = self.selected.min(self.found.len().saturating_sub(1));
    }

    pub fn query(&self) -> &str {
        self.query.text()
    }

    pub fn selected(&self) -> Option<&T> {
        self.found.get(self.selected).map(|found| &self.items[found.index])
    }

    /// Moves to the first item of this kind, if there is one.
    pub fn select(&mut self, is_wanted: impl Fn(&T) -> bool) {
        self.selected =
            self.found.iter().position(|found| is_wanted(&self.items[found.index])).unwrap_or(self.selected);
    }

    /// Returns whether the list consumed the input, by moving the selection or editing the query.
    pub fn input(&mut self, input: &Input) -> bool {
        let last = self.found.len().saturating_sub(1);
        self.selected = match input.key() {
            "Up" | "Ctrl+P" | "Shift+Tab" => self.selected.checked_sub(1).unwrap_or(last),
            "Down" | "Ctrl+N" | "Tab" => (self.selected + 1) % (last + 1),
            "WheelUp" => self.selected.saturating_sub(1),
            "WheelDown" => (self.selected + 1).min(last),
            "PageUp" => self.selected.saturating_sub(self.page),
            "PageDown" => (self.selected + self.page).min(last),
            "Home" if self.query().is_empty() => 0,
            "End" if self.query().is_empty() => last,
            _ => return self.edit_query(input),
        };
        true
    }

    /// As [`List::input`], for a dialog that has no other use for the input.
    pub fn respond(&mut self, input: &Input) -> Response {
        if self.input(input) { Response::Taken } else { Response::Pass }
    }

    pub fn regions(&self) -> Regions {
        Regions::of_items(self.drawn.iter().copied(), self.first, self.selected)
    }

    fn edit_query(&mut self, input: &Input) -> bool {
        let before = self.query().to_owned();
        let has_acted = self.query.handle_line(input) == Some(true);
        if self.query() != before {
            self.filter();
            self.selected = 0;
        }
        has_acted
    }

    fn filter(&mut self) {
        self.found = match self.text_of {
            Some(text_of) => fuzzy::rank(self.query(), self.items.iter().map(text_of)),
            None => (0..self.items.len()).map(|index| Found { index, matched: Vec::new() }).collect(),
        };
    }

    /// `draw_row` gives the `ROWS` lines of one item, and is called only for those in sight. The scrollbar goes on the
    /// border of a dialog whose inside ends where `area` does.
    pub fn draw<const ROWS: usize>(
        &mut self,
        frame: &mut Frame,
        area: Rect,
        placeholder: &str,
        theme: &Theme,
        draw_row: impl Fn(Row<T>) -> [Line<'static>; ROWS],
    ) {
        let [query, rule, body] = area.layout(&Layout::vertical([Length(1), Length(1), Fill(1)]));
        let beside_mark = Layout::horizontal([Length(MARK), Fill(1)]);
        let [prompt, query] = query.layout(&beside_mark);
        frame.render_widget(Span::styled("›", theme.accent.bold()), prompt);
        self.query.draw(frame, query, placeholder, true, theme);
        frame.render_widget(Span::styled("─".repeat(rule.width.into()), theme.faint), rule);

        let [marks, body] = body.layout(&beside_mark);
        if self.found.is_empty() {
            let words = if self.query().is_empty() { "Nothing here yet" } else { "Nothing matches" };
            frame.render_widget(Span::styled(words, theme.muted), body);
        }
        self.page = (usize::from(body.height) / ROWS).max(1);
        let in_sight = (self.selected + 1).saturating_sub(self.page);
        self.first = self.first.clamp(in_sight, self.selected).min(self.found.len().saturating_sub(self.page));
        let item_area = |y| Rect { y, height: ROWS as u16, ..area };
        self.drawn = (body.y..).step_by(ROWS).take(self.page.min(self.found.len())).map(item_area).collect();
        let mut rows = marks.rows().zip(body.rows());
        for (place, found) in self.found.iter().enumerate().skip(self.first).take(self.page) {
            let item = &self.items[found.index];
            let is_selected = place == self.selected;
            let lines = draw_row(Row { item, is_selected, width: body.width.into(), matched: &found.matched });
            for (index, (line, (mark, row))) in lines.into_iter().zip(&mut rows).enumerate() {
                if is_selected && index == 0 {
                    frame.render_widget(Span::styled("▸", theme.accent.bold()), mark);
                }
                frame.render_widget(line, row);
            }
        }
        let height = body.height.min((self.page * ROWS) as u16);
        let border = super::right_border(Rect { height, ..body });
        parts::scrollbar(frame, border, self.first * ROWS, self.found.len() * ROWS, theme);
    }
}
