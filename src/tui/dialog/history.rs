//! The history screen: a search box, the conversations that match, and a preview of the chosen one.

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};

use super::preview::Preview;
use super::{Dialog, Response};
use crate::chat::store::{Answer, Request, Snippet, Summary};
use crate::chat::{Id, age};
use crate::tui::input::Input;
use crate::tui::theme::Theme;
use crate::tui::widget::editor::Editor;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{parts, wrap};

/// How many conversations are fetched at first. More are fetched when the selection nears the end.
const FIRST_BATCH: usize = 60;
const PAGE: isize = 10;

pub struct HistoryScreen {
    query: Editor,
    /// `None` until the first answer.
    found: Option<Vec<Summary>>,
    /// The query that `found` answers.
    answered: String,
    limit: usize,
    selected: usize,
    first_shown: usize,
    /// Where each entry in sight was drawn.
    drawn: Vec<Rect>,
    /// The conversation to select when the next results arrive.
    follow: Option<Id>,
    /// Whether Enter was pressed before the query's results arrived.
    opens_when_found: bool,
    preview: Preview,
    /// The conversation, and the title being written for it.
    renaming: Option<(Id, Editor)>,
    remark: Option<Result<String, String>>,
    undoable: usize,
    /// The conversation that the chat has open.
    current: Id,
    now: Timestamp,
    requests: Vec<Request>,
}

impl HistoryScreen {
    pub fn new(query: &str, current: Id, undoable: usize, now: Timestamp) -> Self {
        Self {
            query: Editor::with_text(query),
            found: None,
            answered: query.into(),
            limit: FIRST_BATCH,
            selected: 0,
            first_shown: 0,
            drawn: Vec::new(),
            follow: None,
            opens_when_found: false,
            preview: Preview::default(),
            renaming: None,
            remark: None,
            undoable,
            current,
            now,
            requests: vec![Request::Search(query.into(), FIRST_BATCH)],
        }
    }

    fn listed(&self) -> &[Summary] {
        self.found.as_deref().unwrap_or_default()
    }

    fn chosen(&self) -> Option<&Summary> {
        self.listed().get(self.selected)
    }

    fn search(&mut self) {
        self.requests.push(Request::Search(self.query.text().into(), self.limit));
    }

    fn step(&mut self, by: isize) {
        self.selected = self.selected.saturating_add_signed(by).min(self.listed().len().saturating_sub(1));
        if self.listed().len() == self.limit && self.selected + 2 * PAGE.unsigned_abs() >= self.limit {
            self.limit *= 2;
            self.search();
        }
        if let Some(chosen) = self.chosen() {
            self.requests.push(Request::Preview(chosen.id));
        }
    }

    fn open_chosen(&mut self) {
        self.opens_when_found = self.found.is_none() || self.answered != self.query.text();
        if !self.opens_when_found
            && let Some(chosen) = self.chosen()
        {
            self.requests.push(Request::Load(chosen.id.to_string()));
        }
    }

    fn remove_chosen(&mut self) {
        if let Some(chosen) = self.chosen() {
            self.requests.push(Request::Remove(chosen.id));
        }
    }

    fn edit_title(&mut self, input: &Input, id: Id, mut title: Editor) -> Response {
        match input.key() {
            "Esc" | "Ctrl+C" => {}
            "Enter" => {
                let name = title.text().split_whitespace().collect::<Vec<_>>().join(" ");
                self.requests.push(Request::Rename(id, (!name.is_empty()).then_some(name)));
                self.follow = Some(id);
                self.search();
            }
            _ => {
                let response = title.handle_line(input).map_or(Response::Pass, |_| Response::Taken);
                self.renaming = Some((id, title));
                return response;
            }
        }
        Response::Taken
    }

