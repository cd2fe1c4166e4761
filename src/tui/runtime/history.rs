//! The history at the start and at the end of a chat.

use std::io::{self, Write};

use anyhow::Context;

use crate::chat::store::{Request, StoreWriter, Stored};
use crate::config::Settings;
use crate::tui::state::{Effect, Keeping, State};

/// What the command line says about the history.
pub struct Recollection {
    pub private: bool,
    pub resumed: Option<Stored>,
    /// A system prompt in place of the resumed conversation's.
    pub system: Option<String>,
    /// What the command that resumes this chat must repeat.
    pub flags: String,
}

/// The file is opened on the writer's thread, so that the first frame does not wait for it.
pub fn begin(
    state: &mut State,
    settings: &Settings,
    Recollection { private, resumed, system, .. }: Recollection,
) -> io::Result<StoreWriter> {
    let path = settings.folders.history();
    if let Some(stored) = resumed {
        state.reopen(stored);
        if let Some(system) = system {
            state.conversation.system = system;
        }
    }
    if settings.keeps_history() {
        state.history.keeping = if private { Keeping::Private } else { Keeping::On };
    }
    let is_on = state.history.keeping == Keeping::On;
    state.history.new_file = (is_on && !path.exists()).then(|| path.clone());
    let writer = StoreWriter::spawn(path, settings.folders.conversation_caches())?;
    if is_on {
        // A store that is of no use is better known of before the first message.
        writer.send(Request::Probe);
    }
    Ok(writer)
}

/// Writes what is left, and says how to come back. The terminal must have been given back.
pub fn end(mut state: State, writer: StoreWriter, flags: &str) -> anyhow::Result<()> {
    for effect in state.close() {
        if let Effect::Store(request) = effect {
            writer.send(request);
        }
    }
    let is_stored = match writer.finish() {
        // The user has been told, and has put the words elsewhere.
        Err(_) if state.is_exported() => false,
        outcome => outcome.context("not all was saved")?,
    };
    if let Some(id) = state.resumable().filter(|_| is_stored && state.history.keeping == Keeping::On) {
        // The terminal may be gone.
        let _ = writeln!(io::stdout(), "To go on with this conversation: llamatty --resume {id}{flags}");
    }
    Ok(())
}
