//! The panel, folded into one line.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::{choices, context, is_focused, per_pass, rate};
use crate::tui::state::{KNOBS, Knob, State};
use crate::tui::theme::Theme;
use crate::tui::widget::{parts, wrap};

const SLIDER: usize = 7;

pub fn status_line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let now = state.sampling();
    let fact = |label: &str, value: &str| {
        [Span::styled(format!("{label} "), theme.muted), wrap::visible(value).into_owned().into(), "  ".into()]
    };
    let gauges = |label: &str| {
        let unit = Span::styled(format!(" tok/s  {label}"), theme.muted);
        Line::from(vec![rate(state, theme), unit, context(state).0.into()])
    };
    if is_focused(state) {
        let knob = |(index, knob): (usize, &Knob)| match index == state.knob {
            true => chosen(knob, state, theme),
            false => fact(knob.label, &value(knob, state)).into_iter().collect(),
        };
        let line = |is_shown: &dyn Fn(&Knob) -> bool| -> Line {
            KNOBS.iter().enumerate().filter(|&(index, it)| index == state.knob || is_shown(it)).flat_map(knob).collect()
        };
        let fits = |left: &Line| left.width() + gauges("context ").width() < width;
        let fuller = [line(&|_| true), line(&|knob| !knob.is_off(&now)), line(&|knob| knob.off.is_none())]
            .into_iter()
            .find(fits);
        let left = fuller.unwrap_or_else(|| line(&|_| false));
        return parts::spread(left, gauges("context "), width);
    }

    let (always, others): (Vec<_>, Vec<_>) = KNOBS.iter().partition(|knob| knob.off.is_none());
    let others = others.iter().filter(|knob| !knob.is_off(&now)).map(|knob| (knob.label, value(knob, state)));
    let others: Vec<_> = others.chain(choices(state)).collect();
    let line = |labels: [&str; 3], others: &[(&str, String)]| {
        let mut left: Line =
            always.iter().zip(labels).flat_map(|(knob, label)| fact(label, &value(knob, state))).collect();
        left.extend(others.iter().flat_map(|(label, value)| fact(label, value)));
        (left, gauges(labels[2]))
    };
    let fuller = (0..=others.len()).rev().map(|count| line(["temperature", "top-p", "context "], &others[..count]));
    let fullest = per_pass(state).map(|tokens| {
        let (left, mut right) = line(["temperature", "top-p", "context "], &others);
        right.spans.splice(..0, [tokens.into(), Span::styled(" tok/pass  ", theme.muted)]);
        (left, right)
    });
    let mut choices = fullest.into_iter().chain(fuller).chain([line(["temp", "top-p", "ctx "], &[])]);
    match choices.find(|(left, right)| left.width() + right.width() < width) {
        Some((left, right)) => parts::spread(left, right, width),
        None => {
            let (left, right) = line(["t", "p", ""], &[]);
            left.into_iter().chain(right).collect()
        }
    }
}

/// The knob that the arrows adjust.
fn chosen(knob: &Knob, state: &State, theme: &Theme) -> Line<'static> {
    let now = state.sampling();
    let text = format!("{} {}", knob.label, value(knob, state));
    let mut line = Line::from(vec![Span::styled(text, theme.selection).bold(), " ".into()]);
    line.extend(parts::slider((knob.position)((knob.value)(&now)), SLIDER, theme));
    line + Span::from(" ")
}

fn value(knob: &Knob, state: &State) -> String {
    if state.applies(knob) { knob.text(&state.sampling()) } else { "n/a".into() }
}
