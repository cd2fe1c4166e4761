//! The line above the draft that says how something went.

use jiff::{SignedDuration, Timestamp};

use crate::tui::state::State;

const LIFETIME: SignedDuration = SignedDuration::from_secs(5);
/// A notice may quote what was typed, which can be megabytes. Its start and its end say the cause and the remedy.
const END_BYTES: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Success,
    Warning,
    Error,
}

pub struct Notice {
    pub tone: Tone,
    pub text: String,
    /// A warning or an error has none: it stays until the next action, however long it takes to read.
    pub until: Option<Timestamp>,
}

impl State {
    pub fn notify(&mut self, tone: Tone, text: impl Into<String>) {
        let until = matches!(tone, Tone::Plain | Tone::Success).then(|| self.now + LIFETIME);
        let mut text: String = text.into();
        if text.len() > 3 * END_BYTES {
            text.replace_range(
                text.floor_char_boundary(END_BYTES)..text.floor_char_boundary(text.len() - END_BYTES),
                "…",
            );
        }
        self.notice = Some(Notice { tone, text, until });
    }

    /// Shows a warning as a sentence. It stays until the next action, after any other of its kind.
    pub fn warn(&mut self, warning: &str) {
        let earlier = self.notice.take().filter(|notice| notice.until.is_none());
        let mut text = earlier.map_or(String::new(), |notice| notice.text + " ");
        let mut letters = warning.chars();
        text.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).chain(['.']));
        self.notify(Tone::Warning, text);
    }

    pub fn expire_notice(&mut self) {
        self.notice.take_if(|notice| notice.until.is_some_and(|until| until <= self.now));
    }
}
