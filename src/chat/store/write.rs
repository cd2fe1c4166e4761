//! Adding, renaming and removing whole conversations. Each change is one transaction.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::messages::{Messages, indexed_text, settle};
use super::read::serial_of;
use super::search::{index, unindex, unindex_at_once};
use super::tracker::write_metadata;
use super::{Json, Store, StoreError, Stored, drafts, keys, run, wipe};
use crate::chat::Id;

impl Store {
    /// Adds a whole conversation, under a fresh id if its own is taken, and returns the id.
    pub fn add(&self, stored: &Stored) -> Result<Id, StoreError> {
        self.writing(|db| add(db, stored))
    }

    /// As [`Store::add`], for all of them or none.
    pub fn add_all(&self, all: &[Stored]) -> Result<Vec<Id>, StoreError> {
        self.writing(|db| all.iter().map(|stored| add(db, stored)).collect())
    }

    /// `None` lets the first message be the title again.
    pub fn rename(&self, id: Id, name: Option<&str>) -> Result<(), StoreError> {
        self.writing(|db| serial_of(db, id).optional()?.map_or(Ok(()), |serial| set_name(db, serial, name)))
    }

    /// Follow it with [`Store::wipe`].
    pub fn remove(&self, ids: &[Id]) -> Result<(), StoreError> {
        self.writing(|db| {
            for &id in ids {
                if let Some(serial) = serial_of(db, id).optional()? {
                    erase(db, serial)?;
                }
            }
            wipe::schedule(db)
        })
    }

    /// Makes the replies that a crash cut off searchable. It does no harm to one that is still being written.
    pub(super) fn index_abandoned_replies(&self) -> Result<(), StoreError> {
        let abandoned = |db: &Connection| -> Result<Vec<i64>> {
            let sql = "SELECT key FROM messages WHERE model IS NOT NULL AND finish IS NULL
                       AND EXISTS (SELECT 1 FROM tokens WHERE message = key AND first >= settled)";
            db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
        };
        if self.reading(abandoned)?.is_empty() {
            return Ok(());
        }
        self.writing(|db| abandoned(db)?.into_iter().try_for_each(|key| settle(db, key)))
    }
}

fn add(db: &Connection, stored: &Stored) -> Result<Id> {
    let conversation = &stored.conversation;
    let mut id = conversation.id;
    while serial_of(db, id).optional()?.is_some() {
        id = Id(fastrand::u64(..));
    }
    let serial = insert_conversation(db, id, conversation.created)?;
    Messages::of(db, serial, &mut HashMap::new())?.write(conversation, None)?;
    let first_draft = stored.drafts.first().map(|(_, draft)| draft.clone()).unwrap_or_default();
    write_metadata(db, serial, &stored.snapshot(first_draft), None, conversation.last().map(|node| node.id))?;
    let sql = "UPDATE conversations SET updated = ?2 WHERE serial = ?1";
    run(db, sql, params![serial, stored.updated.as_microsecond()])?;
    for (author, draft) in &stored.drafts {
        drafts::write(db, serial, *author, draft)?;
    }
    Ok(id)
}

/// Returns its serial.
pub(super) fn insert_conversation(db: &Connection, id: Id, created: Timestamp) -> Result<i64> {
    let sql = "INSERT INTO conversations (id, created, updated, opening) VALUES (?, ?, ?, '')";
    run(db, sql, params![id, Json(created), created.as_microsecond()])?;
    let serial = db.last_insert_rowid();
    run(db, "INSERT INTO settings (serial, system) VALUES (?, '')", [serial])?;
    Ok(serial)
}

pub(super) fn set_name(db: &Connection, serial: i64, name: Option<&str>) -> Result<()> {
    let old: Option<String> =
        db.query_row("SELECT name FROM conversations WHERE serial = ?", [serial], |row| row.get(0))?;
    let key = *keys(serial).start();
    if let Some(old) = old {
        unindex_at_once(db, key, &old)?;
    }
    if let Some(name) = name {
        index(db, key, name)?;
    }
    run(db, "UPDATE conversations SET name = ? WHERE serial = ?", params![name, serial])
}

pub(super) fn erase(db: &Connection, serial: i64) -> Result<()> {
    set_name(db, serial, None)?;
    let mut messages = db.prepare_cached("SELECT key FROM messages WHERE key BETWEEN ? AND ? ORDER BY key")?;
    let mut rows = messages.query(keys(serial).into_inner())?;
    while let Some(row) = rows.next()? {
        let key = row.get(0)?;
        unindex(db, key, &indexed_text(db, key)?)?;
    }
    run(db, "DELETE FROM conversations WHERE serial = ?", [serial])
}
