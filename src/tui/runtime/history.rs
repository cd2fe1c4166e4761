//! The history at the start and at the end of a chat.

use std::io::{self, Write};

use anyhow::Context;

use crate::chat::store::{Request, StoreWriter, Stored};
use crate::config::Settings;
use crate::tui::state::{Effect, HistoryMode, State};

/// What the command line says about the history.
pub struct HistoryOptions {
    pub private: bool,
    pub resumed: Option<Stored>,
    /// A system prompt in place of the resumed conversation's.
    pub system: Option<String>,
    /// The flags to repeat in the printed command that resumes this chat.
    pub flags: String,
}

/// The file is opened on the writer's thread, so that the first frame does not wait for it.
pub fn begin(
    state: &mut State,
    settings: &Settings,
    HistoryOptions { private, resumed, system, .. }: HistoryOptions,
) -> io::Result<StoreWriter> {
    let path = settings.folders.history();
    if let Some(stored) = resumed {
        state.reopen(stored);
        if let Some(system) = system {
            state.conversation.system = system;
        }
    }
    if settings.keeps_history() {
        state.history.mode = if private { HistoryMode::Private } else { HistoryMode::On };
    }
    let is_on = state.history.mode == HistoryMode::On;
    state.history.new_file = (is_on && !path.exists()).then(|| path.clone());
    let writer = StoreWriter::spawn(path, settings.folders.conversation_caches())?;
    if is_on {
        // Check the store now, so that the user learns of a problem before the first message.
        writer.send(Request::Probe);
    }
    Ok(writer)
}

/// Saves what is left, and prints the command that resumes the chat. Restore the terminal first.
pub fn end(mut state: State, writer: StoreWriter, flags: &str) -> anyhow::Result<()> {
    for effect in state.close() {
        if let Effect::Store(request) = effect {
            writer.send(request);
        }
    }
    let is_stored = match writer.finish() {
        // The user has already seen the error, and has exported a transcript.
        Err(_) if state.is_exported() => false,
        outcome => outcome.context("not all was saved")?,
    };
    if let Some(id) = state.resumable().filter(|_| is_stored && state.history.mode == HistoryMode::On) {
        // The terminal may be gone.
        let _ = writeln!(io::stdout(), "To go on with this conversation: llamatty --resume {id}{flags}");
    }
    Ok(())
}
