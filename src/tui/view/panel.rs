//! The settings and the gauges: as cards beside the chat, or folded into one line.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Paragraph};

use super::parts;
use crate::tui::state::State;
use crate::tui::theme::Theme;
use crate::tui::wrap;

pub const WIDTH: u16 = 35;
/// Enough for the cards that the status line stands in for.
pub const HEIGHT: u16 = 15;
const INSIDE: usize = WIDTH as usize - 4;
const LABEL: usize = 12;
/// Where the slider ends. The keys go further.
const HOT: f32 = 2.0;
const UNKNOWN: &str = "–";

type Card = (&'static str, fn(&State, &Theme) -> Vec<Line<'static>>);

/// From the top. Those that do not fit, or have nothing to say, are left out.
const CARDS: &[Card] = &[("Sampling", sampling), ("Speed", speed), ("Model", model)];

pub fn draw(frame: &mut Frame, area: Rect, state: &State, theme: &Theme) {
    let mut y = area.y + 1;
    for (title, lines) in CARDS.iter().filter(|_| !area.is_empty()) {
        let lines = lines(state, theme);
        let card = Rect { y, height: lines.len() as u16 + 2, ..area };
        if !lines.is_empty() && card.bottom() <= area.bottom() {
            let title = Span::styled(format!(" {title} "), Style::reset().bold());
            let block = parts::bordered(theme.faint).title(title).padding(Padding::horizontal(1));
            frame.render_widget(Paragraph::new(lines).block(block), card);
            y = card.bottom();
        }
    }
}

fn row(label: &str, value: String, theme: &Theme) -> Line<'static> {
    let value = wrap::clip(&value, INSIDE - label.len() - 1);
    parts::spread(Span::styled(label.to_owned(), theme.muted), value, INSIDE)
}

fn sampling(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let slider = |label: &str, value: f32, fraction: f32| {
        let mut line = Line::from(Span::styled(format!("{label:LABEL$}"), theme.muted));
        let value = format!(" {:>5}", decimal(value));
        line.extend(parts::slider(fraction, (INSIDE - LABEL).saturating_sub(value.len()).max(1), theme));
        line + Span::from(value).bold()
    };
    let now = state.sampling();
    let mut lines =
        vec![slider("temperature", now.temperature, now.temperature / HOT), slider("top-p", now.top_p, now.top_p)];
    lines.extend(other_settings(state).into_iter().map(|(label, value)| row(label, value, theme)));
    lines
}

/// Those that are switched on.
fn other_settings(state: &State) -> Vec<(&'static str, String)> {
    let now = state.sampling();
    let settings = [
        (now.top_k > 0).then(|| ("top-k", now.top_k.to_string())),
        (now.min_p > 0.0).then(|| ("min-p", decimal(now.min_p))),
        (now.repeat_penalty != 1.0).then(|| ("repeat penalty", decimal(now.repeat_penalty))),
        state.fixed_seed().map(|seed| ("seed", seed.to_string())),
    ];
    settings.into_iter().flatten().collect()
}

fn speed(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let first_token = state.gauges.first_token.map_or(UNKNOWN.into(), |wait| match wait.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", wait.as_secs_f32()),
    });
    let (used, fraction) = context(state);
    let style = if fraction > 0.75 { theme.warning } else { theme.accent };
    vec![
        Line::from(vec![rate(state, theme), Span::styled(" tok/s", theme.muted)]),
        row("first token", first_token, theme),
        row("context", used, theme),
        Line::from_iter(parts::bar(fraction, INSIDE, style, theme)),
    ]
}

fn model(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let Some(model) = &state.model else { return Vec::new() };
    let mut lines = wrap::lines(&model.name, INSIDE, Style::new());
    lines.extend(wrap::lines(&format!("{} · {}", model.weights, model.device), INSIDE, theme.muted));
    lines
}

pub fn status_line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let now = state.sampling();
    let fact = |label: &str, value: String| [Span::styled(format!("{label} "), theme.muted), value.into(), "  ".into()];
    let line = |labels: [&str; 3], others: &[(&str, String)]| {
        let mut left = Line::from_iter(fact(labels[0], decimal(now.temperature)));
        left.extend(fact(labels[1], decimal(now.top_p)));
        left.extend(others.iter().flat_map(|(label, value)| fact(label, value.clone())));
        let unit = Span::styled(format!(" tok/s  {}", labels[2]), theme.muted);
        (left, Line::from(vec![rate(state, theme), unit, context(state).0.into()]))
    };
    let (others, names) = (other_settings(state), ["temperature", "top-p", "context "]);
    let fuller = (0..=others.len()).rev().map(|count| line(names, &others[..count]));
    let mut choices = fuller.chain([line(["temp", "top-p", "ctx "], &[])]);
    match choices.find(|(left, right)| left.width() + right.width() < width) {
        Some((left, right)) => parts::spread(left, right, width),
        None => {
            let (left, right) = line(["t", "p", ""], &[]);
            left.into_iter().chain(right).collect()
        }
    }
}

/// Two decimals, or as many as the value has.
fn decimal(value: f32) -> String {
    Some(format!("{value:.2}")).filter(|text| text.parse() == Ok(value)).unwrap_or_else(|| value.to_string())
}

fn rate(state: &State, theme: &Theme) -> Span<'static> {
    let text = match state.gauges.tokens_per_second {
        None => UNKNOWN.into(),
        Some(rate @ ..100.0) => format!("{rate:.1}"),
        Some(rate) => format!("{rate:.0}"),
    };
    Span::styled(text, if state.turn.is_some() { theme.good.bold() } else { Style::new().bold() })
}

/// Such as `612/8192`, and the same as a fraction.
fn context(state: &State) -> (String, f64) {
    let used = state.gauges.fit.prompt_tokens;
    match &state.model {
        Some(model) => {
            (format!("{}/{}", used.min(model.context), model.context), used as f64 / model.context.max(1) as f64)
        }
        None => (format!("{used}/{UNKNOWN}"), 0.0),
    }
}
