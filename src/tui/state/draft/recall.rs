//! Words that have left the draft, and that Up brings back.

use crate::tui::widget::editor::Editor;

const MAX_ENTRIES: usize = 1000;

/// Earlier drafts, which Up and Down step through.
#[derive(Default)]
pub struct Recall {
    entries: Vec<String>,
    /// While stepping: the entries as edited since, then the draft that was there before, and which is showing.
    browsing: Option<(Vec<String>, usize)>,
    /// Those that Ctrl+C cleared since the last message. The history keeps them, since two more presses quit.
    pub cleared: Vec<String>,
}

impl Recall {
    pub fn remember(&mut self, text: &str) {
        // The draft that was set aside for an earlier message is not lost by sending that message.
        let set_aside = self.set_aside().map(String::from);
        self.browsing = None;
        for text in set_aside.as_deref().into_iter().chain([text]) {
            if !text.trim().is_empty() && self.entries.last().is_none_or(|last| last != text) {
                self.entries.push(text.into());
            }
        }
        self.entries.drain(..self.entries.len().saturating_sub(MAX_ENTRIES));
    }

    /// The draft that made way for an earlier message.
    pub(super) fn set_aside(&self) -> Option<&str> {
        let (texts, at) = self.browsing.as_ref()?;
        texts[at + 1..].last().map(String::as_str)
    }

    pub fn step(&mut self, step: isize, draft: &mut Editor) {
        let fresh = || ([&self.entries[..], &[String::new()]].concat(), self.entries.len());
        let (texts, at) = self.browsing.get_or_insert_with(fresh);
        if let Some(next) = at.checked_add_signed(step).filter(|&next| next < texts.len()) {
            texts[*at] = draft.text().into();
            draft.set_text(&texts[next]);
            *at = next;
        }
    }
}
