//! Finding texts by a few of their letters, as fzf does.

use std::cmp::Reverse;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::style::Style;
use ratatui::text::Span;
use unicode_segmentation::UnicodeSegmentation;

use super::wrap;

pub struct Found {
    /// The text's index among those that were searched.
    pub index: usize,
    /// Which of its graphemes matched.
    pub matched: Vec<u32>,
}

/// The texts that hold the letters of each word of `query`, best first. Equals keep their order.
pub fn rank<S: AsRef<str>>(query: &str, texts: impl IntoIterator<Item = S>) -> Vec<Found> {
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut config = Config::DEFAULT;
    config.prefer_prefix = true;
    let mut matcher = Matcher::new(config);
    let mut buffer = Vec::new();
    let score = |(index, text): (usize, S)| {
        let mut matched = Vec::new();
        let score = pattern.indices(Utf32Str::new(text.as_ref(), &mut buffer), &mut matcher, &mut matched)?;
        Some((score, Found { index, matched }))
    };
    let mut scored: Vec<_> = texts.into_iter().enumerate().filter_map(score).collect();
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().map(|(_, found)| found).collect()
}

/// `text` clipped to `width`, with what matched underlined. It starts `skipped` graphemes into the searched text.
pub fn highlight(text: &str, skipped: usize, matched: &[u32], width: usize, style: Style) -> Vec<Span<'static>> {
    let span = |(grapheme, index): (&str, u32)| {
        Span::styled(grapheme.to_owned(), if matched.contains(&index) { style.bold().underlined() } else { style })
    };
    wrap::clip(text, width).graphemes(true).zip(skipped as u32..).map(span).collect()
}
