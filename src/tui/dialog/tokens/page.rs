//! A reply's tokens as rows of text. It grows with the reply, and only its last row is ever laid out again.

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;

use crate::chat::ReplyToken;
use crate::tui::theme::Theme;
use crate::tui::widget::wrap;

/// The least probability of each of [`Theme::certainty`]'s styles.
pub const LEVELS: [f32; 5] = [0.9, 0.6, 0.3, 0.1, 0.0];
const DOUBTFUL: f32 = LEVELS[2];

#[derive(Default)]
pub struct Page {
    /// Each line break has a sign before it, for the cursor to stand on.
    text: String,
    tokens: Vec<Placed>,
    rows: Vec<Range<usize>>,
    width: usize,
    laid_out: usize,
}

struct Placed {
    /// The token's range in the text. It is empty if the token completes no character.
    bytes: Range<usize>,
    probability: f32,
}

impl Page {
    /// `opening` is the assistant prefix: text that the model was given, and that has no recorded tokens.
    pub fn new(opening: &str) -> Self {
        Self { text: marked(opening), ..Self::default() }
    }

    pub fn push(&mut self, token: &ReplyToken) {
        let start = self.text.len();
        self.text += &marked(&token.text);
        self.tokens.push(Placed { bytes: start..self.text.len(), probability: token.probability().unwrap_or(1.0) });
    }

    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn is_doubtful(&self, index: usize) -> bool {
        self.tokens[index].probability < DOUBTFUL
    }

    pub fn lay_out(&mut self, width: usize) {
        if width != self.width {
            self.rows.clear();
        } else if self.laid_out == self.text.len() && !self.rows.is_empty() {
            return;
        }
        let start = self.rows.pop().map_or(0, |row| row.start);
        self.rows.extend(wrap::rows(&self.text[start..], width).iter().map(|row| start + row.start..start + row.end));
        self.width = width;
        self.laid_out = self.text.len();
    }

    fn start_of(&self, index: usize) -> usize {
        self.tokens.get(index).map_or(0, |token| token.bytes.start)
    }

    /// Where a token's first visible character is. A row may break after the space that a token starts with.
    fn anchor(&self, index: usize) -> usize {
        let word = self.tokens.get(index).and_then(|token| self.text[token.bytes.clone()].find(|c| c != ' '));
        self.start_of(index) + word.unwrap_or(0)
    }

    pub fn row_of(&self, index: usize) -> usize {
        self.rows.partition_point(|row| row.start <= self.anchor(index)).saturating_sub(1)
    }

    /// The token that is `step` rows from this one, in about the same column.
    pub fn step_rows(&self, index: usize, step: isize) -> usize {
        let row = self.row_of(index);
        let last = self.tokens.len().saturating_sub(1);
        let column = wrap::width(&self.text[self.rows.get(row).map_or(0..0, |row| row.start..self.anchor(index))]);
        let Some(found) = row.checked_add_signed(step).and_then(|row| self.token_at(row, column)) else {
            return if step < 0 { 0 } else { last };
        };
        match found {
            // A token of several rows must not trap the cursor.
            same if same == index => index.saturating_add_signed(step.signum()).min(last),
            other => other,
        }
    }

    /// The token in a cell, or the last of its row.
    pub fn token_at(&self, row: usize, mut column: usize) -> Option<usize> {
        let bytes = self.rows.get(row)?;
        let mut at = bytes.start;
        for (offset, grapheme) in self.text[bytes.clone()].trim_end().grapheme_indices(true) {
            at = bytes.start + offset;
            let Some(left) = column.checked_sub(wrap::width(grapheme)) else { break };
            column = left;
        }
        Some(self.tokens.partition_point(|token| token.bytes.end <= at).min(self.tokens.len().saturating_sub(1)))
    }

    /// Returns the tokens that overlap these bytes, including those that hold the first bytes of a split character.
    fn tokens_in(&self, bytes: Range<usize>) -> Range<usize> {
        let is_before = |token: &Placed| token.bytes.start < bytes.start && token.bytes.end <= bytes.start;
        self.tokens.partition_point(is_before)..self.tokens.partition_point(|token| token.bytes.start < bytes.end)
    }

    /// Draws one row. Each character is coloured by the lowest probability among its tokens.
    pub fn line(&self, row: usize, cursor: usize, theme: &Theme) -> Line<'static> {
        let bytes = self.rows[row].clone();
        let mut spans: Vec<Span> = Vec::new();
        for (offset, grapheme) in self.text[bytes.clone()].grapheme_indices(true) {
            let tokens = self.tokens_in(bytes.start + offset..bytes.start + offset + grapheme.len());
            let least = self.tokens[tokens.clone()].iter().map(|token| token.probability).reduce(f32::min);
            let style = match least.map_or(theme.muted, |probability| certainty(probability, theme)) {
                style if tokens.contains(&cursor) => style.not_dim().reversed(),
                style => style,
            };
            match spans.last_mut().filter(|span| span.style == style) {
                Some(span) => span.content.to_mut().push_str(&wrap::visible(grapheme)),
                None => spans.push(Span::styled(wrap::visible(grapheme).into_owned(), style)),
            }
        }
        if row + 1 == self.rows.len() && cursor < self.tokens.len() && self.start_of(cursor) == self.text.len() {
            spans.push(Span::styled("◌", Style::new().reversed()));
        }
        spans.into()
    }
}

fn certainty(probability: f32, theme: &Theme) -> Style {
    theme.certainty[LEVELS.iter().position(|&least| probability >= least).unwrap_or(0)]
}

fn marked(text: &str) -> String {
    text.replace('\r', "␍").replace('\n', "↵\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ratatui::style::Modifier;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn streaming_gives_the_rows_of_the_whole_and_the_cursor_always_shows_and_moves(
            texts in prop::collection::vec("[ab \n\r漢]{0,4}", 1..20),
        ) {
            let mut page = Page::new("");
            for text in &texts {
                page.push(&ReplyToken { id: 0, text: text.clone(), logprobs: Default::default() });
                page.lay_out(5);
            }
            prop_assert_eq!(&page.rows, &wrap::rows(&page.text, 5));
            for cursor in 0..texts.len() {
                let line = page.line(page.row_of(cursor), cursor, &Theme::colorless());
                prop_assert!(line.iter().any(|span| span.style.add_modifier.contains(Modifier::REVERSED)));
                prop_assert!(page.step_rows(cursor, 1) > cursor || cursor + 1 == texts.len());
                prop_assert!(page.step_rows(cursor, -1) < cursor || cursor == 0);
            }
        }
    }
}
