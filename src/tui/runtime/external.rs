//! The user's own editor, on a file that only they can read.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, ExitStatus};

use crate::files::{read_text, shell_split};
use crate::tui::state::TaskResult;

const MAX_BYTES: u64 = 16 << 20;
const FALLBACK: &str = if cfg!(windows) { "notepad" } else { "vi" };
const KEYBOARD: &str = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };

/// Opens `text` in the editor and waits for it to exit. The caller must release the terminal first.
pub fn edit(text: &str) -> TaskResult {
    let named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = named.into_iter().find(|editor| !editor.trim().is_empty()).unwrap_or(FALLBACK.into());
    try_edit(&editor, text).unwrap_or_else(|problem| TaskResult::NotEdited { problem, saved: None })
}

fn try_edit(editor: &str, text: &str) -> Result<TaskResult, String> {
    // A private folder keeps the editor's swap and backup files private too, and they are deleted
    // with it.
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let unwritable = |cause| format!("Cannot write a file for the editor: {cause}.");
    let folder = builder.prefix("llamatty-").tempdir().map_err(unwritable)?;
    let path = folder.path().join("message.md");
    fs::write(&path, if text.is_empty() { String::new() } else { format!("{text}\n") }).map_err(unwritable)?;

    let status = run(editor, &path)
        .map_err(|cause| format!("Cannot run {editor}: {cause}. Set VISUAL or EDITOR to your editor."))?;
    let mut edited = read_text(&path, MAX_BYTES).map_err(|error| {
        // It may hold the only copy of the user's work.
        if path.exists() {
            let _ = folder.keep();
        }
        format!("Nothing was changed: {error}.")
    })?;
    edited.truncate(edited.strip_suffix('\n').unwrap_or(&edited).len());
    if status.success() {
        return Ok(TaskResult::Edited(edited));
    }
    let problem = format!("{editor} failed ({status}), so nothing was changed.");
    Ok(TaskResult::NotEdited {
        problem,
        saved: Some(edited).filter(|edited| edited != text && !edited.trim().is_empty()),
    })
}

fn run(editor: &str, path: &Path) -> io::Result<ExitStatus> {
    let words = if Path::new(editor).is_file() {
        vec![editor.into()]
    } else {
        shell_split(editor).map_err(io::Error::other)?
    };
    let mut command = Command::new(words.first().map_or(editor, String::as_str));
    command.args(words.iter().skip(1)).arg(path);
    if !io::stdin().is_terminal() {
        command.stdin(File::options().read(true).write(true).open(KEYBOARD)?);
    }
    let mut child = command.spawn()?;
    ignoring_interrupts(|| child.wait())
}

/// Ctrl+C and Ctrl+\ reach every process on the terminal, and are meant for the editor alone.
#[cfg(unix)]
fn ignoring_interrupts<T>(wait: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid `sigaction`, and the only ones installed are `SIG_IGN` and those that were there.
    unsafe {
        let ignore = libc::sigaction { sa_sigaction: libc::SIG_IGN, ..std::mem::zeroed() };
        let before = [libc::SIGINT, libc::SIGQUIT].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, &ignore, &mut action);
            (signal, action)
        });
        let result = wait();
        for (signal, action) in before {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        result
    }
}

#[cfg(not(unix))]
fn ignoring_interrupts<T>(wait: impl FnOnce() -> T) -> T {
    wait()
}
