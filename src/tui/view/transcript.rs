//! The scrolling conversation.
//!
//! It is a list of blocks: the system prompt, then each message. The view is anchored to a row of one block, and
//! only the blocks in sight are laid out, so a frame costs the same however long the conversation is.

use std::collections::HashMap;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::message::Source;
use crate::chat::Id;
use crate::tui::markdown::Body;

/// The rows that two pages share, so that the eye finds its place.
const OVERLAP: usize = 2;

#[derive(Default)]
pub struct Transcript {
    /// The top row. `None` follows the end.
    anchor: Option<Place>,
    /// Asked for since the last frame. Only a frame knows how many rows a page and a message have.
    pages_to_scroll: isize,
    width: usize,
    bodies: HashMap<Id, Body>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    block: usize,
    row: usize,
}

struct Block<'a> {
    head: Vec<Line<'static>>,
    body: &'a [Line<'static>],
    foot: Vec<Line<'static>>,
}

impl Block<'_> {
    fn height(&self) -> usize {
        self.head.len() + self.body.len() + self.foot.len()
    }
}

impl Transcript {
    pub fn scroll_pages(&mut self, pages: isize) {
        self.pages_to_scroll += pages;
    }

    pub fn show_start(&mut self) {
        (self.anchor, self.pages_to_scroll) = (Some(Place::default()), 0);
    }

    pub fn follow_end(&mut self) {
        (self.anchor, self.pages_to_scroll) = (None, 0);
    }

    /// Returns whether the end is in sight.
    pub fn draw(&mut self, frame: &mut Frame, area: Rect, source: &Source) -> bool {
        if area.is_empty() {
            return true;
        }
        let top = self.settle(area, source);
        let (mut rows, mut skip) = (area.rows().peekable(), top.row);
        let mut last_row = None;
        for index in top.block..=source.conversation.path().len() {
            if rows.peek().is_none() {
                break;
            }
            let Block { head, body, foot } = self.block(index, source);
            for (line, row) in head.iter().chain(body).chain(&foot).skip(std::mem::take(&mut skip)).zip(&mut rows) {
                frame.render_widget(line, row);
                last_row = Some(Rect { x: row.x + line.width() as u16, width: 1, ..row });
            }
        }
        let is_writing = source.turn.is_some_and(|turn| turn.progress.is_none());
        if let Some(cell) = last_row.filter(|_| is_writing && self.anchor.is_none()) {
            frame.render_widget(Span::styled("▌", source.theme.assistant), cell);
        }
        self.anchor.is_none()
    }

    /// Applies the size of the screen and the scrolling since the last frame, and returns the top row.
    fn settle(&mut self, area: Rect, source: &Source) -> Place {
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let last = source.conversation.path().len();
        if width != self.width {
            let before = self.anchor.map_or(0, |anchor| self.block(anchor.block, source).height());
            (self.width, self.bodies) = (width, HashMap::new());
            // Stay as far through the message as before.
            self.anchor = self.anchor.map(|Place { block, row }| Place {
                block,
                row: row * self.block(block, source).height() / before.max(1),
            });
        }
        let end = Place { block: last, row: self.block(last, source).height() };
        let last_page = self.up(end, height, source);
        let pages = std::mem::take(&mut self.pages_to_scroll);
        let rows = pages.unsigned_abs() * height.saturating_sub(OVERLAP).max(1);
        let top = self.anchor.unwrap_or(last_page).min(last_page);
        let top = if pages < 0 { self.up(top, rows, source) } else { self.down(top, rows, source) };
        self.anchor = (top < last_page).then_some(top);
        top.min(last_page)
    }

    fn up(&mut self, mut place: Place, mut rows: usize, source: &Source) -> Place {
        while rows > place.row && place.block > 0 {
            rows -= place.row;
            place = Place { block: place.block - 1, row: self.block(place.block - 1, source).height() };
        }
        // One spelling for each row, so that places compare: an empty first block is no place to be.
        self.down(Place { row: place.row.saturating_sub(rows), ..place }, 0, source)
    }

    fn down(&mut self, mut place: Place, rows: usize, source: &Source) -> Place {
        place.row += rows;
        while place.block < source.conversation.path().len()
            && let Some(row) = place.row.checked_sub(self.block(place.block, source).height())
        {
            place = Place { block: place.block + 1, row };
        }
        place
    }

    fn block(&mut self, index: usize, source: &Source) -> Block<'_> {
        let Some(node) = index.checked_sub(1).and_then(|depth| source.conversation.at(depth)) else {
            return Block { head: source.system_prompt(self.width), body: &[], foot: Vec::new() };
        };
        let body = self.bodies.entry(node.id).or_default();
        body.update(&node.content, &source.look(node, self.width));
        Block { head: source.head(node, index - 1, self.width), body: body.rows(), foot: source.foot(node, self.width) }
    }

    #[cfg(test)]
    pub fn messages_laid_out(&self) -> usize {
        self.bodies.len()
    }
}
