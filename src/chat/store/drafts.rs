//! Text and files that the user has not sent yet.
//!
//! A draft is written every half second while the user types. So its row only names its texts, by their digests, and
//! a text is written when it first appears.

use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};

use super::read::malformed;
use super::{Json, blobs, run};
use crate::chat::Id;
use crate::text::attachment::digest;
use crate::text::{Attachment, Message, Role};

/// Text is stored in pieces of this size, so that typing after a long paste rewrites only the last piece.
const PIECE_BYTES: usize = 32 << 10;

/// Everything that the user has written in one chat but not sent to the model.
#[derive(Debug, Clone, PartialEq)]
pub struct Draft {
    /// Messages that wait for the model, oldest first.
    pub queue: Vec<Message>,
    /// The message being written.
    pub unsent: Message,
}

impl Default for Draft {
    fn default() -> Self {
        Self { queue: Vec::new(), unsent: Message::new(Role::User, "") }
    }
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.unsent.is_blank()
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.queue.iter().chain([&self.unsent])
    }
}

/// A message, with a digest in the place of each text.
#[derive(Serialize, Deserialize)]
struct StoredMessage {
    files: Vec<StoredFile>,
    words: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredFile {
    name: String,
    text: String,
}

/// Replaces the draft of `author`. An empty one leaves no row.
pub(super) fn write(db: &Connection, serial: i64, author: Id, draft: &Draft) -> Result<()> {
    if draft.is_empty() {
        run(db, "DELETE FROM drafts WHERE serial = ? AND author = ?", params![serial, author])?;
    } else {
        let messages = draft.messages().map(|message| write_texts(db, serial, message)).collect::<Result<Vec<_>>>()?;
        let sql = "INSERT INTO drafts (serial, author, messages) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET messages = ?3 WHERE messages != ?3";
        run(db, sql, params![serial, author, Json(messages)])?;
    }
    Ok(())
}

fn write_texts(db: &Connection, serial: i64, message: &Message) -> Result<StoredMessage> {
    let mut stored = StoredMessage { files: Vec::new(), words: Vec::new() };
    for file in message.files() {
        blobs::write(db, serial, file.digest(), &file.text)?;
        stored.files.push(StoredFile { name: file.name.clone(), text: file.digest().into() });
    }
    let words = message.text();
    let mut rest = &*words;
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        let digest = digest(piece);
        blobs::write(db, serial, &digest, piece)?;
        stored.words.push(digest);
        rest = after;
    }
    Ok(stored)
}

/// Each draft of a conversation with its author, oldest first.
pub(super) fn read(db: &Connection, serial: i64) -> Result<Vec<(Id, Draft)>> {
    let mut query = db.prepare_cached("SELECT author, messages FROM drafts WHERE serial = ? ORDER BY rowid")?;
    let drafts = query.query_map([serial], |row| {
        let Json::<Vec<StoredMessage>>(messages) = row.get("messages")?;
        let mut queue = messages.iter().map(|message| read_texts(db, serial, message)).collect::<Result<Vec<_>>>()?;
        let unsent = queue.pop().ok_or_else(malformed)?;
        Ok((row.get("author")?, Draft { queue, unsent }))
    })?;
    drafts.collect()
}

fn read_texts(db: &Connection, serial: i64, message: &StoredMessage) -> Result<Message> {
    let text = |digest: &String| blobs::read(db, serial, digest);
    let file = |file: &StoredFile| Ok(Attachment::new(&file.name, &text(&file.text)?));
    let files = message.files.iter().map(file).collect::<Result<Vec<_>>>()?;
    Ok(Message::from_user(files, message.words.iter().map(text).collect::<Result<String>>()?))
}
