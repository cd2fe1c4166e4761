//! The background tasks on the user's own files: offering their names, attaching them, and saving a system prompt.

use std::fs;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use crate::config::{Folders, prompts};
use crate::files::{display_name, dropped_paths, expand_home, read_text, si, typed_path, write_atomically};
use crate::hub::Hub;
use crate::text::Attachment;
use crate::tui::action::Choice;
use crate::tui::state::{BackgroundTask, Listing, TaskResult};
use crate::tui::theme::scheme;

/// The limit on a folder's completions, which keeps matching fast enough for each key press.
const MAX_ENTRIES: usize = 10_000;

pub fn choices(listing: &Listing, hub: &Hub, folders: &Folders) -> Vec<Choice> {
    let preset = |prompt: prompts::Prompt| {
        Choice::new(&prompt.name, &prompt.text.unwrap_or_default().chars().take(200).collect::<String>())
    };
    match listing {
        Listing::Folder(folder) => entries(&expand_home(if folder.is_empty() { "." } else { folder })),
        Listing::Models => hub.models().iter().map(|model| Choice::new(&model.name, &model.about)).collect(),
        Listing::Themes => scheme::names(&folders.themes()).iter().map(|name| Choice::new(name, "")).collect(),
        Listing::Prompts => prompts::all(&folders.prompts()).into_iter().map(preset).collect(),
    }
}

fn entries(folder: &Path) -> Vec<Choice> {
    let choice = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let metadata = fs::metadata(entry.path()).ok()?;
        let folder = || Choice::new(&format!("{name}{MAIN_SEPARATOR}"), "");
        (!name.contains('\n'))
            .then(|| if metadata.is_dir() { folder() } else { Choice::new(&name, &si(metadata.len())) })
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut choices: Vec<_> = entries.take(MAX_ENTRIES).filter_map(choice).collect();
    choices.sort_by_cached_key(|choice| choice.text.to_lowercase());
    choices
}

pub fn attachments(typed: &str) -> Result<Vec<Attachment>, String> {
    paths_in(typed).iter().map(|path| read(path)).collect()
}

/// Gives no files unless every path in the paste is absolute and names one.
pub fn dropped(pasted: &str) -> Result<Vec<Attachment>, String> {
    let paths = paths_in(pasted.trim());
    if paths.iter().all(|path| path.is_absolute() && path.is_file()) {
        paths.iter().map(|path| read(path)).collect()
    } else {
        Ok(Vec::new())
    }
}

/// Parses either one path, which may hold spaces, or several that are quoted as terminals quote dropped files.
fn paths_in(typed: &str) -> Vec<PathBuf> {
    let whole = expand_home(typed);
    let words = dropped_paths(typed);
    if whole.exists() {
        vec![whole]
    } else if words.iter().any(|path| path.exists()) {
        words
    } else {
        vec![typed_path(typed)]
    }
}

fn read(path: &Path) -> Result<Attachment, String> {
    let shown = path.display();
    // Opening a pipe would wait for a writer.
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {}
        Ok(metadata) if metadata.is_dir() => {
            return Err(format!("{shown} is a folder; attach the files in it one by one."));
        }
        Ok(_) => return Err(format!("{shown} is a pipe or a device; save its text to a file, and attach that.")),
        Err(cause) => return Err(format!("Cannot attach {shown}: {cause}. Tab completes a path.")),
    }
    let text = read_text(path, Attachment::MAX_BYTES).map_err(|error| format!("Cannot attach it: {error}."))?;
    if text.trim().is_empty() {
        return Err(format!("{shown} is empty, so there is nothing to attach."));
    }
    Ok(Attachment::new(&display_name(path), &text))
}

pub fn save_prompt(presets: &Path, name: String, text: String, replace: bool) -> TaskResult {
    match prompts::path_of(presets, &name) {
        Ok(path) if path.exists() && !replace => {
            let question = format!("You have a preset named {name} already. Replace it?");
            TaskResult::Unconfirmed(question, BackgroundTask::SavePrompt { name, text, replace: true })
        }
        Ok(path) => match write_atomically(&path, format!("{text}\n").as_bytes()) {
            Ok(()) => TaskResult::Saved(Ok(path)),
            Err(cause) => TaskResult::Failed(format!("Cannot write {}: {cause}", path.display())),
        },
        Err(problem) => TaskResult::Failed(problem),
    }
}
