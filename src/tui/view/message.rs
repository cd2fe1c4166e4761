//! One message as rows: a head and a foot that are cheap to make for each frame, and a body that is kept.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::parts;
use crate::chat::{Conversation, Ending, Node};
use crate::task::{Progress, Stage};
use crate::text::Role;
use crate::tui::action::shortcut;
use crate::tui::state::Turn;
use crate::tui::theme::Theme;
use crate::tui::wrap;

const SYSTEM_ROWS: usize = 3;

/// All that the look of messages depends on.
pub struct Source<'a> {
    pub conversation: &'a Conversation,
    pub turn: Option<&'a Turn>,
    /// How many of the oldest messages the model cannot see.
    pub dropped: usize,
    pub theme: &'a Theme,
}

/// A message's text as rows of one width. Text only grows, so only its unsettled tail is ever laid out again.
#[derive(Default)]
pub struct Body {
    pub rows: Vec<Line<'static>>,
    bytes: usize,
    settled_rows: usize,
    settled_bytes: usize,
}

impl Body {
    pub fn update(&mut self, text: &str, width: usize) {
        if self.bytes == text.len() {
            return;
        }
        self.bytes = text.len();
        self.rows.truncate(self.settled_rows);
        // Blank lines around a message are not worth the rows.
        let start = text.len() - text.trim_start_matches(['\n', '\r']).len();
        let mut tail = text[self.settled_bytes.max(start)..].trim_end();
        if let Some((whole_lines, rest)) = tail.rsplit_once('\n') {
            self.rows.extend(wrap::lines(whole_lines, width, Style::new()));
            (self.settled_rows, self.settled_bytes) = (self.rows.len(), text.trim_end().len() - rest.len());
            tail = rest;
        }
        if !tail.is_empty() {
            self.rows.extend(wrap::lines(tail, width, Style::new()));
        }
    }
}

impl Source<'_> {
    pub fn system_prompt(&self, width: usize) -> Vec<Line<'static>> {
        const LABEL: &str = "System  ";
        let room = width.saturating_sub(LABEL.len());
        let start: String = self.conversation.system.trim().chars().take(width * (SYSTEM_ROWS + 1)).collect();
        if start.is_empty() {
            return Vec::new();
        }
        let mut lines = wrap::lines(&start, room, self.theme.muted);
        if lines.len() > SYSTEM_ROWS {
            lines.truncate(SYSTEM_ROWS - 1);
            lines.push(Line::styled(format!("… {} shows it all", shortcut("system")), self.theme.faint));
        }
        for (row, line) in lines.iter_mut().enumerate() {
            let label = format!("{:1$}", if row == 0 { LABEL } else { "" }, LABEL.len());
            line.spans.insert(0, Span::styled(label, self.theme.system.bold().not_dim()));
        }
        lines.push(Line::default());
        lines
    }

    pub fn head(&self, node: &Node, depth: usize, width: usize) -> Vec<Line<'static>> {
        let theme = self.theme;
        let (name, style) = match node.role {
            Role::User => ("You", theme.user),
            Role::Assistant => ("Assistant", theme.assistant),
            Role::System => ("System", theme.system),
        };
        let style = if depth < self.dropped { theme.muted } else { style };
        let (index, branches) = self.conversation.branches(node);
        let place =
            if branches.len() > 1 { format!("‹ {}/{} ›", index + 1, branches.len()) } else { String::new() };
        let mut lines = if depth > 0 && depth == self.dropped { self.context_marker(width) } else { Vec::new() };
        lines.push(parts::spread(Span::styled(name, style.bold()), Span::styled(place, theme.muted), width));
        lines
    }

    fn context_marker(&self, width: usize) -> Vec<Line<'static>> {
        let words = format!(" {} messages above are out of the model's context ", self.dropped);
        let mut lines = wrap::lines(&format!("{words:┄^width$}"), width, self.theme.warning);
        lines.push(Line::default());
        lines
    }

    pub fn foot(&self, node: &Node, width: usize) -> Vec<Line<'static>> {
        let is_last = self.conversation.last().is_some_and(|last| last.id == node.id);
        let ending = node.reply.as_ref().and_then(|reply| reply.finish);
        let remark = match (self.writing(node), ending.and_then(Ending::remark)) {
            (Some(Turn { progress: Some(Progress { stage, done, total }), .. }), _) => Some(match stage {
                Stage::Reading => format!("reading {done} of {total} tokens…"),
                _ => "loading the model…".into(),
            }),
            (Some(_), _) => node.content.trim().is_empty().then(String::new),
            (None, Some(remark)) if is_last => Some(match ending {
                Some(Ending::ContextFull | Ending::Failed) => format!("{remark} · {} tries again", shortcut("retry")),
                _ => format!("{remark} · /continue goes on"),
            }),
            (None, Some(remark)) => Some(remark.into()),
            (None, None) => node.content.trim().is_empty().then(|| "(empty)".into()),
        };
        let mut lines = remark.map_or(Vec::new(), |text| wrap::lines(&text, width, self.theme.muted.italic()));
        lines.extend((!is_last).then(Line::default));
        lines
    }

    pub fn writing(&self, node: &Node) -> Option<&Turn> {
        self.turn.filter(|turn| turn.message == node.id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn streaming_gives_the_rows_of_the_whole(tokens in prop::collection::vec("[ab \n\r漢]{0,4}", 0..20)) {
            let (mut streamed, mut whole, mut text) = (Body::default(), Body::default(), String::new());
            for token in tokens {
                text += &token;
                streamed.update(&text, 5);
            }
            whole.update(&text, 5);
            prop_assert_eq!(streamed.rows, whole.rows);
        }
    }
}
