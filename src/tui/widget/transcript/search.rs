//! A search of the branch in view, which starts from the message being read and goes back.

use super::marks::fold;
use crate::chat::{Conversation, Id, Node};
use crate::tui::widget::editor::Editor;

#[derive(Default)]
pub struct Search {
    pub query: Editor,
    /// The query, normalized by [`fold`].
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
    pub fn starting_at(depth: usize) -> Self {
        Self { origin: depth, ..Self::default() }
    }

    /// Returns the depth of the current match, or else of the message where the search began.
    pub fn depth(&self) -> usize {
        self.current.map_or(self.origin, |(depth, _)| depth)
    }

    /// The number of the current match, from 1, and how many there are.
    pub fn count(&self) -> (usize, usize) {
        let before = |depth| self.entries.iter().take(depth).map(|entry| entry.matches).sum::<usize>();
        (self.current.map_or(0, |(depth, nth)| before(depth) + nth + 1), before(usize::MAX))
    }

    pub fn matches_in(&self, depth: usize) -> usize {
        self.entries.get(depth).map_or(0, |entry| entry.matches)
    }

    /// Reads the messages that have changed. `shown` gives the words that the screen shows of one.
    pub fn refresh(&mut self, conversation: &Conversation, thinking_open: bool, shown: impl Fn(&Node) -> String) {
        self.entries.truncate(conversation.path().len());
        for (depth, node) in conversation.path().enumerate() {
            let made_from = (node.id, node.message.size(), thinking_open);
            if self.entries.get(depth).is_none_or(|entry| entry.made_from != made_from) {
                let folded = fold(&shown(node));
                self.entries.truncate(depth);
                self.entries.push(Entry { made_from, matches: count(&folded, &self.needle), folded });
            }
        }
        let current = self.current.filter(|&(depth, nth)| nth < self.matches_in(depth));
        self.current = current.or_else(|| self.next_message(self.origin + 1, -1));
    }

    /// Starts again if the query has changed.
    pub fn follow_query(&mut self) {
        let needle = fold(self.query.text());
        if needle == self.needle {
            return;
        }
        self.needle = needle;
        for entry in &mut self.entries {
            entry.matches = count(&entry.folded, &self.needle);
        }
        self.current = self.next_message(self.origin + 1, -1);
    }

    pub fn step(&mut self, step: isize) {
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
