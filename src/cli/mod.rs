//! The command line. Each command is a file with its `Args` and its `run`, and all end at one exit point.

mod allocator;
mod ask;
mod bench;
mod chat;
pub mod fetch;
pub mod flags;
mod history;
mod models;
mod run;
mod score;
#[cfg(feature = "server")]
mod serve;
mod shell;
mod tokenize;

use std::io::{self, Write};
use std::process::ExitCode;

pub use allocator::Allocator;
use clap::{CommandFactory, Parser, Subcommand};

use crate::model::has_loaded_drivers;
use crate::task::Cancelled;
use crate::text::printable;

/// What shells report for a program that Ctrl+C ended.
const INTERRUPTED: u8 = 130;

const EPILOGUE: &str = "\
Without a command, llamatty opens the chat, where F1 lists every key.

A flag beats a variable such as LLAMATTY_TOP_P, which beats config.toml. On Linux that file is in ~/.config/llamatty, and \
conversations are in ~/.local/share/llamatty. LLAMATTY_HOME=DIR puts both, and the caches, under one folder. Models are \
downloaded into the Hugging Face cache, which HF_HOME moves.

The exit status is 0 for success, 1 for a failure, 2 for wrong usage and 130 after Ctrl+C.";

#[derive(Parser)]
#[command(after_long_help = EPILOGUE)]
#[command(version, about, args_conflicts_with_subcommands = true, args_override_self = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    chat: chat::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Write one reply to stdout
    Ask(ask::Args),
    /// Serve the model to other programs, by OpenAI's protocol
    #[cfg(feature = "server")]
    Serve(serve::Args),
    /// Run a llama2.c checkpoint, with the flags and output of its `run`
    Run(run::Args),
    /// List, download and delete models
    Models(models::Args),
    /// List, search, export, import and delete conversations
    History(history::Args),
    /// Turn text on stdin into a JSON array of token ids
    Tokenize(tokenize::Args),
    /// Measure the model's perplexity on a text, and what quantizing costs
    Score(score::Args),
    /// Measure the engine's speed
    Bench(bench::Args),
    /// Write the script that completes commands and flags in a shell
    Completions(shell::Completions),
    /// Write the manual pages
    Man(shell::Man),
}

fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {
        Some(Command::Ask(args)) => ask::run(args),
        #[cfg(feature = "server")]
        Some(Command::Serve(args)) => serve::run(args),
        Some(Command::Run(args)) => run::run(args),
        Some(Command::Models(args)) => models::run(args),
        Some(Command::History(args)) => history::run(args),
        Some(Command::Tokenize(args)) => tokenize::run(args),
        Some(Command::Score(args)) => score::run(args),
        Some(Command::Bench(args)) => bench::run(args),
        Some(Command::Completions(args)) => shell::completions(args, Cli::command()),
        Some(Command::Man(args)) => shell::man(args, Cli::command()),
        None => chat::run(cli.chat),
    }
}

pub fn main() -> ExitCode {
    allocator::spare_address_space();
    // With SIGXFSZ handled, a write past `ulimit -f` fails as it would on a full disk, rather than
    // killing the process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    let status = run(Cli::parse()).map_or_else(explain, |()| 0);
    if has_loaded_drivers() {
        // Another thread may still be inside a driver, and would crash if the driver's own exit handlers ran.
        let _ = io::stdout().flush();
        signal_hook::low_level::exit(status.into());
    }
    status.into()
}

/// Prints an error, and returns the exit status for it.
fn explain(error: anyhow::Error) -> u8 {
    if error.is::<Cancelled>() {
        return INTERRUPTED;
    }
    // A closed pipe means that a reader such as `head` has all that it wants, which is not a
    // failure.
    if error.chain().any(is_closed_pipe) {
        return 0;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        note(usage.to_string().trim_end());
        return 2;
    }
    // Errors about any other file are wrapped with its name, so a bare I/O error must come from
    // stdout.
    let is_of_stdout = error.chain().next().is_some_and(|outermost| outermost.is::<io::Error>());
    note(&format!("llamatty: {}{error:#}", if is_of_stdout { "cannot write to stdout: " } else { "" }));
    1
}

/// Reports wrong usage that clap cannot detect. The exit status is 2.
pub fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).into()
}

/// Writes a line to stderr, which may be closed. A message may quote a file or a server, so it is made harmless.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    kind.or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind()) == Some(io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
