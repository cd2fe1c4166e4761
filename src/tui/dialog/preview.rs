//! A preview of a stored conversation: the first rows of a few of its messages.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span, Text};

use crate::chat::Id;
use crate::chat::store::Stored;
use crate::text::{Message, Role};
use crate::tui::theme::Theme;
use crate::tui::widget::markdown::{Body, RenderOptions, folded};

const LABEL_WIDTH: usize = 11;
/// These two limits are enough to fill any screen, and keep the preview of a long conversation fast.
const MAX_MESSAGES: usize = 40;
const MAX_BYTES: usize = 4000;
/// From this height on, a blank row separates the messages.
const ROOMY: usize = 10;

#[derive(Default)]
pub struct Preview(Vec<Excerpt>);

struct Excerpt {
    /// `None` for a draft.
    role: Option<Role>,
    start: Message,
    body: Body,
}

impl Preview {
    /// Starts at the turn of the matching message, on whichever branch it is, or else at the first message.
    pub fn of(Stored { conversation, drafts, .. }: &Stored, matched: Option<Id>) -> Self {
        let mut conversation = conversation.clone();
        if let Some(id) = matched.filter(|&id| conversation.path().all(|node| node.id != id)) {
            conversation.select(id);
        }
        let depth = conversation.path().position(|node| Some(node.id) == matched).unwrap_or(0);
        let start = conversation.path().take(depth + 1).rposition(|node| node.message.role == Role::User).unwrap_or(0);
        let said = conversation.path().skip(start).map(|node| (Some(node.message.role), &node.message));
        let unsent = drafts.iter().flat_map(|(_, draft)| draft.messages()).map(|message| (None, message));
        let excerpt = |(role, message): (Option<Role>, &Message)| {
            let text = if message.role == Role::Assistant { message.text() } else { folded(message) };
            let start = Message::new(message.role, &text[..text.floor_char_boundary(MAX_BYTES)]);
            Excerpt { role, start, body: Body::default() }
        };
        Self(said.chain(unsent).take(MAX_MESSAGES).map(excerpt).collect())
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect, theme: &Theme) {
        let width = usize::from(area.width).saturating_sub(LABEL_WIDTH);
        let height = usize::from(area.height);
        let rows = self.0.iter_mut().flat_map(|excerpt| {
            let mut rows = excerpt.rows(width.max(1), (height / 2).max(2), theme);
            rows.extend((height >= ROOMY && !rows.is_empty()).then(Line::default));
            rows
        });
        frame.render_widget(Text::from_iter(rows.take(height)), area);
    }
}

impl Excerpt {
    fn rows(&mut self, width: usize, most: usize, theme: &Theme) -> Vec<Line<'static>> {
        let is_markdown = self.role == Some(Role::Assistant);
        self.body.update(
            &self.start,
            &RenderOptions { width, theme, is_markdown, is_streaming: false, thinking_open: false },
        );
        let (name, style) = match self.role {
            Some(Role::Assistant) => ("Assistant", theme.assistant),
            Some(_) => ("You", theme.user),
            None => ("Draft", theme.warning),
        };
        let mut filled = self.body.rows().iter().filter(|row| row.width() > 0);
        let shown: Vec<_> = filled.by_ref().take(most).collect();
        let cut_at = filled.next().map(|_| most - 1);
        let labelled = |(at, row): (usize, &Line<'static>)| {
            let label = if at == 0 {
                name
            } else if Some(at) == cut_at {
                "        …"
            } else {
                ""
            };
            let label = Span::styled(format!("{label:LABEL_WIDTH$}"), style.bold());
            // A code block's background is the style of its whole row. Move it to the spans, so that it does not extend
            // under the label.
            let background = Span::raw(" ".repeat(width.saturating_sub(row.width())));
            let spans = row.iter().cloned().chain([background]).map(|span| {
                let style = row.style.patch(span.style);
                span.style(style)
            });
            Line::from_iter([label].into_iter().chain(spans))
        };
        shown.into_iter().enumerate().map(labelled).collect()
    }
}
