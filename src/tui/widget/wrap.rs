//! Text as rows of terminal cells.

use std::borrow::Cow;
use std::ops::Range;

use ratatui::buffer::CellWidth;
use ratatui::style::Style;
use ratatui::text::Line;
use unicode_segmentation::UnicodeSegmentation;

use crate::text::printable;

const TAB: &str = "    ";
/// Rows are also limited in bytes, because zero-width characters would never fill one, and drawing
/// a row costs time for each byte.
const MAX_ROW_BYTES: usize = 4096;

/// One row's text as it is drawn: harmless to the terminal, and with tabs as spaces.
pub fn visible(text: &str) -> Cow<'_, str> {
    if is_plain(text) {
        return text.into();
    }
    printable(text).replace('\t', TAB).replace('\n', " ").into()
}

/// Whether each byte is drawn as itself, in one cell.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// The cells that the text takes when drawn.
pub fn width(text: &str) -> usize {
    if is_plain(text) { text.len() } else { text.graphemes(true).map(grapheme_width).sum() }
}

fn grapheme_width(grapheme: &str) -> usize {
    if is_plain(grapheme) {
        return grapheme.len();
    }
    match visible(grapheme) {
        shown if shown.is_empty() => 0,
        shown => shown.cell_width().into(),
    }
}

/// Splits text into rows of at most `columns` cells, after a space where it can, and never inside a grapheme.
///
/// The ranges cover every byte but the line breaks, so that an editor can place its cursor by them. For the same
/// reason, the space at which a row breaks stays on that row, and may hang one cell past its end.
pub fn rows(text: &str, columns: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let mut start = 0;
    let mut used = 0;
    // Where the row may break, and the cells used up to there.
    let mut opportunity = None;
    for (at, grapheme) in text.grapheme_indices(true) {
        let end = at + grapheme.len();
        if grapheme.ends_with('\n') {
            rows.push(start..at);
            start = end;
            used = 0;
            opportunity = None;
            continue;
        }
        let cells = grapheme_width(grapheme);
        let is_full = |used| cells > 0 && used + cells > columns + usize::from(grapheme == " ");
        while at > start && (is_full(used) || end - start > MAX_ROW_BYTES) {
            let (cut, cells_before) = opportunity.take().unwrap_or((at, used));
            rows.push(start..cut);
            start = cut;
            used -= cells_before;
        }
        used += cells;
        // Scripts of wide characters have no spaces, and break anywhere.
        if grapheme == " " || cells > 1 {
            opportunity = Some((end, used));
        }
    }
    rows.push(start..text.len());
    rows
}

/// Wrapped text in one style, ready to draw.
pub fn lines(text: &str, columns: usize, style: Style) -> Vec<Line<'static>> {
    rows(text, columns).into_iter().map(|row| Line::styled(visible(&text[row]).into_owned(), style)).collect()
}

/// The text on one row, ending in an ellipsis if it had to be cut.
pub fn clip(text: &str, columns: usize) -> String {
    let text = visible(text);
    if width(&text) <= columns {
        return text.into_owned();
    }
    let mut used = 0;
    let fits = |grapheme: &&str| {
        used += grapheme_width(grapheme);
        used < columns
    };
    text.graphemes(true).take_while(fits).chain((columns > 0).then_some("…")).collect()
}

/// Like [`clip`], but keeps the end of the text, which suits a path.
pub fn clip_start(text: &str, columns: usize) -> String {
    let reversed = |text: &str| text.graphemes(true).rev().collect::<String>();
    reversed(&clip(&reversed(&visible(text)), columns))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, columns: usize) -> Vec<&str> {
        rows(text, columns).into_iter().map(|row| &text[row]).collect()
    }

    #[test]
    fn rows_break_after_spaces_and_at_line_breaks() {
        assert_eq!(wrapped("one two three\n\n  four\r\n", 7), ["one two ", "three", "", "  four", ""]);
        assert_eq!(wrapped("a abcdefgh", 4), ["a ", "abcd", "efgh"]);
        assert_eq!(wrapped("", 4), [""]);
    }

    #[test]
    fn wide_characters_are_never_cut() {
        assert_eq!(wrapped(&"漢".repeat(30), 21), vec!["漢".repeat(10); 3]);
        assert_eq!(wrapped("漢👩‍👩‍👧", 1), ["漢", "👩‍👩‍👧"]);
    }

    #[test]
    fn characters_of_no_width_fill_a_row_too() {
        let text = "\u{200b}".repeat(3000);
        assert_eq!((wrapped(&text, 80).len(), wrapped(&text, 80).concat()), (3, text.clone()));
    }

    #[test]
    fn clipping_counts_cells() {
        assert_eq!([clip("漢字かな", 8), clip("漢字かな", 6), clip("abc", 0)], ["漢字かな", "漢字…", ""]);
    }
}
