//! Files that are dropped on the terminal, which pastes their paths.
//!
//! The paste goes into the draft like any other. If it then turns out to name files, they take its place.

use crate::files::dropped_paths;
use crate::text::Attachment;
use crate::tui::action::{self, Handled};
use crate::tui::state::{BackgroundTask, State, Tone};
use crate::tui::widget::editor::UNDO;

/// A longer paste is not checked for paths. This is far more than the paths of a full set of attachments.
const MAX_BYTES: usize = 64 << 10;

/// A paste that became files.
pub struct Drop {
    /// The draft with the paste, and without it.
    texts: [String; 2],
    files: Vec<Attachment>,
}

impl State {
    /// Call when `pasted` has just gone into the draft.
    pub(super) fn check_for_drop(&mut self, pasted: &str) {
        let before = self.draft.before_cursor().strip_suffix(pasted).unwrap_or_default();
        let begins_word = before.is_empty() || before.ends_with(char::is_whitespace);
        // A command takes the path itself, and `/private` is a command even where it is a folder too.
        let is_command = action::parse(self.draft.text()).is_some_and(|(name, _)| action::named(name).is_ok());
        if !begins_word || is_command || pasted.len() > MAX_BYTES || pasted.chars().nth(1).is_none() {
            return;
        }
        // Some terminals do not escape the spaces in a path, so only the first word is sure to start a path.
        if dropped_paths(pasted).first().map_or(pasted.starts_with('/'), |path| path.is_absolute()) {
            let job = self.next_job();
            self.attachments.pastes.push((job, pasted.into()));
            self.start_task(BackgroundTask::ReadDrop(job, pasted.into()));
        }
    }

    /// There are no `files` if the paste named something else.
    pub(super) fn attach_drop(&mut self, pasted: &str, mut files: Vec<Attachment>) -> Handled {
        let with_paste = self.draft.text().to_owned();
        self.attachments.check_room_for(&files)?;
        if files.is_empty() || !self.draft.remove_last(pasted) {
            return Ok(());
        }
        files.retain(|file| self.attachments.add(file.clone()));
        self.attachments.drops.push(Drop { texts: [with_paste, self.draft.text().into()], files });
        self.notify(Tone::Plain, format!("Attached. {} turns it back into text.", UNDO[0]));
        Ok(())
    }

    /// Call this when an undo or a redo has changed the draft from `before`. It detaches or reattaches the files of a
    /// drop.
    pub(super) fn follow_undo(&mut self, before: &str) {
        let now = self.draft.text();
        let drops = std::mem::take(&mut self.attachments.drops);
        for Drop { texts, files } in &drops {
            if *texts == [now, before] {
                self.attachments.chips.retain(|chip| !files.contains(&chip.file));
            } else if *texts == [before, now] {
                for file in files {
                    self.attachments.add(file.clone());
                }
            }
        }
        self.attachments.drops = drops;
    }
}
