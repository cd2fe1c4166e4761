//! The files that will go with the next message.

use crate::chat::attachment::{Attachment, UserMessage};
use crate::tui::action::{Choice, Handled};
use crate::tui::state::{Chore, Effect, State, Tone};
use crate::worker::{Job, JobId};

const MAX_FILES: usize = 32;

#[derive(Default)]
pub struct Attachments {
    pub chips: Vec<Chip>,
    /// Paths that are still being read, as typed.
    pub reading: Vec<(JobId, String)>,
    /// The draft as it was sent ahead of its files. It goes when they have come, unless it has changed.
    pub held: Option<String>,
}

pub struct Chip {
    pub file: Attachment,
    pub tokens: Option<usize>,
    /// The model whose tokens those are, and the job that counts them.
    counter: Option<(String, JobId)>,
}

impl Attachments {
    /// A file that is attached again takes no second place.
    pub fn add(&mut self, file: Attachment) {
        if self.chips.iter().all(|chip| chip.file != file) {
            self.chips.push(Chip { file, tokens: None, counter: None });
        }
    }

    /// The message that these words make with the files.
    pub fn with(&self, words: String) -> UserMessage {
        UserMessage { files: self.chips.iter().map(|chip| chip.file.clone()).collect(), words }
    }

    /// Attaches the files that a message holds, and returns its words.
    pub fn take_from(&mut self, UserMessage { files, words }: UserMessage) -> String {
        files.into_iter().for_each(|file| self.add(file));
        words
    }

    pub fn counted(&mut self, job: JobId, tokens: usize) {
        let chip = self.chips.iter_mut().find(|chip| chip.counter.as_ref().is_some_and(|(_, by)| *by == job));
        chip.into_iter().for_each(|chip| chip.tokens = Some(tokens));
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
        self.begin_chore(Chore::Read(job, path.into()));
        Ok(())
    }

    pub fn files_read(&mut self, job: JobId, files: Result<Vec<Attachment>, String>) -> Handled {
        let Attachments { chips, reading, held } = &mut self.attachments;
        let Some((_, path)) = reading.extract_if(.., |(id, _)| *id == job).next() else { return Ok(()) };
        let held_draft = held.take();
        let files = files.and_then(|files| match chips.len() + files.len() {
            ..=MAX_FILES => Ok(files),
            _ => Err(format!("A message takes up to {MAX_FILES} files; /detach removes one.")),
        });
        if files.is_err() && self.draft.text().is_empty() {
            self.draft.set_text(&format!("/attach {path}"));
        }
        files?.into_iter().for_each(|file| self.attachments.add(file));
        if held_draft.is_some_and(|text| text == self.draft.text()) { self.send(None) } else { Ok(()) }
    }

    /// Removes the file of this name, or else the latest.
    pub fn detach(&mut self, name: Option<&str>) -> Handled {
        let Attachments { chips, reading, held } = &mut self.attachments;
        *held = None;
        let is_meant = |other: &str| name.is_none_or(|name| name == other);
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

    /// Has the model in use count each file that it has not.
    pub(super) fn count_attachments(&mut self) {
        for at in 0..self.attachments.chips.len() {
            let counter = self.attachments.chips[at].counter.as_ref();
            let model = self.model.as_ref().filter(|model| counter.is_none_or(|(id, _)| *id != model.id));
            let Some(model) = model.map(|model| model.id.clone()) else { continue };
            let job = self.next_job();
            let chip = &mut self.attachments.chips[at];
            (chip.tokens, chip.counter) = (None, Some((model, job)));
            self.effects.push(Effect::Work(job, Job::Count(chip.file.to_string())));
        }
    }
}
