//! What is drawn around the draft: its attached files, and the completion popup.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Clear, Padding};

use crate::files::si;
use crate::tui::action::shortcut;
use crate::tui::state::{Chip, Completion, Offer, State};
use crate::tui::theme::Theme;
use crate::tui::widget::fuzzy::highlight;
use crate::tui::widget::regions::Regions;
use crate::tui::widget::{parts, wrap};

const POPUP_ROWS: usize = 8;
const CHIP_ROWS: usize = 3;
const NAME_WIDTH: usize = 32;

/// The rows just above the draft.
pub fn notes(state: &State, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let files = &state.attachments;
    let cost = |chip: &Chip| chip.tokens.map_or_else(|| si(chip.file.text.len() as u64), |n| format!("{n} tokens"));
    let read = files.chips.iter().map(|chip| (&chip.file.name, cost(chip)));
    let mut lines: Vec<Line> = Vec::new();
    for (name, cost) in read.chain(files.reading.iter().map(|(_, path)| (path, "reading…".into()))) {
        let name = wrap::clip_start(name, NAME_WIDTH.min(width.saturating_sub(cost.len() + 6)));
        let chip = [
            Span::styled(format!(" ≡ {name} "), theme.user.reversed()),
            Span::styled(format!(" {cost}  "), theme.muted),
        ];
        match lines.last_mut().filter(|line| line.width() + chip[0].width() + chip[1].width() <= width) {
            Some(line) => line.extend(chip),
            None => lines.push(Line::from_iter(chip)),
        }
    }
    let hidden: usize = lines.drain(..lines.len().saturating_sub(CHIP_ROWS)).map(|line| line.spans.len() / 2).sum();
    if let Some(last) = lines.pop() {
        lines.push(parts::spread(last, Span::styled(format!("{} removes", shortcut("detach")), theme.muted), width));
    }
    if hidden > 0 {
        lines.insert(0, Line::styled(format!("{hidden} more attached, and"), theme.muted));
    }
    let tokens: usize = files.chips.iter().filter_map(|chip| chip.tokens).sum();
    if let Some(model) = state.model.as_ref().filter(|model| (1..=tokens).contains(&model.context)) {
        let words = format!("{tokens} tokens are attached, and the context holds only {}.", model.context);
        lines.extend(wrap::lines(&words, width, theme.warning));
    }
    lines
}

/// Draws the popup at the bottom of `area`, if it is open.
pub fn draw_completion(frame: &mut Frame, area: Rect, completion: &Completion, theme: &Theme, regions: &mut Regions) {
    let Completion { offers, selected, .. } = completion;
    let rows = offers.len().min(POPUP_ROWS).min(area.height.saturating_sub(2).into());
    if rows == 0 {
        return;
    }
    let popup = Rect { y: area.bottom() - rows as u16 - 2, height: rows as u16 + 2, ..area };
    let border = parts::bordered(theme.faint).padding(Padding::horizontal(1));
    let inside = border.inner(popup);
    let width = usize::from(inside.width);
    let labels = offers.iter().map(|offer| wrap::width(&offer.label)).max().unwrap_or(0).min(width * 2 / 3);
    // Keep the selection in the middle, so that the next offers are visible.
    let first = selected.saturating_sub(rows / 2).min(offers.len() - rows);
    let line = |(place, offer): (usize, &Offer)| {
        let (mark, name, about) = if place == *selected {
            ("▸ ", theme.accent.bold(), Style::new())
        } else {
            ("  ", theme.user, theme.muted)
        };
        let mut line = Line::from(Span::styled(mark, name));
        line.extend(highlight(&offer.label, 0, &offer.matched, labels, name));
        line.push_span(" ".repeat((labels + 4).saturating_sub(line.width())));
        let room = width.saturating_sub(line.width() + wrap::width(&offer.keys) + 1);
        line.push_span(Span::styled(wrap::clip(&offer.about, room), about));
        parts::spread(line, Span::styled(offer.keys.clone(), theme.muted), width)
    };
    regions.cover(Regions::of_items(inside.rows(), first, *selected));
    frame.render_widget(Clear, popup);
    frame.render_widget(border, popup);
    frame.render_widget(Text::from_iter(offers.iter().enumerate().skip(first).take(rows).map(line)), inside);
    parts::scrollbar(frame, right_border(popup), first, offers.len(), theme);
}

pub fn right_border(area: Rect) -> Rect {
    Rect { x: area.right().saturating_sub(1), width: 1, ..area.inner(Margin::new(0, 1)) }
}
