//! A search of the branch in view, which starts from the message being read and goes back.

use super::{Focus, State};
use crate::chat::{Id, Node};
use crate::tui::action::Handled;
use crate::tui::editor::Editor;
use crate::tui::keys::Input;
use crate::tui::view::Selection;
use crate::tui::{find, markdown};

#[derive(Default)]
pub struct Search {
    pub query: Editor,
    /// The query, folded.
    pub needle: String,
    /// The depth of a message, and which of its matches.
    pub current: Option<(usize, usize)>,
    origin: usize,
    /// One for each message in view, so that a key costs a scan and no parsing.
    entries: Vec<Entry>,
}

struct Entry {
    /// The message, its length, and whether its thinking was open.
    made_from: (Id, usize, bool),
    folded: String,
    matches: usize,
}

impl Search {
    /// The number of the current match, from 1, and how many there are.
    pub fn count(&self) -> (usize, usize) {
        let before = |depth| self.entries.iter().take(depth).map(|entry| entry.matches).sum::<usize>();
        (self.current.map_or(0, |(depth, nth)| before(depth) + nth + 1), before(usize::MAX))
    }

    pub fn matches_in(&self, depth: usize) -> usize {
        self.entries.get(depth).map_or(0, |entry| entry.matches)
    }

    fn restart(&mut self) {
        self.needle = find::fold(self.query.text());
        self.entries.iter_mut().for_each(|entry| entry.matches = count(&entry.folded, &self.needle));
        self.current = self.next_message(self.origin + 1, -1);
    }

    fn step(&mut self, step: isize) {
        self.current = self.current.and_then(|(depth, nth)| {
            let within = nth.checked_add_signed(step).filter(|&nth| nth < self.matches_in(depth));
            within.map(|nth| (depth, nth)).or_else(|| self.next_message(depth, step))
        });
    }

    /// The nearest match in the messages before or after `depth`, going round at the ends.
    fn next_message(&self, depth: usize, step: isize) -> Option<(usize, usize)> {
        let length = self.entries.len() as isize;
        let mut depths = (1..=length).map(|far| (depth as isize + far * step).rem_euclid(length) as usize);
        let depth = depths.find(|&depth| self.matches_in(depth) > 0)?;
        Some((depth, if step < 0 { self.matches_in(depth) - 1 } else { 0 }))
    }
}

fn count(folded: &str, needle: &str) -> usize {
    if needle.trim().is_empty() { 0 } else { folded.matches(needle).count() }
}

impl State {
    pub fn find(&mut self, text: Option<&str>) -> Handled {
        let origin = self.depth_being_read().ok_or("There is nothing to search yet.")?;
        self.set_focus(Focus::Find);
        self.search = Some(Search { origin, ..Search::default() });
        self.search_input(&Input::Text(text.unwrap_or_default().into()));
        Ok(())
    }

    /// Returns whether the input was the search's.
    pub(super) fn search_input(&mut self, input: &Input) -> bool {
        self.refresh_search();
        let Some(search) = &mut self.search else { return false };
        match input.key() {
            "Enter" | "Up" => search.step(-1),
            "Shift+Enter" | "Down" => search.step(1),
            "Tab" => {
                let depth = search.current.map_or(search.origin, |(depth, _)| depth);
                self.select_in_place(Selection::whole(depth));
                return true;
            }
            _ if search.query.handle_line(input).is_none() => return false,
            _ if search.needle != find::fold(search.query.text()) => search.restart(),
            _ => {}
        }
        if let Some((depth, nth)) = search.current {
            self.transcript.show_match(depth, nth);
        }
        true
    }

    /// Catches up with the conversation, which a reply or another branch may have changed.
    pub fn refresh_search(&mut self) {
        let Some(mut search) = self.search.take() else { return };
        search.entries.truncate(self.conversation.path().len());
        for (depth, node) in self.conversation.path().enumerate() {
            let made_from = (node.id, node.content.len(), self.appearance.thinking_open);
            if search.entries.get(depth).is_none_or(|entry| entry.made_from != made_from) {
                let folded = self.searchable(node);
                search.entries.truncate(depth);
                search.entries.push(Entry { made_from, matches: count(&folded, &search.needle), folded });
            }
        }
        let current = search.current.filter(|&(depth, nth)| nth < search.matches_in(depth));
        search.current = current.or_else(|| search.next_message(search.origin + 1, -1));
        self.search = Some(search);
    }

    /// What the screen shows of a message, folded.
    fn searchable(&self, node: &Node) -> String {
        match self.is_markdown(node) {
            true => find::fold(&markdown::words(&node.content, self.appearance.thinking_open)),
            false => find::fold(&node.content),
        }
    }
}
