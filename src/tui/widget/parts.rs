//! Small pieces that many parts of the screen draw with.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType};

use super::wrap;
use crate::tui::theme::Theme;

pub fn bordered(style: Style) -> Block<'static> {
    Block::bordered().border_type(BorderType::Rounded).border_style(style)
}

/// `left` and `right` at the two ends of a row. If both do not fit, `right` is left out.
pub fn spread<'a>(left: impl Into<Line<'a>>, right: impl Into<Line<'a>>, width: usize) -> Line<'a> {
    let mut left = left.into();
    let right = right.into();
    if let Some(gap @ 1..) = width.checked_sub(left.width() + right.width()) {
        left.spans.push(" ".repeat(gap).into());
        left.spans.extend(right.spans);
    }
    left
}

/// As many whole hints as fit, each a key and what it does.
pub fn hints<K: AsRef<str>>(hints: Vec<(K, &str)>, width: usize, theme: &Theme) -> Line<'static> {
    let mut line = Line::default();
    for (key, meaning) in hints {
        let meaning = if meaning.is_empty() { String::new() } else { format!(" {meaning}") };
        if line.width() + wrap::width(key.as_ref()) + wrap::width(&meaning) > width {
            break;
        }
        line.push_span(Span::styled(key.as_ref().to_owned(), theme.accent));
        line.push_span(Span::styled(meaning + "  ", theme.muted));
    }
    line
}

/// A track that is filled to `fraction`. Its two parts differ in weight too, so it reads without colour.
pub fn bar(fraction: f64, width: usize, style: Style, theme: &Theme) -> [Span<'static>; 2] {
    let filled = (fraction.clamp(0.0, 1.0) * width as f64).ceil() as usize;
    [Span::styled("━".repeat(filled), style), Span::styled("─".repeat(width - filled), theme.faint)]
}

pub fn slider(fraction: f32, width: usize, theme: &Theme) -> [Span<'static>; 2] {
    let knob = (fraction.clamp(0.0, 1.0) * (width - 1) as f32).round() as usize;
    [Span::styled("━".repeat(knob) + "●", theme.accent), Span::styled("─".repeat(width - 1 - knob), theme.faint)]
}

/// Draws a thumb over the border in `track`, for a list of `total` rows that shows as many as the track is tall.
pub fn scrollbar(frame: &mut Frame, track: Rect, first: usize, total: usize, theme: &Theme) {
    let track = track.intersection(frame.area());
    let height = usize::from(track.height);
    if total > height && height > 0 {
        let length = (height * height / total).max(1);
        for row in track.rows().skip(first * (height - length) / (total - height)).take(length) {
            frame.render_widget(Span::styled("┃", theme.accent), row);
        }
    }
}
