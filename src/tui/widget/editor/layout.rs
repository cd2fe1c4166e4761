//! An editor's text as rows. A change lays out only its own line again, so a key costs little in a long text.

use std::ops::Range;

use crate::tui::widget::wrap;

/// A word that shrinks may move up a row, and pull a character of the row before it along.
const ROWS_BACK: usize = 2;

#[derive(Debug, Default)]
pub struct Layout {
    /// Unknown until the first frame.
    columns: Option<usize>,
    /// Empty until they are needed.
    rows: Vec<Range<usize>>,
}

impl Layout {
    pub fn set_columns(&mut self, columns: usize) {
        if self.columns.replace(columns) != Some(columns) {
            self.rows.clear();
        }
    }

    pub fn rows(&mut self, text: &str) -> &[Range<usize>] {
        if self.rows.is_empty() {
            self.rows = self.wrap(text, 0..text.len());
        }
        &self.rows
    }

    pub fn row_of(&mut self, text: &str, at: usize) -> usize {
        self.rows(text).partition_point(|row| row.start <= at) - 1
    }

    /// Updates the rows after an edit, which replaced the range `removed` with `inserted` bytes to
    /// give `text`.
    pub fn follow(&mut self, text: &str, removed: Range<usize>, inserted: usize) {
        if self.rows.is_empty() {
            return;
        }
        let first = self.row_of(text, removed.start).saturating_sub(ROWS_BACK);
        let changed_until = removed.start + inserted;
        let line_break = text[changed_until..].find('\n').map(|at| changed_until + at);
        let mut fresh = self.wrap(text, self.rows[first].start..line_break.map_or(text.len(), |at| at + 1));
        let mut kept = self.rows.len();
        if let Some(at) = line_break {
            // That last row is the start of the next line, which has only moved.
            fresh.pop();
            kept = self.row_of(text, at + removed.len() - inserted) + 1;
        }
        let moved = |at: usize| at + inserted - removed.len();
        for row in &mut self.rows[kept..] {
            *row = moved(row.start)..moved(row.end);
        }
        self.rows.splice(first..kept, fresh);
    }

    fn wrap(&self, text: &str, part: Range<usize>) -> Vec<Range<usize>> {
        let rows = wrap::rows(&text[part.clone()], self.columns.unwrap_or(usize::from(u16::MAX)));
        rows.into_iter().map(|row| part.start + row.start..part.start + row.end).collect()
    }
}
