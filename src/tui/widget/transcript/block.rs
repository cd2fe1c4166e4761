//! The rows of one message, or of the system prompt, and where its parts lie among them.

use std::ops::Range;

use ratatui::text::Line;

use super::Transcript;
use super::marks::{Mark, marks_in};
use super::message::Source;
use crate::tui::widget::markdown::{Body, Part};

/// What is kept of a message between frames.
#[derive(Default)]
pub struct MessageLayout {
    body: Body,
    marks: Vec<Mark>,
    /// The search text, message size and row count that `marks` was computed for.
    marked: (String, usize, usize),
}

#[derive(Default)]
pub struct Block<'a> {
    pub head: Vec<Line<'static>>,
    body: Option<&'a Body>,
    foot: Vec<Line<'static>>,
    /// Their rows count from the start of the body.
    pub marks: &'a [Mark],
    /// Whether the foot ends in a blank row, before the next message.
    has_gap: bool,
}

impl Transcript {
    pub(super) fn block(&mut self, index: usize, source: &Source) -> Block<'_> {
        let Some(node) = index.checked_sub(1).and_then(|depth| source.conversation.at(depth)) else {
            return Block { head: source.system_prompt(0, self.width), ..Block::default() };
        };
        let MessageLayout { body, marks, marked } = self.layouts.entry(node.id).or_default();
        body.update(&node.message, &source.render_options(node, self.width));
        let needle = source.search.filter(|search| search.matches_in(index - 1) > 0).map_or("", |s| &s.needle);
        let wanted = (needle.to_owned(), node.message.size(), body.rows().len());
        if *marked != wanted {
            *marks =
                if needle.is_empty() { Vec::new() } else { marks_in(body.rows(), &body.passages(self.width), needle) };
            *marked = wanted;
        }
        let head = source.head(node, index - 1, self.width);
        let mut foot = source.foot(node, self.width);
        let has_gap = index < source.conversation.path().len();
        let mut next_prompt = source.system_prompt(index, self.width);
        // The prompt's blank row goes before it where no message follows.
        if !has_gap && !next_prompt.is_empty() {
            next_prompt.rotate_right(1);
        }
        foot.append(&mut next_prompt);
        Block { head, body: Some(body), foot, marks, has_gap }
    }
}

impl Block<'_> {
    fn body(&self) -> &[Line<'static>] {
        self.body.map_or(&[], Body::rows)
    }

    pub fn height(&self) -> usize {
        self.head.len() + self.body().len() + self.foot.len()
    }

    pub fn line(&self, row: usize) -> &Line<'static> {
        let Some(row) = row.checked_sub(self.head.len()) else { return &self.head[row] };
        self.body().get(row).unwrap_or_else(|| &self.foot[row - self.body().len()])
    }

    pub fn part_at(&self, row: usize) -> Option<Part> {
        self.body?.part_at(row.checked_sub(self.head.len()).filter(|&row| row < self.body().len())?)
    }

    /// The message itself, from its author's name on.
    pub fn rows(&self) -> Range<usize> {
        self.head.len().saturating_sub(1)..self.height() - usize::from(self.has_gap)
    }

    /// The rows that one step of the selection covers: from the author's name or a code block, up to the next code
    /// block.
    pub fn stop(&self, code: Option<usize>) -> Range<usize> {
        let start_of = |index| Some(self.head.len() + self.body?.code_start(index)?);
        let next = start_of(code.map_or(0, |index| index + 1));
        code.and_then(start_of).unwrap_or(self.rows().start)..next.unwrap_or(self.rows().end)
    }

    /// A match with a few rows around it. For one that the layout has split up, the start of the message.
    pub fn around_match(&self, nth: usize) -> Range<usize> {
        let row = self.marks.iter().find(|mark| mark.nth == nth).map_or(0, |mark| self.head.len() + mark.row);
        row.saturating_sub(2)..self.height().min(row + 3)
    }
}
