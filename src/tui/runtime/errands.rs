//! The draft's errands. Any of them may take for ever, so each has a thread of its own, and quitting waits for none.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::{fs, io, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::external;
use crate::chat::attachment::{self, Attachment};
use crate::config::{Folders, prompts};
use crate::files::{expand_home, read_text, si, write_atomically};
use crate::hub::Hub;
use crate::task::survive;
use crate::tui::action::Choice;
use crate::tui::state::{Delivery, Errand, Listing};
use crate::tui::terminal::{self, Terminal};
use crate::tui::theme::scheme;

/// More than anyone scrolls through, and few enough to match on each key.
const MAX_ENTRIES: usize = 10_000;

pub struct Errands {
    hub: Hub,
    folders: Folders,
    deliver: Sender<Delivery>,
    pub delivered: Receiver<Delivery>,
    /// The user's editor has the terminal.
    pub is_editing: bool,
}

impl Errands {
    pub fn new(hub: Hub, folders: Folders) -> Self {
        let (deliver, delivered) = unbounded();
        Self { hub, folders, deliver, delivered, is_editing: false }
    }

    pub fn send(&self, errand: Errand) -> io::Result<()> {
        let (hub, folders) = (self.hub.clone(), self.folders.clone());
        let reading = if let Errand::Read(job, _) = errand { Some(job) } else { None };
        let failure = move |problem| match reading {
            Some(job) => Delivery::Read(job, Err(problem)),
            None => Delivery::Failed(problem),
        };
        self.spawn(move || run(errand, &hub, &folders), failure)
    }

    pub fn edit(&mut self, text: String) -> io::Result<()> {
        if std::mem::replace(&mut self.is_editing, true) {
            return Ok(());
        }
        terminal::give_back();
        self.spawn(move || external::edit(&text), |problem| Delivery::NotEdited { problem, saved: None })
    }

    /// Takes the terminal again, if this delivery is the editor's.
    pub fn take_back(&mut self, delivery: &Delivery, terminal: &mut Terminal) -> io::Result<()> {
        if matches!(delivery, Delivery::Edited(_) | Delivery::NotEdited { .. }) {
            self.is_editing = false;
            terminal.lend(|| {})?;
        }
        Ok(())
    }

    /// The screen waits for a delivery, so a panic becomes one too, by way of `failure`.
    fn spawn(
        &self,
        work: impl FnOnce() -> Delivery + Send + 'static,
        failure: impl FnOnce(String) -> Delivery + Send + 'static,
    ) -> io::Result<()> {
        let deliver = self.deliver.clone();
        let work = || survive("the command", work).unwrap_or_else(|crash| failure(crash.to_string()));
        thread::Builder::new().name("errand".into()).spawn(move || drop(deliver.send(work()))).map(drop)
    }
}

fn run(errand: Errand, hub: &Hub, folders: &Folders) -> Delivery {
    let presets = &folders.prompts();
    match errand {
        Errand::Read(job, typed) => Delivery::Read(job, paths_in(&typed).iter().map(|path| read(path)).collect()),
        Errand::Prompts(name) => Delivery::Prompts(name, prompts::all(presets)),
        Errand::SavePrompt { name, text, replace } => save_prompt(presets, name, text, replace),
        Errand::List(listing) => {
            let preset = |prompt: prompts::Prompt| {
                Choice::new(&prompt.name, &prompt.text.unwrap_or_default().chars().take(200).collect::<String>())
            };
            let choices = match &listing {
                Listing::Folder(folder) => entries(&expand_home(if folder.is_empty() { "." } else { folder })),
                Listing::Models => hub.models().iter().map(|model| Choice::new(&model.name, &model.about)).collect(),
                Listing::Themes => scheme::names(&folders.themes()).iter().map(|name| Choice::new(name, "")).collect(),
                Listing::Prompts => prompts::all(presets).into_iter().map(preset).collect(),
            };
            Delivery::Listed(listing, choices)
        }
    }
}

fn entries(folder: &Path) -> Vec<Choice> {
    let choice = |entry: fs::DirEntry| {
        let (name, facts) = (entry.file_name().into_string().ok()?, fs::metadata(entry.path()).ok()?);
        let folder = || Choice::new(&format!("{name}{MAIN_SEPARATOR}"), "");
        (!name.contains('\n')).then(|| if facts.is_dir() { folder() } else { Choice::new(&name, &si(facts.len())) })
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut choices: Vec<_> = entries.take(MAX_ENTRIES).filter_map(choice).collect();
    choices.sort_by_cached_key(|choice| choice.text.to_lowercase());
    choices
}

/// One path as it is typed, spaces and all; or else any number, quoted as terminals do for dropped files.
fn paths_in(typed: &str) -> Vec<PathBuf> {
    let whole = expand_home(typed);
    let words: Vec<_> = external::words(typed).unwrap_or_default().iter().map(expand_home).collect();
    let are_paths = words.len() == 1 || words.iter().any(|path| path.exists());
    if are_paths && !whole.exists() { words } else { vec![whole] }
}

fn read(path: &Path) -> Result<Attachment, String> {
    let shown = path.display();
    // Opening a pipe would wait for a writer.
    match fs::metadata(path) {
        Ok(facts) if facts.is_file() => {}
        Ok(facts) if facts.is_dir() => return Err(format!("{shown} is a folder; attach the files in it one by one.")),
        Ok(_) => return Err(format!("{shown} is a pipe or a device; save its text to a file, and attach that.")),
        Err(cause) => return Err(format!("Cannot attach {shown}: {cause}. Tab completes a path.")),
    }
    let text = read_text(path, attachment::MAX_BYTES).map_err(|error| format!("Cannot attach it: {error}."))?;
    if text.trim().is_empty() {
        return Err(format!("{shown} is empty, so there is nothing to attach."));
    }
    Ok(Attachment::new(&path.file_name().unwrap_or_default().to_string_lossy(), &text))
}

fn save_prompt(presets: &Path, name: String, text: String, replace: bool) -> Delivery {
    match prompts::path_of(presets, &name) {
        Ok(path) if path.exists() && !replace => {
            let question = format!("You have a preset named {name} already. Replace it?");
            Delivery::Unconfirmed(question, Errand::SavePrompt { name, text, replace: true })
        }
        Ok(path) => Delivery::PromptSaved(match write_atomically(&path, format!("{text}\n").as_bytes()) {
            Ok(()) => Ok(format!("Saved {}", path.display())),
            Err(cause) => Err(format!("Cannot write {}: {cause}", path.display())),
        }),
        Err(problem) => Delivery::PromptSaved(Err(problem)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errand_that_panics_is_still_answered() {
        let errands = Errands::new(Hub::from_variables(|_| None), Folders::find().unwrap());
        errands.spawn(|| panic!("on cue"), Delivery::Failed).unwrap();
        assert!(matches!(errands.delivered.recv(), Ok(Delivery::Failed(problem)) if problem.contains("(on cue)")));
    }
}
