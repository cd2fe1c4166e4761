//! The files that will go with the next message.

use std::path::Path;

use super::drops::Drop;
use crate::service::{Job, JobId};
use crate::text::{Attachment, Message};
use crate::tui::action::{Choice, Handled};
use crate::tui::state::{BackgroundTask, Effect, State, Tone};

const MAX_FILES: usize = 32;

#[derive(Default)]
pub struct Attachments {
    pub chips: Vec<Chip>,
    /// Paths that are still being read, as typed.
    pub reading: Vec<(JobId, String)>,
    /// Pastes that may turn out to be dropped files.
    pub pastes: Vec<(JobId, String)>,
    pub(super) drops: Vec<Drop>,
    /// The draft at the time it was sent, if files were still being read. It is sent once they arrive, unless it has
    /// changed.
    pub held: Option<String>,
}

pub struct Chip {
    pub file: Attachment,
    pub tokens: Option<usize>,
    /// The model whose tokens those are, and the job that counts them.
    counter: Option<(String, JobId)>,
}

impl Attachments {
    /// Attaches a file unless it is attached already. Returns whether it was added.
    pub fn add(&mut self, file: Attachment) -> bool {
        let is_new = self.chips.iter().all(|chip| chip.file != file);
        if is_new {
            self.chips.push(Chip { file, tokens: None, counter: None });
        }
        is_new
    }

    pub fn clear(&mut self) {
        self.chips.clear();
        self.drops.clear();
    }

    pub(super) fn check_room_for(&self, files: &[Attachment]) -> Handled {
        match self.chips.len() + files.len() {
            ..=MAX_FILES => Ok(()),
            _ => Err(format!("A message takes up to {MAX_FILES} files; /detach removes one.")),
        }
    }

    /// Builds a user message from `words` and the attached files.
    pub fn with(&self, words: String) -> Message {
        Message::from_user(self.chips.iter().map(|chip| chip.file.clone()), words)
    }

    /// Attaches the files that a message holds, and returns its words.
    pub fn take_from(&mut self, message: &Message) -> String {
        for file in message.files() {
            self.add(file.clone());
        }
        message.text().into()
    }

    pub fn counted(&mut self, job: JobId, tokens: usize) {
        let chip = self.chips.iter_mut().find(|chip| chip.counter.as_ref().is_some_and(|(_, by)| *by == job));
        if let Some(chip) = chip {
            chip.tokens = Some(tokens);
        }
    }
}

impl State {
    pub fn attach(&mut self, path: Option<&str>) -> Handled {
        let Some(path) = path else {
            self.begin_command("attach");
            return Ok(());
        };
        let job = self.next_job();
        self.attachments.reading.push((job, path.into()));
        self.start_task(BackgroundTask::Read(job, path.into()));
        Ok(())
    }

    pub fn files_read(&mut self, job: JobId, files: Result<Vec<Attachment>, String>) -> Handled {
        let take = |jobs: &mut Vec<(JobId, String)>| jobs.extract_if(.., |(id, _)| *id == job).next();
        let typed = take(&mut self.attachments.reading);
        let pasted = take(&mut self.attachments.pastes);
        if typed.is_none() && pasted.is_none() {
            return Ok(());
        }
        let was_sent = self.attachments.held.take().is_some_and(|text| text == self.draft.text());
        if let Some((_, pasted)) = pasted {
            self.attach_drop(&pasted, files?)?;
        } else if let Some((_, path)) = typed {
            let files = files.and_then(|files| self.attachments.check_room_for(&files).map(|()| files));
            if files.is_err() && self.draft.text().is_empty() {
                self.draft.set_text(&format!("/attach {path}"));
            }
            for file in files? {
                self.attachments.add(file);
            }
        }
        if was_sent { self.send(None) } else { Ok(()) }
    }

    /// Removes the file of this name, or else the latest.
    pub fn detach(&mut self, name: Option<&str>) -> Handled {
        let Attachments { chips, reading, held, .. } = &mut self.attachments;
        *held = None;
        // The last components of a path are enough, unless `name` is exactly another file's name.
        let is_exact = chips.iter().any(|chip| Some(&*chip.file.name) == name);
        let is_meant =
            |path: &str| name.is_none_or(|name| name == path || !is_exact && Path::new(path).ends_with(name));
        let removed = if let Some(at) = reading.iter().rposition(|(_, path)| is_meant(path)) {
            reading.remove(at).1
        } else {
            let missing = || name.map_or("No file is attached.".into(), |name| format!("{name} is not attached."));
            chips.remove(chips.iter().rposition(|chip| is_meant(&chip.file.name)).ok_or_else(missing)?).file.name
        };
        self.notify(Tone::Plain, format!("Removed {removed} from the message."));
        Ok(())
    }

    pub fn attached_names(&self) -> Vec<Choice> {
        self.attachments.chips.iter().map(|chip| Choice::new(&chip.file.name, "")).collect()
    }

    /// Asks the service to count the tokens of each file that has no count for the current model.
    pub(super) fn count_attachments(&mut self) {
        for at in 0..self.attachments.chips.len() {
            let counter = self.attachments.chips[at].counter.as_ref();
            let model = self.model.as_ref().filter(|model| counter.is_none_or(|(id, _)| *id != model.id));
            let Some(model) = model.map(|model| model.id.clone()) else { continue };
            let job = self.next_job();
            let chip = &mut self.attachments.chips[at];
            chip.tokens = None;
            chip.counter = Some((model, job));
            self.effects.push(Effect::Work(job, Job::Count(chip.file.to_string())));
        }
    }
}
