//! The settings and the gauges: as cards beside the chat, or folded into one line.

mod status;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Paragraph};
pub use status::status_line;

use crate::chat::ReplyToken;
use crate::tui::state::{Focus, KNOBS, Knob, State};
use crate::tui::theme::Theme;
use crate::tui::widget::logprobs::Chart;
use crate::tui::widget::regions::{Regions, Target};
use crate::tui::widget::{parts, wrap};

pub const WIDTH: u16 = 35;
/// The least height that fits the cards which replace the status line.
pub const HEIGHT: u16 = 17;
const INSIDE: usize = WIDTH as usize - 4;
const LABEL: usize = 12;
/// The usual width of a slider's value, including the space before it.
const VALUE: usize = 6;
const UNKNOWN: &str = "–";
const UNAVAILABLE: &str = "unavailable";
/// The rows that a card's border takes.
const BORDER: usize = 2;
/// The heights of the logprobs chart: the minimum, enough to show the cutoff line, and the maximum.
const CHART: (usize, usize, usize) = (3, 7, 13);
const TALLEST_SPARKLINE: usize = 2;
/// A position counts as uncertain if its likeliest token has less than this probability.
const UNCERTAIN: f32 = 0.7;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, theme: &Theme, regions: &mut Regions) {
    if area.is_empty() {
        return;
    }
    let area = Rect { y: area.y + 1, height: area.height - 1, ..area };
    let mut knobs = sampling(state, is_focused(state), theme);
    let all_knobs = sampling(state, true, theme);
    let mut model = model(state, theme);

    // Spare rows go to what matters most first.
    let least = knobs.len() + speed(state, 0, theme).len() + 2 * BORDER;
    let mut spare = usize::from(area.height).saturating_sub(least);
    let mut grant = |least: usize, most: usize| {
        let rows = if spare >= least { spare.min(most) } else { 0 };
        spare -= rows;
        rows
    };
    let shows_passes = grant(1, 1) > 0;
    let mut chart = grant(CHART.0 + BORDER, CHART.1 + BORDER);
    let shows_all = grant(all_knobs.len() - knobs.len(), all_knobs.len() - knobs.len()) > 0 || is_focused(state);
    if shows_all {
        knobs = all_knobs;
    }
    chart += grant(0, if chart > 0 { CHART.2 - CHART.1 } else { 0 });
    if model.is_empty() || grant(model.len() + BORDER, model.len() + BORDER) == 0 {
        model.clear();
    }
    let mut speed = speed(state, grant(2, TALLEST_SPARKLINE), theme);
    if shows_passes {
        speed.insert(
            speed.len() - 2,
            row(
                "tokens per pass",
                per_pass(state).unwrap_or(state.remote().map_or(UNKNOWN, |_| UNAVAILABLE).into()),
                theme,
            ),
        );
    }

    let fitting = |lines: &[Line]| Length(if lines.is_empty() { 0 } else { (lines.len() + BORDER) as u16 });
    let areas: [Rect; 4] = area.layout(&Layout::vertical([fitting(&knobs), Fill(1), fitting(&speed), fitting(&model)]));
    for ((knob, _), row) in shown_knobs(state, shows_all).zip(areas[0].inner(Margin::new(2, 1)).rows()) {
        let track = Rect { x: row.x + LABEL as u16, width: (INSIDE - LABEL - VALUE) as u16, ..row };
        regions.add(row, Target::Slider { knob, track });
    }
    let logprobs = next_token(state, usize::from(areas[1].height).saturating_sub(BORDER), theme);
    let cards = [("Sampling", knobs), ("Next token", logprobs), ("Speed", speed), ("Model", model)];
    for ((title, lines), card) in cards.into_iter().zip(areas) {
        if !lines.is_empty() && (card != areas[1] || chart > 0) {
            let border = if card == areas[0] && is_focused(state) { theme.accent } else { theme.faint };
            let title = Span::styled(format!(" {title} "), Style::reset().bold());
            let block = parts::bordered(border).title(title).padding(Padding::horizontal(1));
            frame.render_widget(Paragraph::new(lines).block(block), card);
        }
    }
}

