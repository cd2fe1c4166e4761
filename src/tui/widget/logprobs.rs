//! One position's likeliest tokens as a bar chart, for the panel and the token view.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::wrap;
use crate::chat::ReplyToken;
use crate::generate::{Chance, Sampling};
use crate::tui::theme::Theme;

const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
const PERCENT: usize = 5;

pub struct Chart<'a> {
    pub token: &'a ReplyToken,
    /// The settings that decide where the cutoff line is drawn.
    pub sampling: Sampling,
    /// Whether the bars show probabilities at that sampling's temperature, rather than at
    /// temperature 1.
    pub is_tempered: bool,
    /// If `Some`, each alternative is shown with its digit, and the inner value is the selected
    /// one.
    pub choice: Option<Option<usize>>,
}

impl Chart<'_> {
    /// Returns at most `height` rows. They always include the selected alternative, or else the
    /// sampled token.
    pub fn lines(&self, width: usize, height: usize, theme: &Theme) -> Vec<Line<'static>> {
        let logprobs = &self.token.logprobs.top;
        let chances = self.token.logprobs.chances(&self.sampling);
        let cut = chances.iter().position(|chance| !chance.survives);
        let sampled = logprobs.iter().position(|alternative| alternative.id == self.token.id);
        // `None` stands for the cutoff line.
        let mut rows: Vec<Option<usize>> = (0..logprobs.len()).map(Some).collect();
        if let Some(cut) = cut {
            rows.insert(cut, None);
        }
        let needed = self.choice.flatten().or(sampled);
        let is_needed_below = needed.is_some() && rows.iter().skip(height).any(|&row| row == needed);
        rows.truncate(height);
        if let Some(last) = rows.last_mut().filter(|_| is_needed_below) {
            *last = needed;
        }
        let line = |row: Option<usize>| match row {
            Some(rank) => self.alternative(rank, chances[rank], Some(rank) == sampled, width, theme),
            None => {
                let words = format!(" {} cut ", self.cutoff_setting(cut.unwrap_or(0)));
                Line::styled(format!("{words:┄^width$}"), theme.warning)
            }
        };
        let mut lines: Vec<_> = rows.into_iter().map(line).collect();
        if lines.len() < height && !self.token.logprobs.rest.is_empty() {
            let named: f32 = (0..logprobs.len()).map(|rank| self.probability(rank, chances[rank])).sum();
            let words = format!("{:1$}all others", "", if self.choice.is_some() { 4 } else { 2 });
            let text = format!("{words:0$}{1:>PERCENT$}", width.saturating_sub(PERCENT), percent(1.0 - named));
            lines.push(Line::styled(text, theme.muted));
        }
        lines
    }

    fn probability(&self, rank: usize, chance: Chance) -> f32 {
        if self.is_tempered { chance.probability } else { self.token.logprobs.top[rank].logprob.exp() }
    }

    /// The first setting, in the order that they apply, to leave out the alternative at `rank`.
    fn cutoff_setting(&self, rank: usize) -> &'static str {
        let survives = |sampling| self.token.logprobs.chances(&sampling)[rank].survives;
        match self.sampling {
            Sampling { temperature: 0.0, .. } => "greedy",
            now if !survives(Sampling { top_p: 1.0, min_p: 0.0, ..now }) => "top-k",
            now if !survives(Sampling { min_p: 0.0, ..now }) => "top-p",
            _ => "min-p",
        }
    }

    fn alternative(&self, rank: usize, chance: Chance, is_sampled: bool, width: usize, theme: &Theme) -> Line<'static> {
        let (text, bar) = match (is_sampled, chance.survives) {
            (true, _) => (Style::new().bold(), theme.accent),
            (false, true) => (Style::new(), theme.user),
            (false, false) => (theme.muted, theme.muted),
        };
        let mut line = Line::default();
        if self.choice.is_some() {
            line.push_span(Span::styled(digit(rank).map_or("  ".into(), |digit| format!("{digit} ")), theme.accent));
        }
        line.push_span(Span::styled(if is_sampled { "▸ " } else { "  " }, theme.accent));
        let room = width.saturating_sub(line.width() + PERCENT + 1);
        let label_width = room * 11 / 20;
        let probability = self.probability(rank, chance);
        let name = wrap::clip(&label(&self.token.logprobs.top[rank].text), label_width);
        let padding = " ".repeat(label_width + 1 - wrap::width(&name));
        let is_chosen = self.choice == Some(Some(rank));
        line.extend([
            Span::styled(name + &padding, if is_chosen { text.patch(theme.selection) } else { text }),
            Span::styled(blocks(probability, room - label_width), bar),
            Span::styled(format!("{:>PERCENT$}", percent(probability)), text),
        ]);
        line
    }
}

/// The key that picks the alternative at `rank`.
pub fn digit(rank: usize) -> Option<char> {
    "1234567890".chars().nth(rank)
}

/// Makes a token's white space visible, because `the` and ` the` are different tokens.
pub fn label(text: &str) -> String {
    text.replace(' ', "·").replace('\n', "↵").replace('\t', "⇥").replace('\r', "␍")
}

pub fn percent(probability: f32) -> String {
    match probability * 100.0 {
        ..0.05 => "0%".into(),
        percent @ ..0.95 => format!("{percent:.1}%"),
        percent => format!("{:.0}%", percent.min(100.0)),
    }
}

/// A bar in eighths of a cell, padded to `width`.
fn blocks(fraction: f32, width: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * (8 * width) as f32).round() as usize;
    format!("{:width$}", "█".repeat(eighths / 8) + EIGHTHS[eighths % 8])
}
