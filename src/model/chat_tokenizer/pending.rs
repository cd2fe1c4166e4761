//! A language that is read on a thread of its own. A large vocabulary takes a second, which neither the weights nor a
//! request to stop should wait for.

use crossbeam_channel::{Receiver, bounded};

use super::{ChatTokenizer, ChatTokenizerError};
use crate::model::Source;
use crate::task::{Cancel, Cancelled, catch_panic, spawn};
use crate::text::TokenizeError;

pub struct PendingChatTokenizer(Receiver<Result<ChatTokenizer, ChatTokenizerError>>);

impl PendingChatTokenizer {
    /// A failure raises `cancel`, so that nobody waits for weights that cannot be used.
    pub fn open(source: &Source, template: Option<String>, cancel: &Cancel) -> Self {
        let (sender, receiver) = bounded(1);
        let cancel = cancel.clone();
        let report = move |opened: Result<ChatTokenizer, ChatTokenizerError>| {
            let has_failed = opened.is_err();
            if sender.send(opened).is_ok() && has_failed {
                cancel.cancel();
            }
        };
        let source = source.clone();
        let report_opened = report.clone();
        let started = spawn("vocabulary", move || {
            let opened = catch_panic("reading the vocabulary", || ChatTokenizer::open(&source, template.as_deref()));
            report_opened(opened.unwrap_or_else(|crash| Err(crash.into())));
        });
        if let Err(refused) = started {
            report(Err(TokenizeError::from(refused).into()));
        }
        Self(receiver)
    }

    /// A failure is told as itself, although it has raised the flag.
    pub fn wait(self, cancel: &Cancel) -> Result<Result<ChatTokenizer, ChatTokenizerError>, Cancelled> {
        cancel.wait_for(&self.0)?.ok_or(Cancelled)
    }
}
