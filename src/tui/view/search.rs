//! The box of a search, in the draft's place.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Padding;

use crate::tui::theme::Theme;
use crate::tui::widget::parts;
use crate::tui::widget::transcript::Search;

pub fn draw(frame: &mut Frame, area: Rect, search: &mut Search, has_focus: bool, theme: &Theme) {
    let count = match search.count() {
        _ if search.needle.trim().is_empty() => Line::default(),
        (_, 0) => Line::styled(" no match ", theme.warning),
        (current, all) => Line::raw(format!(" {current} of {all} ")),
    };
    let border = parts::bordered(theme.accent).title(" Find ".bold()).title(count.right_aligned());
    let border = border.padding(Padding::horizontal(1));
    search.query.draw(frame, border.inner(area), "Words in this conversation", has_focus, theme);
    frame.render_widget(border, area);
}