fn is_focused(state: &State) -> bool {
    state.focus == Focus::Panel && state.dialogs.is_empty()
}

fn row(label: &str, value: String, theme: &Theme) -> Line<'static> {
    let value = wrap::clip(&value, INSIDE - label.len() - 1);
    parts::spread(Span::styled(label.to_owned(), theme.muted), value, INSIDE)
}

fn shown_knobs(state: &State, shows_all: bool) -> impl Iterator<Item = (usize, &'static Knob)> {
    let now = state.sampling();
    KNOBS.iter().enumerate().filter(move |(_, knob)| shows_all || !knob.is_off(&now))
}

fn sampling(state: &State, shows_all: bool, theme: &Theme) -> Vec<Line<'static>> {
    let now = state.sampling();
    let slider = |(index, knob): (usize, &Knob)| {
        let is_chosen = is_focused(state) && index == state.knob;
        let label = Span::styled(knob.label, if is_chosen { theme.selection.bold() } else { theme.muted });
        if !state.applies(knob) {
            return parts::spread(label, Span::styled(UNAVAILABLE, theme.muted), INSIDE);
        }
        let value = format!(" {:>5}", wrap::clip(&knob.text(&now), INSIDE - LABEL - 2));
        let width = INSIDE - LABEL - wrap::width(&value);
        let mut line = Line::from(vec![label, " ".repeat(LABEL - knob.label.len()).into()]);
        let [filled, empty] = parts::slider((knob.position)((knob.value)(&now)), width, theme);
        line.extend(match knob.is_off(&now) && !is_chosen {
            true => [filled.style(theme.muted), empty, Span::styled(value, theme.muted)],
            false => [filled, empty, value.bold()],
        });
        line
    };
    let knobs = shown_knobs(state, shows_all);
    knobs.map(slider).chain(choices(state).into_iter().map(|(label, value)| row(label, value, theme))).collect()
}

/// The settings that have no slider, if they are set.
fn choices(state: &State) -> Vec<(&'static str, String)> {
    let preset = state.preset.as_ref().filter(|preset| preset.layer != Default::default());
    let preset =
        preset.map(|preset| ("preset", preset.name.clone() + if state.has_sampling_overrides() { "*" } else { "" }));
    state.fixed_seed().map(|seed| ("seed", seed.to_string())).into_iter().chain(preset).collect()
}

/// Draws the logprobs of one position under the current sampling, below the text that precedes it.
fn next_token(state: &State, height: usize, theme: &Theme) -> Vec<Line<'static>> {
    let (depth, index) = state.dialogs.last().and_then(|dialog| dialog.token()).unzip();
    let node = depth.map_or_else(|| state.chosen(), |depth| state.conversation.at(depth));
    let tokens = node.and_then(|node| node.reply.as_ref()).map_or(&[][..], |reply| &reply.tokens);
    // A finished reply shows its last uncertain position. Its final tokens tend to be so certain that no knob would
    // change the chart.
    let is_uncertain =
        |token: &ReplyToken| token.logprobs.top.first().is_some_and(|best| best.logprob.exp() < UNCERTAIN);
    let index = index.or_else(|| state.turn.is_none().then(|| tokens.iter().rposition(is_uncertain))?);
    let index = index.unwrap_or(tokens.len().saturating_sub(1));
    let Some(token) = tokens.get(index).filter(|token| !token.logprobs.top.is_empty()) else {
        let words = match state.remote() {
            Some(_) if !tokens.is_empty() => "Unavailable: the endpoint gave no logprobs.",
            _ => "What the model might say shows here as it writes.",
        };
        return wrap::lines(words, INSIDE, theme.muted);
    };
    let mut lines = Vec::from_iter((height > CHART.0).then(|| preceding_text(&tokens[..index], theme)));
    let chart = Chart { token, sampling: state.sampling(), is_tempered: true, choice: None };
    lines.extend(chart.lines(INSIDE, height - lines.len(), theme));
    lines
}

