//! The status rows just above the draft: a download, the queue, and the latest notice.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::files::si;
use crate::task::{Progress, Stage};
use crate::tui::state::{HistoryMode, Loading, Notice, State, Tone};
use crate::tui::theme::Theme;
use crate::tui::widget::{parts, wrap};

const QUEUE_ROWS: usize = 3;

pub fn lines(state: &State, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = state.loading.iter().flat_map(|load| loading(load, width, theme)).collect();
    lines.extend(state.queue.iter().take(QUEUE_ROWS).map(|message| {
        let files = message.files().map(|file| format!("≡ {}  ", file.name));
        let start: String = files.chain([message.text().chars().take(width).collect()]).collect();
        Line::from(vec![Span::styled("queued  ", theme.user), wrap::clip(&start, width.saturating_sub(8)).into()])
    }));
    if state.queue.len() > QUEUE_ROWS {
        lines.push(Line::styled(format!("        and {} more", state.queue.len() - QUEUE_ROWS), theme.muted));
    }
    lines.extend(history_status(state, width, theme));
    lines.extend(state.notice.iter().flat_map(|shown| notice(shown, width, theme)));
    lines.extend(super::draft::notes(state, width, theme));
    lines
}

/// Says that the chat is private, that it is not being saved, or where a new history file is.
fn history_status(state: &State, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let history = &state.history;
    let (text, style) = match (history.mode, &history.write_error, &history.new_file) {
        (HistoryMode::Private, ..) => ("Private: nothing is being stored.".into(), theme.warning),
        (HistoryMode::Off, ..) if state.resumable().is_some() => {
            ("Not saving: the settings say history = false.".into(), theme.warning)
        }
        (_, Some(write_error), _) => (format!("Not saving: {write_error}."), theme.warning),
        (.., Some(path)) if state.conversation.last().is_none() => {
            (format!("History is kept in {}; /private stores nothing.", path.display()), theme.muted)
        }
        _ => return Vec::new(),
    };
    wrap::lines(&text, width, style)
}

fn loading(loading: &Loading, width: usize, theme: &Theme) -> [Line<'static>; 2] {
    let Progress { stage, done, total } =
        loading.progress.unwrap_or(Progress { stage: Stage::Loading, done: 0, total: 0 });
    let fraction = done as f64 / total.max(1) as f64;
    let mut facts = vec![format!("{:.0}%", (fraction * 100.0).floor())];
    if stage == Stage::Downloading {
        facts = vec![format!("{} of {}", si(done), si(total))];
        if let Some(rate) = loading.rate() {
            facts.extend([format!("{}/s", si(rate as u64)), time_left(total.saturating_sub(done) as f64 / rate)]);
        }
    }
    let facts = facts.join(" · ");
    let name = loading.model.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or_default();
    let what = match stage {
        Stage::Downloading => format!("Downloading {name}"),
        Stage::Uploading => format!("Loading {name} onto the GPU"),
        Stage::Loading | Stage::Prefill => format!("Loading {name}"),
    };
    let what = wrap::clip(&what, width.saturating_sub(wrap::width(&facts) + 2));
    [
        parts::spread(what, Span::styled(facts, theme.muted), width),
        Line::from_iter(parts::bar(fraction, width, theme.accent, theme)),
    ]
}

fn time_left(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..90 => format!("{seconds} s left"),
        seconds @ ..5400 => format!("{} min left", seconds.div_ceil(60)),
        _ => format!("{:.1} h left", seconds / 3600.0),
    }
}

fn notice(notice: &Notice, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let (mark, mark_style, style) = match notice.tone {
        Tone::Plain => ("• ", theme.accent, Style::new()),
        Tone::Success => ("✓ ", theme.good, Style::new()),
        Tone::Warning => ("! ", theme.warning, theme.warning),
        Tone::Error => ("✗ ", theme.error, theme.error),
    };
    let mut lines = wrap::lines(&notice.text, width.saturating_sub(2), style);
    for (row, line) in lines.iter_mut().enumerate() {
        line.spans.insert(0, Span::styled(if row == 0 { mark } else { "  " }, mark_style));
    }
    lines
}
