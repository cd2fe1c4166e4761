//! Words that have left the draft, and that Up brings back.

use crate::tui::widget::editor::Editor;

const MAX_ENTRIES: usize = 1000;

/// Earlier drafts, which Up and Down step through.
#[derive(Default)]
pub struct Recall {
    entries: Vec<String>,
    browsing: Option<Browsing>,
    /// Those that Ctrl+C cleared since the last message. The history keeps them, since two more presses quit.
    pub cleared: Vec<String>,
}

struct Browsing {
    /// The entries, and after them the draft that made way for them.
    stops: Vec<Stop>,
    showing: usize,
}

struct Stop {
    text: String,
    /// Whether it holds words that are nowhere else.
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

    /// What the user wrote and then stepped away from: the draft, and any change to an earlier message.
    pub(super) fn out_of_sight(&self) -> impl Iterator<Item = &str> {
        self.browsing.iter().flat_map(|Browsing { stops, showing }| {
            let others = stops.iter().enumerate().filter(move |(at, stop)| at != showing && stop.is_edited);
            others.map(|(_, stop)| stop.text.as_str())
        })
    }

    /// Returns what was [out of sight](Self::out_of_sight).
    pub(super) fn stop_browsing(&mut self) -> Vec<String> {
        let texts = self.out_of_sight().map(String::from).collect();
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
