//! Earlier drafts, which Up recalls.

use crate::tui::widget::editor::Editor;

const MAX_ENTRIES: usize = 1000;

/// Earlier drafts, which Up and Down step through.
#[derive(Default)]
pub struct Recall {
    entries: Vec<String>,
    browsing: Option<Browsing>,
    /// The drafts that Ctrl+C cleared since the last message. They are stored in the history, since two more presses
    /// quit.
    pub cleared: Vec<String>,
}

struct Browsing {
    /// A copy of the entries, followed by the draft as it was when browsing began.
    stops: Vec<Stop>,
    showing: usize,
}

struct Stop {
    text: String,
    /// Whether it holds edits that exist nowhere else.
    is_edited: bool,
}

impl Recall {
    pub fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() && self.entries.last().is_none_or(|last| last != text) {
            self.entries.push(text.into());
            if let Some(Browsing { stops, showing }) = &mut self.browsing {
                let place = stops.len() - 1;
                stops.insert(place, Stop { text: text.into(), is_edited: false });
                *showing += usize::from(*showing == place);
            }
        }
        self.entries.drain(..self.entries.len().saturating_sub(MAX_ENTRIES));
    }

    /// The edited texts that browsing has hidden: the original draft, and any recalled entry that was changed.
    pub(super) fn hidden_edits(&self) -> impl Iterator<Item = &str> {
        self.browsing.iter().flat_map(|Browsing { stops, showing }| {
            let others = stops.iter().enumerate().filter(move |(at, stop)| at != showing && stop.is_edited);
            others.map(|(_, stop)| stop.text.as_str())
        })
    }

    /// Returns the [hidden edits](Self::hidden_edits).
    pub(super) fn stop_browsing(&mut self) -> Vec<String> {
        let texts = self.hidden_edits().map(String::from).collect();
        self.browsing = None;
        texts
    }

    pub fn step(&mut self, step: isize, draft: &mut Editor) {
        let Browsing { stops, showing } = self.browsing.get_or_insert_with(|| {
            let texts = self.entries.iter().cloned().chain([String::new()]);
            Browsing { stops: texts.map(|text| Stop { text, is_edited: false }).collect(), showing: self.entries.len() }
        });
        let Some(next) = showing.checked_add_signed(step).filter(|&next| next < stops.len()) else { return };
        if stops[*showing].text != draft.text() {
            stops[*showing] = Stop { text: draft.text().into(), is_edited: true };
        }
        draft.set_text(&stops[next].text);
        *showing = next;
    }
}
