//! One message as rows: a head and a foot that are cheap to make for each frame, and a body that is kept.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::Search;
use crate::chat::transcript;
use crate::chat::{Conversation, Ending, Id, Node, Reply};
use crate::service::ModelInfo;
use crate::task::{Progress, Stage};
use crate::text::Role;
use crate::tui::action::shortcut;
use crate::tui::theme::Theme;
use crate::tui::widget::markdown::RenderOptions;
use crate::tui::widget::regions::{Regions, Target};
use crate::tui::widget::{parts, wrap};

const SYSTEM_ROWS: usize = 3;

/// Everything that drawing a message depends on.
pub struct Source<'a> {
    pub conversation: &'a Conversation,
    pub writing: Option<Writing>,
    /// How many of the oldest messages the model cannot see.
    pub dropped: usize,
    /// The loaded model, which the header names.
    pub model: Option<&'a ModelInfo>,
    pub thinking_open: bool,
    pub search: Option<&'a Search>,
    pub theme: &'a Theme,
}

/// The reply that is being written.
#[derive(Clone, Copy)]
pub struct Writing {
    pub message: Id,
    /// The progress of loading or prefill, until the first token.
    pub progress: Option<Progress>,
}

/// Returns the model's id if it is a base model, which only continues text.
pub fn base_model_id(model: Option<&ModelInfo>) -> Option<&str> {
    model.filter(|model| !model.chats).map(|model| &*model.id)
}

/// Whether a message is drawn as Markdown. Replies of the loaded base model, which only continues text, are not.
pub fn is_markdown(node: &Node, base_model_id: Option<&str>) -> bool {
    node.message.role == Role::Assistant && node.reply.as_ref().is_none_or(|reply| Some(&*reply.model) != base_model_id)
}

impl Source<'_> {
    pub fn render_options(&self, node: &Node, width: usize) -> RenderOptions<'_> {
        RenderOptions {
            width,
            theme: self.theme,
            is_markdown: is_markdown(node, base_model_id(self.model)),
            is_streaming: self.writing(node).is_some(),
            thinking_open: self.thinking_open,
        }
    }

    /// The system prompt under which the message at `depth` was written or answered, or else the present one.
    fn system_at(&self, depth: usize) -> &str {
        let mut later = (depth..).map_while(|depth| self.conversation.at(depth));
        later.find_map(|node| node.reply.as_ref()).map_or(&self.conversation.system, |reply| &reply.system)
    }

    /// The system prompt, if one takes effect just before the message at `depth`, or after the last.
    pub fn system_prompt(&self, depth: usize, width: usize) -> Vec<Line<'static>> {
        const LABEL: &str = "System  ";
        let room = width.saturating_sub(LABEL.len());
        let earlier = depth.checked_sub(1).map_or("", |depth| self.system_at(depth)).trim();
        let prompt = self.system_at(depth).trim();
        if prompt == earlier {
            return Vec::new();
        }
        let shown = if prompt.is_empty() { transcript::NO_PROMPT } else { prompt };
        let start: String = shown.chars().take(width * (SYSTEM_ROWS + 1)).collect();
        let mut lines = wrap::lines(&start, room, self.theme.muted);
        if lines.len() > SYSTEM_ROWS {
            lines.truncate(SYSTEM_ROWS - 1);
            let is_present = prompt == self.conversation.system.trim();
            let more = if is_present { format!("… {} shows it all", shortcut("system")) } else { "…".into() };
            lines.push(Line::styled(more, self.theme.faint));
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
        let (name, style) = match node.message.role {
            Role::User => ("You", theme.user),
            Role::Assistant => ("Assistant", theme.assistant),
            Role::System => ("System", theme.system),
        };
        let style = if depth < self.dropped { theme.muted } else { style };
        let place = self.place(node);
        let mut lines = if depth > 0 && depth == self.dropped { self.context_marker(width) } else { Vec::new() };
        let mut speaker = Line::from(Span::styled(name, style.bold()));
        if let Some(author) = node.reply.as_ref().and_then(|reply| self.other_author(reply)) {
            let room = width.saturating_sub(speaker.width() + wrap::width(&place) + 1);
            speaker.push_span(Span::styled(wrap::clip(&format!(" · {author}"), room), theme.muted));
        }
        lines.push(parts::spread(speaker, Span::styled(place, theme.muted), width));
        lines
    }

    /// The model that wrote a reply, unless the header names it.
    fn other_author(&self, reply: &Reply) -> Option<String> {
        match self.model {
            Some(model) if model.id == reply.model && model.weights == reply.weights => None,
            // Another owner's or another server's model may have the same name.
            Some(model) if model.id != reply.model && model.name == reply.model_name() => Some(reply.model.clone()),
            _ => Some(format!("{} {}", reply.model_name(), reply.weights)),
        }
    }

    fn place(&self, node: &Node) -> String {
        let (index, branches) = self.conversation.branches(node);
        if branches.len() > 1 { format!("‹ {}/{} ›", index + 1, branches.len()) } else { String::new() }
    }

    /// Makes each half of the `‹ 2/3 ›` at the end of this row a click target that steps in its direction.
    pub fn add_arrows(&self, depth: usize, row: Rect, regions: &mut Regions) {
        let width = self.conversation.at(depth).map_or(0, |node| wrap::width(&self.place(node))) as u16;
        for (step, width) in [(-1, width), (1, width / 2)] {
            regions.add(Rect { x: row.right().saturating_sub(width), width, ..row }, Target::Branch { depth, step });
        }
    }

    fn context_marker(&self, width: usize) -> Vec<Line<'static>> {
        let words = match self.dropped {
            1 => " The message above is out of the model's context ".into(),
            count => format!(" {count} messages above are out of the model's context "),
        };
        let mut lines = wrap::lines(&format!("{words:┄^width$}"), width, self.theme.warning);
        lines.push(Line::default());
        lines
    }

    pub fn foot(&self, node: &Node, width: usize) -> Vec<Line<'static>> {
        let is_last = self.conversation.last().is_some_and(|last| last.id == node.id);
        let ending = node.reply.as_ref().and_then(|reply| reply.finish);
        let is_empty = node.message.is_blank() && node.message.reasoning().is_none();
        let remark = match (self.writing(node), ending.and_then(Ending::remark)) {
            (Some(Writing { progress: Some(Progress { stage, done, total }), .. }), _) => Some(match stage {
                Stage::Prefill => format!("reading {done} of {total} tokens…"),
                _ => "loading the model…".into(),
            }),
            (Some(_), _) => is_empty.then(String::new),
            (None, Some(remark)) if is_last => Some(match ending {
                Some(Ending::Length | Ending::Interrupted) if self.model.is_none_or(|model| model.remote.is_none()) => {
                    format!("{remark} · /continue goes on")
                }
                _ => format!("{remark} · {} tries again", shortcut("retry")),
            }),
            (None, Some(remark)) => Some(remark.into()),
            (None, None) => is_empty.then(|| "(empty)".into()),
        };
        let mut lines = remark.map_or(Vec::new(), |text| wrap::lines(&text, width, self.theme.muted.italic()));
        lines.extend((!is_last).then(Line::default));
        lines
    }

    pub fn writing(&self, node: &Node) -> Option<Writing> {
        self.writing.filter(|reply| reply.message == node.id)
    }
}