/// Shows as many of the last `tokens` as fit on one row.
fn preceding_text(tokens: &[ReplyToken], theme: &Theme) -> Line<'static> {
    let mut used = 0;
    let texts = tokens.iter().rev().map(|token| wrap::visible(&token.text)).take_while(|text| {
        used += wrap::width(text);
        used < INSIDE
    });
    let texts: Vec<_> = texts.collect();
    let text: String = texts.iter().rev().map(|text| &**text).collect();
    let start = if tokens.is_empty() { "At the start" } else { ["", "…"][usize::from(texts.len() < tokens.len())] };
    Line::styled(format!("{start}{}", text.trim_start()), theme.muted.italic())
}

/// The sparkline has `rows` of its own, or else stands beside the rate.
fn speed(state: &State, rows: usize, theme: &Theme) -> Vec<Line<'static>> {
    let first_token = state.gauges.first_token.map_or(UNKNOWN.into(), |wait| match wait.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", wait.as_secs_f32()),
    });
    let rate = Line::from(vec![rate(state, theme), Span::styled(" tok/s", theme.muted)]);
    let mut lines = match rows {
        0 => vec![parts::spread(rate, sparkline(state, INSIDE - LABEL, 1, theme).remove(0), INSIDE)],
        _ => [vec![rate], sparkline(state, INSIDE, rows, theme)].concat(),
    };
    let (used, fraction) = context(state);
    let style = if fraction > 0.75 { theme.warning } else { theme.accent };
    let mut gauge = Line::from(Span::styled("context ", theme.muted));
    gauge.extend(parts::bar(fraction, (INSIDE - gauge.width() - 1).saturating_sub(wrap::width(&used)), style, theme));
    lines.extend([row("first token", first_token, theme), parts::spread(gauge, used, INSIDE)]);
    lines
}

/// The latest speeds, from zero to the highest of them, with the newest on the right.
fn sparkline(state: &State, width: usize, rows: usize, theme: &Theme) -> Vec<Line<'static>> {
    const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let speeds = &state.gauges.speeds;
    let shown = || speeds.iter().skip(speeds.len().saturating_sub(width));
    let highest = shown().copied().fold(f64::MIN_POSITIVE, f64::max);
    let line = |row: usize| {
        let eighths = |speed: &f64| (speed / highest * (8 * rows) as f64).ceil() as usize;
        let bars: String = shown().map(|speed| LEVELS[eighths(speed).saturating_sub(8 * row).min(8)]).collect();
        let unmeasured = (if row == 0 { "▁" } else { " " }).repeat(width - shown().len());
        Line::from(vec![Span::styled(unmeasured, theme.faint), Span::styled(bars, theme.good)])
    };
    (0..rows).rev().map(line).collect()
}

fn model(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let Some(model) = &state.model else { return Vec::new() };
    let mut lines = vec![Line::from(wrap::clip(&model.name, INSIDE))];
    lines.extend(wrap::lines(&format!("{} · {}", model.weights, model.device), INSIDE, theme.muted));
    lines
}

fn rate(state: &State, theme: &Theme) -> Span<'static> {
    let text = match state.gauges.tokens_per_second {
        None => UNKNOWN.into(),
        Some(rate @ ..100.0) => format!("{rate:.1}"),
        Some(rate) => format!("{rate:.0}"),
    };
    Span::styled(text, if state.turn.is_some() { theme.good.bold() } else { Style::new().bold() })
}

fn per_pass(state: &State) -> Option<String> {
    state.gauges.tokens_per_pass().map(|tokens| format!("{tokens:.1}"))
}

/// Returns the context in use as text, such as `612/8192`, and as a fraction.
fn context(state: &State) -> (String, f64) {
    let used = state.gauges.fit.prompt_tokens;
    match state.model.as_ref().filter(|model| model.context > 0) {
        Some(model) => {
            (format!("{}/{}", used.min(model.context), model.context), used as f64 / model.context.max(1) as f64)
        }
        None => (format!("{used}/{UNKNOWN}"), 0.0),
    }
}
