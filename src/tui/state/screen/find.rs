//! Finding words in the conversation.

use crate::chat::Node;
use crate::tui::action::Handled;
use crate::tui::input::Input;
use crate::tui::state::{Focus, State};
use crate::tui::widget::markdown;
use crate::tui::widget::regions::Selection;
use crate::tui::widget::transcript::Search;

impl State {
    pub fn find(&mut self, text: Option<&str>) -> Handled {
        let origin = self.last_visible_depth().ok_or("There is nothing to search yet.")?;
        self.set_focus(Focus::Find);
        self.search = Some(Search::starting_at(origin));
        self.search_input(&Input::Text(text.unwrap_or_default().into()));
        Ok(())
    }

    /// Returns whether the search consumed the input.
    pub(super) fn search_input(&mut self, input: &Input) -> bool {
        self.refresh_search();
        let Some(search) = &mut self.search else { return false };
        match input.key() {
            "Enter" | "Up" if search.query.text().is_empty() => {
                search.query.set_text(&self.last_search);
                search.follow_query();
            }
            "Enter" | "Up" => search.step(-1),
            "Shift+Enter" | "Down" => search.step(1),
            "Tab" => {
                let depth = search.depth();
                self.select_in_place(Selection::whole(depth));
                return true;
            }
            _ if search.query.handle_line(input).is_none() => return false,
            _ => search.follow_query(),
        }
        if let Some((depth, nth)) = search.current {
            self.transcript.show_match(depth, nth);
        }
        true
    }

    /// Updates the search after a reply or a switch of branch has changed the conversation.
    pub fn refresh_search(&mut self) {
        let Some(mut search) = self.search.take() else { return };
        let thinking_open = self.appearance.thinking_open;
        let shown = |node: &Node| match self.is_markdown(node) {
            true => markdown::words(&node.message, thinking_open),
            false => node.message.content().into(),
        };
        search.refresh(&self.conversation, thinking_open, shown);
        self.search = Some(search);
    }
}
