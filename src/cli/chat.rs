//! `llamatty [MODEL]`: the chat.

use std::io::{self, IsTerminal};

use anyhow::{Context, ensure};

use super::flags::{self, EngineFlags, ModelFlags, ReplyFlags};
use crate::config::parse;
use crate::files::read_text_from;
use crate::hub::{Hub, ModelName};
use crate::tui;

/// Far more than any context holds.
const MAX_PIPED_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The model to chat with, named as for --model [default: the last chat's]
    #[arg(value_name = "MODEL", conflicts_with = "model", value_parser = parse::not_empty)]
    name: Option<String>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(Args { name, mut model, engine, reply }: Args) -> anyhow::Result<()> {
    model.model = name.or(model.model);
    // A slip on the command line is better told there than on a screen that must first be left.
    model.model.as_deref().map(ModelName::parse).transpose()?;
    let settings = flags::settings(model, engine, reply)?;
    ensure!(io::stdout().is_terminal(), "the chat needs a terminal; for a script or a pipe, use `llamatty ask`");
    let piped = if io::stdin().is_terminal() {
        String::new()
    } else {
        read_text_from(io::stdin(), "the piped text", MAX_PIPED_BYTES)?
    };
    tui::run(settings, Hub::from_environment(), &piped).context("cannot use the terminal")
}
