//! The line above the draft that says how something went.

use jiff::{SignedDuration, Timestamp};

use crate::tui::state::State;

const LIFETIME: SignedDuration = SignedDuration::from_secs(5);
/// The bytes kept at each end of a long notice. A notice may quote megabytes of input, but the cause and the remedy are
/// at its ends.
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
    /// When the notice expires. Warnings and errors have no expiry, and stay until the next action.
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

    /// Shows a warning as a sentence, appended to any warning or error that is still shown.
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
