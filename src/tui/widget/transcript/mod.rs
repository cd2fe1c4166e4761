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

pub use message::{Source, Writing, continuer, is_markdown};
pub use search::Search;

use super::regions::Selection;
use crate::chat::Id;

/// The rows that two pages share, so that the eye finds its place.
const OVERLAP: usize = 2;

#[derive(Default)]
pub struct Transcript {
    /// The top row. `None` follows the end.
    anchor: Option<RowPosition>,
    /// Asked for since the last frame. Only a frame knows how many rows a page and a message have.
    pages_to_scroll: isize,
    rows_to_scroll: isize,
    to_show: Option<Wanted>,
    selection: Option<Selection>,
    sight: Option<Sight>,
    width: usize,
    laid: HashMap<Id, block::Laid>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowPosition {
    block: usize,
    row: usize,
}

/// What the latest frame showed.
struct Sight {
    top: RowPosition,
    last_block: usize,
    /// The selection's rows above and below the screen. `None` if all of its message is off it.
    unread: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
enum Wanted {
    /// If it is too tall, its start, or its end for a reader who is going up.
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
        (self.anchor, self.pages_to_scroll, self.rows_to_scroll, self.to_show) = (anchor, 0, 0, None);
    }

    /// The depth of the last message in sight, unless the view follows the end.
    pub fn scrolled_to(&self) -> Option<usize> {
        self.anchor.and(self.sight.as_ref()).map(|sight| sight.last_block.saturating_sub(1))
    }

    pub fn selection(&self) -> Option<Selection> {
        self.selection
    }

    pub fn set_selection(&mut self, selection: Option<Selection>) {
        self.selection = selection;
        self.sight.iter_mut().for_each(|sight| sight.unread = Some([0, 0]));
    }

    /// Selects, and scrolls as little as brings it into sight. `step` is the way that the reader is going.
    pub fn show(&mut self, selection: Selection, step: isize) {
        self.set_selection(Some(selection));
        self.to_show = Some(Wanted::Stop { at: selection, going_up: step < 0 });
    }

    pub fn show_match(&mut self, depth: usize, nth: usize) {
        self.to_show = Some(Wanted::Match { depth, nth });
    }

    /// Keeps the view still while all from `depth` on gives way to another branch.
    pub fn stay_at(&mut self, depth: usize) {
        self.jump(self.sight.as_ref().map(|sight| sight.top));
        self.to_show = Some(Wanted::Stop { at: Selection::whole(depth), going_up: false });
        self.set_selection(self.selection.map(|_| Selection::whole(depth)));
    }

    /// Scrolls by a row if more of the selection lies that way, or fetches a selection that was scrolled away from.
    /// Returns whether it did either.
    pub fn read_on(&mut self, step: isize) -> bool {
        let Some(sight) = &mut self.sight else { return false };
        match sight.unread.as_mut().map(|unread| &mut unread[usize::from(step > 0)]) {
            Some(0) => return false,
            Some(rows) => (*rows, self.rows_to_scroll) = (*rows - 1, self.rows_to_scroll + step),
            None => {
                let block = if step < 0 { sight.last_block } else { sight.top.block };
                self.set_selection(Some(Selection::whole(block.saturating_sub(1))));
            }
        }
        true
    }

    /// Applies the size of the screen and the scrolling since the last frame, and returns the top row.
    fn settle(&mut self, area: Rect, source: &Source) -> RowPosition {
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let last = source.conversation.path().len();
        if width != self.width {
            let before = self.anchor.map_or(0, |anchor| self.block(anchor.block, source).height());
            (self.width, self.laid) = (width, HashMap::new());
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
        top = (if rows < 0 { Self::up } else { Self::down })(self, top, rows.unsigned_abs(), source);
        self.anchor = (top < last_page).then_some(top);
        top.min(last_page)
    }

    fn nearest_showing(&mut self, wanted: Wanted, top: RowPosition, height: usize, source: &Source) -> RowPosition {
        let (block, rows, prefers_end) = match wanted {
            Wanted::Stop { at, going_up } => (at.depth + 1, self.block(at.depth + 1, source).stop(at.code), going_up),
            Wanted::Match { depth, nth } => (depth + 1, self.block(depth + 1, source).around_match(nth), false),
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
        // One spelling for each row, so that places compare: an empty first block is no place to be.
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
        self.laid.len()
    }
}
