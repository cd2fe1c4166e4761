//! Which part of the screen the arrow keys belong to, and moving about the conversation with them.

use crate::chat::Node;
use crate::text::Role;
use crate::tui::action::{self, Handled};
use crate::tui::input::Input;
use crate::tui::state::State;
use crate::tui::widget::markdown::{CodeBlock, code_blocks};
use crate::tui::widget::regions::Selection;
use crate::tui::widget::transcript;

/// Keys that run a command while the conversation has the focus. None is a letter, so typed text always reaches the
/// draft.
pub const SELECTION_KEYS: [(&str, &str); 3] = [("Ctrl+Y", "copy"), ("Enter", "edit"), ("Ctrl+F", "continue")];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    Draft,
    Panel,
    Conversation,
    /// The box of a search, which stands where the draft was.
    Find,
}

impl State {
    pub fn move_focus(&mut self, to: Option<&str>) -> Handled {
        let parts = [Focus::Draft, Focus::Panel, Focus::Conversation];
        let count = if self.conversation.last().is_some() { 3 } else { 2 };
        self.set_focus(match to {
            None | Some("+") => parts[(self.focus as usize + 1) % count],
            Some("-") => parts[(self.focus as usize + count - 1) % count],
            Some("draft") => Focus::Draft,
            Some("panel") => Focus::Panel,
            Some("conversation") if count == 2 => return Err("There is no message to select yet.".into()),
            Some("conversation") => Focus::Conversation,
            Some(other) => return Err(format!("/focus {other}: expected draft, panel, conversation, - or +")),
        });
        Ok(())
    }

    pub fn set_focus(&mut self, focus: Focus) {
        self.focus = focus;
        if let Some(search) = self.search.take().filter(|search| !search.query.text().is_empty()) {
            self.last_search = search.query.text().into();
        }
        if focus == Focus::Conversation && self.transcript.selection().is_none() {
            self.transcript.set_selection(self.last_visible_depth().map(Selection::whole));
        }
    }

    /// Returns the depth of the last visible message.
    pub(super) fn last_visible_depth(&self) -> Option<usize> {
        let last = self.conversation.path().len().checked_sub(1)?;
        Some(self.transcript.scrolled_to().map_or(last, |depth| depth.min(last)))
    }

    /// Clears the selection once the conversation loses the focus, unless a command that may use it is being typed or
    /// chosen.
    pub fn clear_stale_selection(&mut self) {
        let is_wanted =
            self.focus == Focus::Conversation || !self.dialogs.is_empty() || action::parse(self.draft.text()).is_some();
        if !is_wanted || self.selected().is_none() {
            self.transcript.set_selection(None);
            if self.focus == Focus::Conversation {
                self.set_focus(Focus::Draft);
            }
        }
    }

    /// Clears the selection and scrolls to the end. Call this when a new reply begins.
    pub fn return_to_end(&mut self) -> Handled {
        self.transcript.set_selection(None);
        self.end(None)
    }

    pub fn selected(&self) -> Option<&Node> {
        self.conversation.at(self.transcript.selection()?.depth)
    }

    /// The message that a command is about: the selected one, else the last reply.
    pub fn chosen(&self) -> Option<&Node> {
        self.selected().or_else(|| self.conversation.path().rfind(|node| node.message.role == Role::Assistant))
    }

    /// How many messages a command may look at: those up to the selected one, else all.
    pub fn depth_through_selection(&self) -> usize {
        self.transcript.selection().map_or(self.conversation.path().len(), |selection| selection.depth + 1)
    }

    /// Offers input to the part that has the focus. `None` leaves it to the actions and the draft.
    pub fn focused_input(&mut self, input: &Input) -> Option<Handled> {
        match self.focus {
            _ if !self.dialogs.is_empty() => None,
            Focus::Draft => None,
            Focus::Panel => self.panel_input(input),
            Focus::Conversation => self.conversation_input(input),
            Focus::Find => self.search_input(input).then_some(Ok(())),
        }
    }

    fn conversation_input(&mut self, input: &Input) -> Option<Handled> {
        let Selection { depth, .. } = self.transcript.selection()?;
        let last = self.conversation.path().len().checked_sub(1)?;
        match input.key() {
            "Up" => self.step_selection(-1),
            "Down" => self.step_selection(1),
            "Shift+Up" => self.transcript.show(Selection::whole(depth.saturating_sub(1)), 1),
            "Shift+Down" => self.transcript.show(Selection::whole(last.min(depth + 1)), 1),
            "Home" => self.transcript.show(Selection::whole(0), 1),
            "End" => self.transcript.show(Selection::whole(last), -1),
            "Left" => self.step_branch(depth, -1),
            "Right" => self.step_branch(depth, 1),
            key => {
                let (_, command) = SELECTION_KEYS.iter().find(|(name, _)| *name == key)?;
                return Some(action::named(command).and_then(|action| self.run(action, None)));
            }
        }
        Some(Ok(()))
    }

    /// Moves the selection to the next message or code block. If the current one extends off screen, scrolls through it
    /// first.
    fn step_selection(&mut self, step: isize) {
        let Some(Selection { depth, code }) = self.transcript.selection() else { return };
        if self.transcript.scroll_within_selection(step) {
            return;
        }
        let blocks = |depth| self.conversation.at(depth).map(|node| self.code_of(node).len());
        let next_code = code.map_or(0, |index| index + 1);
        let next = match (step < 0, code) {
            (true, Some(index)) => Some(Selection { depth, code: index.checked_sub(1) }),
            (true, None) => depth
                .checked_sub(1)
                .map(|depth| Selection { depth, code: blocks(depth).and_then(|count| count.checked_sub(1)) }),
            (false, _) if Some(next_code) < blocks(depth) => Some(Selection { depth, code: Some(next_code) }),
            (false, _) => self.conversation.at(depth + 1).map(|_| Selection::whole(depth + 1)),
        };
        match next {
            Some(next) => self.transcript.show(next, step),
            // The system prompt lies above the first message.
            None => self.transcript.scroll_rows(step),
        }
    }

    /// Selects something that is already visible, without scrolling.
    pub(super) fn select_in_place(&mut self, selection: Selection) {
        self.transcript.set_selection(Some(selection));
        self.set_focus(Focus::Conversation);
    }

    pub(super) fn is_markdown(&self, node: &Node) -> bool {
        transcript::is_markdown(node, transcript::base_model_id(self.model.as_ref()))
    }

    pub(super) fn code_of(&self, node: &Node) -> Vec<CodeBlock> {
        if self.is_markdown(node) { code_blocks(&node.message) } else { Vec::new() }
    }
}
