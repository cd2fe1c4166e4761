//! The scrolling conversation.
//!
//! It is a list of blocks: the system prompt, then each message. The view is anchored to a row of one block, and
//! only the blocks in sight are laid out, so a frame costs the same however long the conversation is.

mod block;
mod marks;
mod message;
mod paint;
mod search;

use std::collections::HashMap;

use ratatui::layout::Rect;

pub use message::{Source, Writing, base_model_id, is_markdown};
pub use search::Search;

use super::regions::Selection;
use crate::chat::Id;

/// The rows that consecutive pages share, so that the reader keeps their place.
const OVERLAP: usize = 2;

#[derive(Default)]
pub struct Transcript {
    /// The top row. `None` follows the end.
    anchor: Option<RowPosition>,
    /// The scrolling requested since the last frame. It is applied while drawing, when the heights of a page and a
    /// message are known.
    pages_to_scroll: isize,
    rows_to_scroll: isize,
    to_show: Option<ScrollTarget>,
    selection: Option<Selection>,
    viewport: Option<Viewport>,
    width: usize,
    layouts: HashMap<Id, block::MessageLayout>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowPosition {
    block: usize,
    row: usize,
}

/// What the latest frame showed.
struct Viewport {
    top: RowPosition,
    last_block: usize,
    /// The selection's rows above and below the screen. `None` if all of its message is off it.
    unread: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
enum ScrollTarget {
    /// Show a selection. If it is taller than the screen, show its start, or its end when moving up.
    Stop {
        at: Selection,
        going_up: bool,
    },
    Match {
        depth: usize,
        nth: usize,
    },
}

impl Transcript {
    pub fn scroll_pages(&mut self, pages: isize) {
        self.pages_to_scroll += pages;
    }

    pub fn scroll_rows(&mut self, rows: isize) {
        self.rows_to_scroll += rows;
    }

    pub fn show_start(&mut self) {
        self.jump(Some(RowPosition::default()));
    }

    pub fn follow_end(&mut self) {
        self.jump(None);
    }

    fn jump(&mut self, anchor: Option<RowPosition>) {
        self.anchor = anchor;
        self.pages_to_scroll = 0;
        self.rows_to_scroll = 0;
        self.to_show = None;
    }

    /// The depth of the last message in sight, unless the view follows the end.
    pub fn scrolled_to(&self) -> Option<usize> {
        self.anchor.and(self.viewport.as_ref()).map(|viewport| viewport.last_block.saturating_sub(1))
    }

    pub fn selection(&self) -> Option<Selection> {
        self.selection
    }

    pub fn set_selection(&mut self, selection: Option<Selection>) {
        self.selection = selection;
        if let Some(viewport) = &mut self.viewport {
            viewport.unread = Some([0, 0]);
        }
    }

    /// Selects, and scrolls as little as brings it into sight. `step` is the way that the reader is going.
    pub fn show(&mut self, selection: Selection, step: isize) {
        self.set_selection(Some(selection));
        self.to_show = Some(ScrollTarget::Stop { at: selection, going_up: step < 0 });
    }

    pub fn show_match(&mut self, depth: usize, nth: usize) {
        self.to_show = Some(ScrollTarget::Match { depth, nth });
    }

    /// Keeps the scroll position while another branch replaces the messages from `depth` on.
    pub fn stay_at(&mut self, depth: usize) {
        self.jump(self.viewport.as_ref().map(|viewport| viewport.top));
        self.to_show = Some(ScrollTarget::Stop { at: Selection::whole(depth), going_up: false });
        self.set_selection(self.selection.map(|_| Selection::whole(depth)));
    }

    /// Scrolls by a row if the selection continues off screen in that direction. If it is wholly off screen, selects a
    /// visible message instead. Returns whether it did either.
    pub fn scroll_within_selection(&mut self, step: isize) -> bool {
        let Some(viewport) = &mut self.viewport else { return false };
        match viewport.unread.as_mut().map(|unread| &mut unread[usize::from(step > 0)]) {
            Some(0) => return false,
            Some(rows) => {
                *rows -= 1;
                self.rows_to_scroll += step;
            }
            None => {
                let block = if step < 0 { viewport.last_block } else { viewport.top.block };
                self.set_selection(Some(Selection::whole(block.saturating_sub(1))));
            }
        }
        true
    }

    /// Applies the size of the screen and the scrolling since the last frame, and returns the top row.
    fn apply_scrolling(&mut self, area: Rect, source: &Source) -> RowPosition {
        let width = usize::from(area.width);
        let height = usize::from(area.height);
        let last = source.conversation.path().len();
        if width != self.width {
            let before = self.anchor.map_or(0, |anchor| self.block(anchor.block, source).height());
            self.width = width;
            self.layouts = HashMap::new();
            // Stay as far through the message as before.
            self.anchor = self.anchor.map(|RowPosition { block, row }| RowPosition {
                block,
                row: row * self.block(block, source).height() / before.max(1),
            });
        }
        let end = RowPosition { block: last, row: self.block(last, source).height() };
        let last_page = self.up(end, height, source);
        let page = height.saturating_sub(OVERLAP).max(1).cast_signed();
        let rows = std::mem::take(&mut self.pages_to_scroll) * page + std::mem::take(&mut self.rows_to_scroll);
        let mut top = self.down(self.anchor.unwrap_or(last_page), 0, source).min(last_page);
        if let Some(wanted) = self.to_show.take() {
            top = self.nearest_showing(wanted, top, height, source);
        }
        let distance = rows.unsigned_abs();
        top = if rows < 0 { self.up(top, distance, source) } else { self.down(top, distance, source) };
        self.anchor = (top < last_page).then_some(top);
        top.min(last_page)
    }

    fn nearest_showing(
        &mut self,
        wanted: ScrollTarget,
        top: RowPosition,
        height: usize,
        source: &Source,
    ) -> RowPosition {
        let (block, rows, prefers_end) = match wanted {
            ScrollTarget::Stop { at, going_up } => {
                (at.depth + 1, self.block(at.depth + 1, source).stop(at.code), going_up)
            }
            ScrollTarget::Match { depth, nth } => (depth + 1, self.block(depth + 1, source).around_match(nth), false),
        };
        let at_top = self.down(RowPosition { block, row: rows.start }, 0, source);
        let at_bottom = self.up(RowPosition { block, row: rows.end }, height, source);
        match at_bottom <= at_top {
            true => top.clamp(at_bottom, at_top),
            false if prefers_end => at_bottom,
            false => at_top,
        }
    }

    fn up(&mut self, mut place: RowPosition, mut rows: usize, source: &Source) -> RowPosition {
        while rows > place.row && place.block > 0 {
            rows -= place.row;
            place = RowPosition { block: place.block - 1, row: self.block(place.block - 1, source).height() };
        }
        // Normalize the position so that positions can be compared: it must not lie in an empty first block.
        self.down(RowPosition { row: place.row.saturating_sub(rows), ..place }, 0, source)
    }

    fn down(&mut self, mut place: RowPosition, rows: usize, source: &Source) -> RowPosition {
        place.row += rows;
        while place.block < source.conversation.path().len()
            && let Some(row) = place.row.checked_sub(self.block(place.block, source).height())
        {
            place = RowPosition { block: place.block + 1, row };
        }
        place
    }

    #[cfg(test)]
    pub fn messages_laid_out(&self) -> usize {
        self.layouts.len()
    }
}
