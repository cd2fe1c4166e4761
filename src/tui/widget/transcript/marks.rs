//! Finding words: counted in the text of messages, and marked in the rows that show them.
//!
//! The query and the text are normalized in the same way, so that case and line wrapping do not matter.

use std::ops::Range;

use ratatui::text::Line;
use unicode_segmentation::UnicodeSegmentation;

use crate::tui::widget::markdown::Passage;
use crate::tui::widget::wrap;

/// Stands for the end of a full row, which may have broken at a space or inside a word.
const SOFT_BREAK: char = '\n';
/// A row that ends this near the edge counts as full: a border or a wide character may take the rest.
const EDGE: usize = 2;

/// Box-drawing and block characters come from the layout, and count as spaces.
fn fold_char(c: char) -> char {
    match c {
        '!'..='~' => c.to_ascii_lowercase(),
        '─'..='▟' => ' ',
        'ς' => 'σ',
        _ if c.is_whitespace() => ' ',
        _ => c.to_lowercase().next().unwrap_or(c),
    }
}

/// Converts to lower case, and collapses each run of white space to one space.
pub fn fold(text: &str) -> String {
    let mut was_space = false;
    let is_kept = |&c: &char| !std::mem::replace(&mut was_space, c == ' ') || c != ' ';
    text.chars().map(fold_char).filter(is_kept).collect()
}

/// The cells of one grapheme of a match.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    /// Which of the message's matches it is part of.
    pub nth: usize,
    pub row: usize,
    pub columns: Range<usize>,
}

/// Where a folded `needle` is in these passages of the rows, in their order.
pub fn marks_in(rows: &[Line], passages: &[Passage], needle: &str) -> Vec<Mark> {
    let (text, cells) = flatten(rows, passages);
    let mut marks = Vec::new();
    let mut start = 0;
    let mut nth = 0;
    while start < text.len() {
        let length = match_length(&text[start..], needle);
        let matched = cells[start..start + length].iter().cloned();
        marks.extend(matched.map(|(row, columns)| Mark { nth, row, columns }));
        nth += usize::from(length > 0);
        start += length.max(1);
    }
    marks
}

/// The folded characters of the rows, and the row and columns of each.
fn flatten(rows: &[Line], passages: &[Passage]) -> (Vec<char>, Vec<(usize, Range<usize>)>) {
    let mut text = Vec::new();
    let mut cells = Vec::new();
    for (row, passage) in passages.iter().flat_map(|passage| passage.rows.clone().map(move |row| (row, passage))) {
        let mut column = 0;
        let mut text_end = 0;
        for grapheme in rows[row].spans.iter().flat_map(|span| span.content.graphemes(true)) {
            let columns = column..column + wrap::width(grapheme);
            column = columns.end;
            if !passage.columns.contains(&columns.start) {
                continue;
            }
            for c in grapheme.chars().map(fold_char) {
                text_end = if c == ' ' { text_end } else { column };
                if c != ' ' || !matches!(text.last(), Some(&(' ' | SOFT_BREAK))) {
                    text.push(c);
                    cells.push((row, columns.clone()));
                }
            }
        }
        if text_end > 0 {
            cells.truncate(text.len() - usize::from(text.pop_if(|last| *last == ' ').is_some()));
            let is_full = row + 1 < passage.rows.end && text_end + EDGE >= passage.columns.end;
            text.push(if is_full { SOFT_BREAK } else { ' ' });
            cells.push((row, text_end..text_end));
        }
    }
    (text, cells)
}

/// Returns how many characters at the start of `text` match `needle`, or 0 if they do not.
fn match_length(text: &[char], needle: &str) -> usize {
    let mut at = 0;
    for wanted in needle.chars() {
        at += usize::from(at > 0 && wanted != ' ' && text.get(at) == Some(&SOFT_BREAK));
        if text.get(at).map(|&c| if c == SOFT_BREAK { ' ' } else { c }) != Some(wanted) {
            return 0;
        }
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ratatui::style::Style;

    use super::*;
    use crate::text::{Message, Role};
    use crate::tui::theme::Theme;
    use crate::tui::widget::markdown::{Body, RenderOptions};

    /// The row on which each match starts and ends.
    fn found(text: &str, width: usize, query: &str) -> Vec<(usize, usize)> {
        let rows = wrap::lines(text, width, Style::new());
        let marks = marks_in(&rows, &[Passage { rows: 0..rows.len(), columns: 0..width }], &fold(query));
        marks.chunk_by(|a, b| a.nth == b.nth).map(|one| (one[0].row, one[one.len() - 1].row)).collect()
    }

    #[test]
    fn matches_cross_rows_and_ignore_case() {
        assert_eq!(found("the blue SKY is blue  sky", 10, "Blue sky"), [(0, 1), (2, 2)]);
        assert_eq!(found("0123456789abcdef", 10, "89AB"), [(0, 1)]);
        assert_eq!(found("漢字かな漢字", 7, "かな"), [(0, 1)]);
        assert_eq!(found("ΟΔΟΣ École", 20, "οδος éCOLE"), [(0, 0)]);
        assert_eq!(found("at\nhe", 20, "the"), []);
    }

    #[test]
    fn a_phrase_that_wraps_inside_a_cell_is_marked() {
        let theme = Theme::basic();
        let render_options =
            RenderOptions { width: 25, theme: &theme, is_markdown: true, is_streaming: false, thinking_open: false };
        let mut body = Body::default();
        body.update(
            &Message::parse(Role::Assistant, "> |a|b|\n> |-|-|\n> |one two three|four five six|"),
            &render_options,
        );
        let marks = marks_in(body.rows(), &body.passages(25), "two three");
        let ends = [&marks[0], &marks[marks.len() - 1]].map(|mark| (mark.row, mark.columns.start));
        assert_eq!(ends, [(3, 8), (4, 8)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_rows_hold_every_match_of_the_text(text in "[aB ]{0,40}", query in "[ab]( ?[ab]){0,2}", width in 3..12usize) {
            prop_assert!(found(&text, width, &query).len() >= fold(&text).matches(&query).count());
        }
    }
}
