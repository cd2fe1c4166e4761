//! The line above the draft that says how something went.

use jiff::{SignedDuration, Timestamp};

use super::State;

const LIFETIME: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Success,
    Error,
}

pub struct Notice {
    pub tone: Tone,
    pub text: String,
    /// An error has none: it stays until the next action, however long it takes to read.
    pub until: Option<Timestamp>,
}

impl State {
    pub(super) fn notify(&mut self, tone: Tone, text: impl Into<String>) {
        let until = (tone != Tone::Error).then(|| self.now + LIFETIME);
        self.notice = Some(Notice { tone, text: text.into(), until });
    }

    pub(super) fn expire_notice(&mut self) {
        self.notice.take_if(|notice| notice.until.is_some_and(|until| until <= self.now));
    }
}