    fn entry(&self, index: usize, summary: &Summary, width: usize, theme: &Theme) -> Vec<Line<'static>> {
        let (mark, style) = if index == self.selected { ("▸", theme.accent.bold()) } else { (" ", Style::new()) };
        let state = match summary.has_draft {
            _ if summary.id == self.current => Span::styled("open  ", theme.good),
            true => Span::styled("draft  ", theme.warning),
            false => Span::default(),
        };
        let facts =
            Line::from(vec![state, Span::styled(format!("{:>11}", age(summary.updated, self.now)), theme.muted)]);
        let title = wrap::clip(&format!("{mark} {}", summary.title), width.saturating_sub(facts.width() + 2));
        let heading = parts::spread(Span::styled(title, style), facts, width);
        [heading].into_iter().chain(summary.found.iter().map(|found| snippet(found, width, theme))).collect()
    }

    fn draw_list(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        self.drawn.clear();
        let Some(found) = &self.found else { return };
        let Some(first) = found.first() else {
            let is_blank = self.answered.trim().is_empty();
            let words = if is_blank { "Your conversations will be listed here." } else { "Nothing matches." };
            return frame.render_widget(Line::styled(format!("  {words}"), theme.muted), area);
        };
        let rows = 1 + usize::from(first.found.is_some());
        let shown = (usize::from(area.height) / rows).max(1);
        let entry_area = |row| Rect { height: rows as u16, ..row };
        self.drawn = area.rows().step_by(rows).take(shown.min(found.len())).map(entry_area).collect();
        let top = self.first_shown.min(found.len().saturating_sub(shown));
        self.first_shown = top.clamp((self.selected + 1).saturating_sub(shown), self.selected);
        let entries = found.iter().enumerate().skip(self.first_shown).take(shown);
        let lines = entries.flat_map(|(index, summary)| self.entry(index, summary, area.width.into(), theme));
        frame.render_widget(Text::from_iter(lines), area);
        let track = super::right_border(area);
        let track = track.intersection(Rect { height: (shown * rows) as u16, ..track });
        parts::scrollbar(frame, track, self.first_shown * rows, found.len() * rows, theme);
    }

    /// The line between the list and the preview.
    fn rule(&self, width: usize, theme: &Theme) -> Line<'static> {
        let (words, style) = match (&self.remark, self.chosen()) {
            (Some(Ok(done)), _) => (done.clone(), theme.good),
            (_, Some(Summary { id, model, messages, .. })) => {
                let model = model.iter().filter_map(|model| model.rsplit(['/', '\\']).next()).map(String::from);
                let count = format!("{messages} message{}", if *messages == 1 { "" } else { "s" });
                ([id.short(), count].into_iter().chain(model).collect::<Vec<_>>().join(" · "), theme.muted)
            }
            _ => return Line::default(),
        };
        let words = format!(" {} ", wrap::clip(&words, width.saturating_sub(4)));
        let rest = "─".repeat(width.saturating_sub(1 + wrap::width(&words)));
        Line::from(vec![Span::styled("─", theme.faint), Span::styled(words, style), Span::styled(rest, theme.faint)])
    }
}

fn snippet(Snippet { text, matches, .. }: &Snippet, width: usize, theme: &Theme) -> Line<'static> {
    let mut line = Line::from("  ");
    let mut done = 0;
    for found in matches.iter().cloned().chain(std::iter::once(text.len()..text.len())) {
        for (part, style) in [(&text[done..found.start], theme.muted), (&text[found.clone()], theme.found)] {
            line.push_span(Span::styled(wrap::clip(part, width.saturating_sub(line.width())), style));
        }
        done = found.end;
    }
    line
}

