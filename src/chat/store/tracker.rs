//! Saving an open conversation. What changed is found by comparing snapshots, so callers need not report their changes.
//!
//! Only a change is written, so one program never undoes what another has set. Whatever the store turns out to lack
//! is written too, since its file may have been deleted or restored from a copy.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::messages::Messages;
use super::read::serial_of;
use super::write::{erase, insert_conversation, set_name};
use super::{Draft, Json, Store, StoreError, blobs, drafts, run, wipe};
use crate::chat::{Conversation, Id, Node};
use crate::generate::Sampling;

/// An open conversation at one moment. It shares its messages and files with the original, so it is cheap to take.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub conversation: Conversation,
    /// The id of the model in use. `None` leaves the stored one.
    pub model: Option<String>,
    /// `None` leaves the stored one.
    pub sampling: Option<Sampling>,
    pub draft: Draft,
    pub taken: Timestamp,
}

/// Remembers what one program, the author, last saved of one conversation.
#[derive(Debug, Clone, PartialEq)]
pub struct Tracker {
    author: Id,
    saved: Option<Snapshot>,
    /// The authors of the stored drafts that this one took over.
    inherited: Vec<Id>,
    /// Maps a reply that another program also continued to the copy that receives our tokens.
    forks: HashMap<Id, Id>,
}

impl Tracker {
    /// For a conversation that the store lacks. `author` must be fresh.
    pub fn new(author: Id) -> Self {
        Self { author, saved: None, inherited: Vec::new(), forks: HashMap::new() }
    }

    /// For one that came from the store as `saved`. The first save replaces the drafts of the `inherited` authors.
    pub fn resuming(author: Id, saved: Snapshot, inherited: Vec<Id>) -> Self {
        Self { saved: Some(saved), inherited, ..Self::new(author) }
    }

    pub fn author(&self) -> Id {
        self.author
    }

    pub(super) fn saved(&self) -> Option<&Snapshot> {
        self.saved.as_ref()
    }

    /// Whether `now` has a message, a token or a draft that has not been saved.
    pub(super) fn has_new_text(&self, now: &Snapshot) -> bool {
        let saved_draft = self.saved.as_ref().map(|saved| &saved.draft);
        let is_new = |node: &&Node| self.saved_node(node.id).is_none_or(|saved| saved.tokens() < node.tokens());
        now.conversation.tree().iter().any(is_new) || !now.draft.is_empty() && saved_draft != Some(&now.draft)
    }

    /// Whether saving `now` would change nothing.
    pub(super) fn is_up_to_date(&self, now: &Snapshot) -> bool {
        let Some(saved) = &self.saved else { return now.is_empty() };
        self.inherited.is_empty()
            && saved.draft == now.draft
            && saved.conversation == now.conversation
            && now.model_if_changed(Some(saved)).is_none()
            && now.sampling_if_changed(Some(saved)).is_none()
    }

    fn saved_node(&self, id: Id) -> Option<&Node> {
        self.saved.as_ref()?.conversation.get(id)
    }

    /// Returns whether the conversation is in the store afterwards.
    fn write(&self, db: &Connection, now: &Snapshot, forks: &mut HashMap<Id, Id>) -> Result<bool> {
        let has_new_text = self.has_new_text(now);
        let (serial, saved) = match serial_of(db, now.conversation.id).optional()? {
            Some(serial) => (serial, self.saved.as_ref()),
            None if has_new_text => (insert_conversation(db, now.conversation.id, now.conversation.created)?, None),
            // What another program has deleted stays deleted until the user adds to it.
            None => return Ok(false),
        };
        let mut messages = Messages::of(db, serial, forks)?;
        let saved_conversation = saved.map(|saved| &saved.conversation);
        let was_behind = messages.write(&now.conversation, saved_conversation)?;
        let current = now.conversation.last().map(|node| messages.stored_id(node.id));
        write_metadata(db, serial, now, saved.filter(|_| !was_behind), current)?;
        if has_new_text {
            let sql = "UPDATE conversations SET updated = ?2 WHERE serial = ?1";
            run(db, sql, params![serial, now.taken.as_microsecond()])?;
        }

        drafts::write(db, serial, self.author, &now.draft)?;
        for &author in &self.inherited {
            drafts::write(db, serial, author, &Draft::default())?;
        }
        blobs::delete_unused(db, serial)?;

        // A draft that was begun and then cleared leaves no conversation behind.
        let sql = "SELECT 1 FROM messages WHERE serial = ?1 UNION ALL SELECT 1 FROM drafts WHERE serial = ?1";
        let has_words = db.prepare_cached(sql)?.exists([serial])?;
        if !has_words {
            erase(db, serial)?;
        }
        Ok(has_words)
    }
}

