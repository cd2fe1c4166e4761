//! Draws the state. This file divides the screen, and each submodule draws one part.

mod activity;
mod draft;
mod footer;
mod panel;
mod search;
mod welcome;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::Padding;

use super::action::shortcut;
use super::state::{Focus, State};
use super::theme::Theme;
use super::widget::regions::{Regions, Target};
use super::widget::transcript::{Source, Writing};
use super::widget::{parts, wrap};
use crate::chat::Turn;

/// The narrowest screen that has a side panel.
const WIDE: u16 = 100;
/// A screen narrower than this has no side margins.
const CRAMPED: u16 = 40;

/// Needs the state mutable only for what depends on the size of the screen: wrapped rows and scroll positions.
pub fn draw(frame: &mut Frame, state: &mut State, theme: &Theme) {
    let screen = frame.area();
    let has_panel = screen.width >= WIDE && screen.height >= panel::HEIGHT + 2 && !state.panel_folded;
    let [header, body, status, footer] =
        screen.layout(&Layout::vertical([Length(1), Fill(1), Length((!has_panel).into()), Length(1)]));
    let [chat, side] = body.layout(&Layout::horizontal([Fill(1), Length(if has_panel { panel::WIDTH } else { 0 })]));

    state.refresh_search();
    state.mouse.regions = Regions::default();
    draw_header(frame, inset(header, 1), state, theme);
    draw_chat(frame, chat, state, theme);
    frame.render_widget(panel::status_line(state, inset(status, 1).width.into(), theme), inset(status, 1));

    // Dialogs do not cover the panel, because the sampling keys still work while they are open.
    for dialog in &mut state.dialogs {
        if dialog.scheme().is_none() {
            frame.buffer_mut().set_style(chat, theme.faint.not_bold());
        }
        dialog.draw(frame, chat, theme);
        state.mouse.regions = dialog.regions();
    }
    let mut regions = std::mem::take(&mut state.mouse.regions);
    panel::draw(frame, side, state, theme, &mut regions);
    let hints = footer::line(state, inset(footer, 1).width.into(), theme);
    regions.add_hints(&hints, inset(footer, 1));
    state.mouse.regions = regions;
    frame.render_widget(hints, inset(footer, 1));
}

/// Returns the terminal's title. It holds no text from the conversation, because window managers and tmux keep titles.
pub fn window_title(state: &State) -> String {
    state.model.as_ref().map_or("llamatty".into(), |model| format!("llamatty · {}", wrap::clip(&model.name, 60)))
}

fn inset(area: Rect, columns: u16) -> Rect {
    if area.width < CRAMPED { area } else { area.inner(Margin::new(columns, 0)) }
}

fn draw_header(frame: &mut Frame, area: Rect, state: &State, theme: &Theme) {
    let mut left = Line::from(Span::styled("llamatty", theme.accent.bold()));
    // Before the model's name, so that no narrow screen cuts it off.
    if let Some(remote) = state.remote() {
        left.push_span(" ");
        left.push_span(Span::styled(format!(" ↗ {} ", remote.host), theme.warning.reversed()));
    }
    if let Some(model) = &state.model {
        left.push_span(Span::styled(" · ", theme.muted));
        left.push_span(wrap::visible(&model.name).into_owned());
        let device = if model.is_on_gpu() { " · GPU" } else { "" };
        left.push_span(Span::styled(format!(" {}{device}", model.weights), theme.muted));
    }
    let room = usize::from(area.width).saturating_sub(left.width() + 4);
    let title = state.conversation.title().filter(|_| room >= 12).unwrap_or_default();
    frame.render_widget(
        parts::spread(left, Span::styled(wrap::clip(&title, room), theme.muted), area.width.into()),
        area,
    );
}

fn draw_chat(frame: &mut Frame, area: Rect, state: &mut State, theme: &Theme) {
    let has_focus = state.dialogs.is_empty() && state.focus == Focus::Draft;
    let border = parts::bordered(if has_focus { theme.accent } else { theme.faint }).padding(Padding::horizontal(1));
    let most = if state.search.is_some() { 1 } else { usize::from(area.height / 3).max(1) };
    let draft_rows = state.draft.height(border.inner(area).width).min(most) as u16;
    let activity = activity::lines(state, inset(area, 2).width.into(), theme);
    let activity_rows = activity.len().min(usize::from(area.height / 2)) as u16;
    let [transcript, gap, notes, draft] =
        area.layout(&Layout::vertical([Fill(1), Length(1), Length(activity_rows), Length(draft_rows + 2)]));

    let text = Rect { y: transcript.y + 1, height: transcript.height.saturating_sub(1), ..inset(transcript, 2) };
    if state.conversation.last().is_none() && state.dialogs.is_empty() && state.completion.offers.is_empty() {
        welcome::draw(frame, text, state, theme);
    }
    let State { conversation, turn, gauges, .. } = state;
    let source = Source {
        conversation,
        writing: turn.as_ref().map(|&Turn { message, progress, .. }| Writing { message, progress }),
        dropped: gauges.fit.dropped,
        model: state.model.as_ref(),
        search: state.search.as_ref(),
        thinking_open: state.appearance.thinking_open,
        theme,
    };
    if !state.transcript.draw(frame, text, &source, &mut state.mouse.regions) {
        let more = format!("↓ more below · {} returns", shortcut("end"));
        frame.render_widget(Line::styled(more, theme.accent).centered(), gap);
        state.mouse.regions.add(gap, Target::Hint("/end".into()));
    }
    frame.render_widget(Text::from(activity), inset(notes, 2));

    if let Some(search) = &mut state.search {
        return search::draw(frame, draft, search, state.dialogs.is_empty(), theme);
    }
    state.mouse.regions.add(draft, Target::Text(border.inner(draft).as_position()));
    let placeholder = match &state.model {
        _ if state.turn.is_some() || state.loading.is_some() => "Type ahead; your message will wait its turn",
        Some(model) if !model.chats => "Begin a text for the model to continue, or just press Enter",
        _ => "Ask anything, or type / for commands",
    };
    state.draft.draw(frame, border.inner(draft), placeholder, has_focus, theme);
    let destination = state.remote().map(|remote| format!(" ↗ sends to {} ", remote.host));
    frame.render_widget(
        border.title(Line::styled(destination.unwrap_or_default(), theme.warning).right_aligned()),
        draft,
    );
    state.draft.draw_scrollbar(frame, draft::right_border(draft), theme);
    draft::draw_completion(
        frame,
        Rect { height: notes.y - area.y, ..area },
        &state.completion,
        theme,
        &mut state.mouse.regions,
    );
}
