//! `llamatty [MODEL]`: the chat.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use clap::CommandFactory;

use super::flags::{self, EndpointFlag, EngineFlags, ModelFlags, ReplyFlags};
use super::{Cli, usage_error};
use crate::chat::store::Store;
use crate::config::{Folders, parse};
use crate::files::read_text_from;
use crate::hub::{Hub, ModelName};
use crate::service::RemoteId;
use crate::spelling::nearest;
use crate::text::Attachment;
use crate::tui::{self, HistoryOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The model to chat with, named as for --model [default: the last chat's]
    #[arg(value_name = "MODEL", value_parser = parse::not_empty)]
    name: Option<String>,
    /// Extra words are always an error. They are accepted here so that we can explain the mistake
    /// better than clap would.
    #[arg(hide = true)]
    more_words: Vec<String>,
    /// Reopen a conversation, by its id or the start of that [default: the latest]
    #[arg(long, value_name = "ID")]
    resume: Option<Option<String>>,
    /// Store nothing of this chat
    #[arg(long)]
    private: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    endpoint: EndpointFlag,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(Args { name, more_words, resume, private, mut model, endpoint, engine, reply }: Args) -> anyhow::Result<()> {
    if let Some(name) = name.as_ref().filter(|_| model.model.is_some() || !more_words.is_empty()) {
        return Err(usage_error(&explain_stray(name)));
    }
    model.model = name.or(model.model);
    // Check the name now, so that a typo is reported in the shell rather than after the chat has
    // opened.
    let is_local = |name: &str| endpoint.endpoint.is_none() && RemoteId::parse(name).is_none();
    if let Some(name) = model.model.as_deref().filter(|name| is_local(name)) {
        ModelName::parse(name)?;
    }
    let hub = Hub::from_environment();
    let mut resumed = None;
    if let Some(id) = resume {
        let stored = resumed.insert(Store::open_to_read(&Folders::find()?.history())?.open_by(id.as_deref())?);
        model.model = model.model.or(stored.model.clone().filter(|model| is_local(model) && hub.holds(model)));
    }
    let system = reply.system.clone();
    let mut flags = model.for_resuming();
    let mut settings = flags::settings(model, engine, reply)?;
    flags += &endpoint.apply(&mut settings, resumed.as_ref().and_then(|stored| stored.model.as_deref()))?;
    let recollection = HistoryOptions { private, resumed, system, flags };
    tui::bind_keys(&settings)?;
    ensure!(io::stdout().is_terminal(), "the chat needs a terminal; for a script or a pipe, use `llamatty ask`");
    let piped = if io::stdin().is_terminal() {
        String::new()
    } else {
        read_text_from(io::stdin(), "the piped text", Attachment::MAX_BYTES)?
    };
    tui::run(settings, hub, &piped, recollection)
}

/// Explains a command line that has extra words after `word`, where only a model's name was
/// expected.
fn explain_stray(word: &str) -> String {
    let cli = Cli::command();
    match nearest(word, cli.get_subcommands().map(clap::Command::get_name)) {
        Some(command) if command == word => format!("flags go after the command, as in `llamatty {command} --FLAG`"),
        Some(command) => format!("no command is named {word:?}; did you mean `llamatty {command}`?"),
        None => {
            "the chat takes one model's name and no other words; for one reply, use `llamatty ask \"PROMPT\"`".into()
        }
    }
}