/// Writes the conversation's own fields that differ from `saved`: its branch in view, title and settings.
pub(super) fn write_metadata(
    db: &Connection,
    serial: i64,
    now: &Snapshot,
    saved: Option<&Snapshot>,
    current: Option<Id>,
) -> Result<()> {
    let conversation = &now.conversation;
    let last_in_view = |snapshot: &Snapshot| snapshot.conversation.last().map(|node| node.id);
    if saved.is_none_or(|saved| last_in_view(saved) != last_in_view(now)) {
        run(db, "UPDATE conversations SET current = ?2 WHERE serial = ?1", params![serial, current])?;
    }
    let opening = now.opening();
    if saved.is_none_or(|saved| saved.opening() != opening) {
        run(db, "UPDATE conversations SET opening = ?2 WHERE serial = ?1", params![serial, opening])?;
    }
    if saved.and_then(|saved| saved.conversation.name.as_ref()) != conversation.name.as_ref() {
        set_name(db, serial, conversation.name.as_deref())?;
    }
    if saved.is_none_or(|saved| saved.conversation.system != conversation.system) {
        run(db, "UPDATE settings SET system = ?2 WHERE serial = ?1", params![serial, conversation.system])?;
    }
    if let Some(model) = now.model_if_changed(saved) {
        run(db, "UPDATE settings SET model = ?2 WHERE serial = ?1", params![serial, model])?;
    }
    if let Some(sampling) = now.sampling_if_changed(saved) {
        run(db, "UPDATE settings SET sampling = ?2 WHERE serial = ?1", params![serial, Json(sampling)])?;
    }
    Ok(())
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.conversation.last().is_none() && self.draft.is_empty()
    }

    /// The title, unless the user has given one.
    fn opening(&self) -> String {
        let unsent = || self.draft.messages().find_map(Conversation::title_from);
        self.conversation.opening().or_else(unsent).unwrap_or_default()
    }

    fn model_if_changed(&self, saved: Option<&Self>) -> Option<&str> {
        match saved {
            Some(saved) => self.model.as_deref().filter(|_| self.model != saved.model),
            None => self.model.as_deref().or(self.conversation.model()),
        }
    }

    fn sampling_if_changed(&self, saved: Option<&Self>) -> Option<Sampling> {
        self.sampling.filter(|_| saved.is_none_or(|saved| saved.sampling != self.sampling))
    }
}

impl Store {
    /// Writes what has changed since the tracker's last save, in one transaction. Returns whether the store then has
    /// the conversation. With `wipe`, it also schedules a [wipe](Self::wipe) of the text that was taken out.
    pub fn save(&self, tracker: &mut Tracker, now: &Snapshot, wipe: bool) -> Result<bool, StoreError> {
        let mut forks = tracker.forks.clone();
        let is_stored = self.writing(|db| {
            if wipe {
                wipe::schedule(db)?;
            }
            tracker.write(db, now, &mut forks)
        })?;
        let mut saved = now.clone();
        if let Some(earlier) = tracker.saved.take() {
            saved.model = saved.model.or(earlier.model);
            saved.sampling = saved.sampling.or(earlier.sampling);
        }
        *tracker = Tracker { forks, ..Tracker::resuming(tracker.author, saved, Vec::new()) };
        Ok(is_stored)
    }
}
