//! `llamatty history`: the stored conversations, for people and for scripts.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::builder::PossibleValuesParser;
use jiff::Timestamp;

use super::note;
use crate::chat::store::{Store, Stored, Summary};
use crate::chat::transcript::{self, FORMATS, SaveError};
use crate::chat::{Conversation, age};
use crate::config::Folders;
use crate::files::{expand_home, is_stream, read_argument, write_atomically};
use crate::generate::DiskCache;
use crate::text::printable;

/// Logprobs make a transcript large: a token takes a few kilobytes.
const MAX_IMPORT_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the conversations, the latest first
    #[command(alias = "ls")]
    List(Listing),
    /// List the conversations in which one message has all of these words, or words that start so
    Search {
        /// In any order and any letter case
        #[arg(required = true, value_name = "WORDS")]
        query: Vec<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print the branch in view
    Show {
        /// An id or its start [default: the latest conversation]
        id: Option<String>,
        /// Print the whole tree as JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a transcript to stdout or to a file
    Export(Export),
    /// Add conversations from llamatty's JSON or from arrays of {"role", "content"}, and print their ids
    Import {
        /// A JSON file, or - for stdin
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Delete conversations for good
    #[command(aliases = ["rm", "delete"])]
    Remove {
        /// An id or its start
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// For symmetry with `models remove`; nothing is asked either way
        #[arg(short, long, hide = true)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// Write an array of objects
    #[arg(long)]
    json: bool,
    /// List no more than this many
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Args)]
struct Export {
    /// An id or its start [default: the latest conversation]
    id: Option<String>,
    /// A file, whose extension chooses the format, or a folder [default: stdout]
    path: Option<PathBuf>,
    /// The same as PATH
    #[arg(short, long, value_name = "PATH", conflicts_with = "path")]
    output: Option<PathBuf>,
    /// [default: json, which holds the whole tree and can be imported]
    #[arg(short, long, value_parser = PossibleValuesParser::new(FORMATS.iter().map(|format| format.extension)))]
    format: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let folders = Folders::find()?;
    let path = folders.history();
    let store = || Store::open_to_read(&path);
    match args.command.unwrap_or(Command::List(args.listing)) {
        Command::List(listing) => list(&store()?, "", &listing),
        Command::Search { query, listing } => list(&store()?, &query.join(" "), &listing),
        Command::Show { id, json } => {
            let format = if json { "json" } else { "md" };
            print(&store()?.open_by(id.as_deref())?.conversation, format)
        }
        Command::Export(mut args) => {
            // In `export notes.md`, the argument is the path. A bare word stays an id, so that a typo creates no file.
            if args.path.is_none() && args.output.is_none() {
                args.path = args.id.take_if(|id| id.contains(['.', '/', '\\'])).map(PathBuf::from);
            }
            export(&store()?.open_by(args.id.as_deref())?.conversation, args)
        }
        Command::Import { files } => import(&path, &files),
        Command::Remove { ids, .. } => remove(&Store::open_existing(&path)?, &folders.conversation_caches(), &ids),
    }
}

fn list(store: &Store, query: &str, listing: &Listing) -> anyhow::Result<()> {
    let found = store.search(query, listing.limit.unwrap_or(usize::MAX))?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    let now = Timestamp::now();
    if listing.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&found)?)?;
    } else if found.is_empty() {
        note(if query.is_empty() { "There are no conversations yet." } else { "Nothing matches." });
    } else {
        for Summary { id, title, updated, messages, found, .. } in &found {
            let title = printable(title).replace('\n', " ");
            writeln!(out, "{id}  {:>11}  {messages:>4} msg  {title}", age(*updated, now))?;
            if let Some(snippet) = found {
                writeln!(out, "    {}", printable(&snippet.text))?;
            }
        }
    }
    Ok(out.flush()?)
}

fn render(conversation: &Conversation, extension: &str) -> anyhow::Result<String> {
    let format = FORMATS.iter().find(|format| format.extension == extension).context("no such format")?;
    Ok((format.render)(conversation))
}

fn print(conversation: &Conversation, extension: &str) -> anyhow::Result<()> {
    let text = render(conversation, extension)?;
    let text = if io::stdout().is_terminal() { printable(&text) } else { text.as_str().into() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn export(conversation: &Conversation, Export { path, output, format, force, .. }: Export) -> anyhow::Result<()> {
    let extension = format.as_deref().unwrap_or("json");
    // A redirected /dev/stdout resolves to a regular file, which must not be replaced by an atomic rename.
    let is_stdout = |path: &PathBuf| ["-", "/dev/stdout"].iter().any(|name| path == Path::new(name));
    let Some(path) = path.or(output).filter(|path| !is_stdout(path)).map(expand_home) else {
        return print(conversation, extension);
    };
    if is_stream(&path) {
        let written = write_atomically(&path, render(conversation, extension)?.as_bytes());
        return written.with_context(|| format!("cannot write {}", path.display()));
    }
    let path = transcript::destination(conversation, &path, extension);
    if format.is_some() && path.extension().is_some_and(|given| !given.eq_ignore_ascii_case(extension)) {
        return Err(super::usage_error(&format!("{} does not end in .{extension}, as --format asks", path.display())));
    }
    match transcript::save(conversation, &path, force) {
        Ok(path) => note(&format!("Saved {}", path.display())),
        Err(error @ SaveError::Exists(_)) => return Err(anyhow!("{error}; add --force to replace it")),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// Nothing is added unless every file is valid.
fn import(store: &Path, files: &[PathBuf]) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let read = |file: &PathBuf| {
        let text = read_argument(file, MAX_IMPORT_BYTES)?;
        transcript::import(&text, now).map_err(|fault| anyhow!("cannot import {}: {fault}", file.display()))
    };
    let stored = |conversation| Stored::new(conversation, now);
    let all = files.iter().map(|file| read(file).map(stored)).collect::<anyhow::Result<Vec<_>>>()?;
    let mut ids = String::new();
    for (id, stored) in Store::open(store)?.add_all(&all)?.into_iter().zip(&all) {
        let own = stored.conversation.id;
        if id != own {
            note(&format!("The history has {own} already, so this is a copy."));
        }
        ids += &format!("{id}\n");
    }
    Ok(io::stdout().write_all(ids.as_bytes())?)
}

/// Nothing is deleted unless every id names one conversation.
fn remove(store: &Store, caches: &Path, starts: &[String]) -> anyhow::Result<()> {
    let to_remove =
        starts.iter().map(|start| store.preview(store.find(Some(start))?)).collect::<Result<Vec<_>, _>>()?;
    let ids: Vec<_> = to_remove.iter().map(|stored| stored.conversation.id).collect();
    // The KV caches are deleted first, so that a kill in between cannot leave them orphaned.
    for &id in &ids {
        DiskCache::remove(caches, id);
    }
    store.remove(&ids)?;
    for Stored { conversation, .. } in to_remove {
        note(&format!("Removed {}  {}", conversation.id, conversation.title().unwrap_or_default()));
    }
    store.wipe().context("some of the text stays in the file until llamatty next opens it")
}