impl Dialog for HistoryScreen {
    fn input(&mut self, input: &Input) -> Response {
        self.remark = None;
        if let Some((id, title)) = self.renaming.take() {
            return self.edit_title(input, id, title);
        }
        match input.key() {
            "Up" | "WheelUp" | "Shift+Tab" | "Ctrl+P" => self.step(-1),
            "Down" | "WheelDown" | "Tab" | "Ctrl+N" => self.step(1),
            "PageUp" => self.step(-PAGE),
            "PageDown" => self.step(PAGE),
            "Enter" => self.open_chosen(),
            "Ctrl+R" | "F2" => self.renaming = self.chosen().map(|it| (it.id, Editor::with_text(&it.title))),
            "Ctrl+X" => self.remove_chosen(),
            "Delete" if self.query.text().is_empty() => self.remove_chosen(),
            "Ctrl+Z" if self.undoable > 0 => self.requests.push(Request::Restore),
            _ => {
                let before = self.query.text().to_owned();
                if self.query.handle_line(input).is_none() {
                    return Response::Pass;
                }
                if self.query.text() != before {
                    self.selected = 0;
                    self.limit = FIRST_BATCH;
                    self.search();
                }
            }
        }
        Response::Taken
    }

    fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    fn on_store_answer(&mut self, answer: &Answer) -> bool {
        match answer {
            Answer::Found(query, found) => {
                let followed = self.follow.take().and_then(|id| found.iter().position(|it| it.id == id));
                self.selected = followed.unwrap_or(self.selected);
                self.found = Some(found.clone());
                self.answered = query.clone();
                self.step(0);
                if self.opens_when_found {
                    self.open_chosen();
                }
            }
            Answer::Previewed(stored) => {
                let matched = self.chosen().and_then(|chosen| chosen.found.as_ref()?.message);
                self.preview = Preview::of(stored, matched);
            }
            Answer::Removed(id) => {
                let gone = self.found.as_mut().and_then(|found| found.extract_if(.., |it| it.id == *id).next());
                let title = wrap::clip(&gone.map(|gone| gone.title).unwrap_or_default(), 30);
                self.remark = Some(Ok(format!("Deleted “{title}”. Ctrl+Z brings it back.")));
                self.undoable += 1;
                self.preview = Preview::default();
                self.step(0);
                self.search();
            }
            Answer::Restored(id) => {
                self.remark = Some(Ok("Brought back.".into()));
                self.undoable = self.undoable.saturating_sub(1);
                self.follow = Some(*id);
                self.search();
            }
            Answer::Failed(error) => self.remark = Some(Err(error.to_string())),
            Answer::Loaded(_) | Answer::Saved(..) => {}
        }
        true
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = super::inner_width(area, 110);
        let inside = super::open(frame, area, "History", (width, usize::MAX), theme);
        let [field, _, list, _, rule, preview] =
            inside.layout(&Layout::vertical([Length(1), Length(1), Fill(3), Length(1), Length(1), Fill(2)]));
        let (prompt, editor, placeholder) = match &mut self.renaming {
            Some((_, title)) => ("Title › ", title, "Leave it empty to use the first message"),
            None => ("› ", &mut self.query, "Search every message"),
        };
        let [label, field] = field.layout(&Layout::horizontal([Length(wrap::width(prompt) as u16), Fill(1)]));
        frame.render_widget(Span::styled(prompt, theme.accent.bold()), label);
        editor.draw(frame, field, placeholder, true, theme);
        self.draw_list(frame, list, theme);
        frame.render_widget(self.rule(rule.width.into(), theme), rule);
        match &self.remark {
            Some(Err(problem)) => {
                frame.render_widget(Text::from(wrap::lines(problem, preview.width.into(), theme.error)), preview)
            }
            _ if self.chosen().is_some() => self.preview.draw(frame, preview, theme),
            _ => {}
        }
    }

    fn regions(&self) -> Regions {
        Regions::of_items(self.drawn.iter().copied(), self.first_shown, self.selected)
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        if self.renaming.is_some() {
            return vec![("Enter", "rename"), ("Esc", "keep the title")];
        }
        let on_one = [("Enter", "open"), ("↑↓", "choose"), ("Ctrl+R", "rename"), ("Ctrl+X", "delete")];
        let undo = (self.undoable > 0).then_some(("Ctrl+Z", "undo"));
        on_one.into_iter().filter(|_| self.chosen().is_some()).chain(undo).chain([("Esc", "close")]).collect()
    }
}
