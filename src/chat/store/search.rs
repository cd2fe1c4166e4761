//! Listing conversations, and searching them with a full-text index.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;

use super::messages::indexed_text;
use super::read::updated;
use super::snippet::SnippetBuilder;
use super::{Json, MESSAGE_BITS, Snippet, Store, StoreError, run};
use crate::chat::Id;

/// A query's words beyond this many are ignored, to bound its cost.
const MAX_QUERY_WORDS: usize = 32;
/// A zero-width space: it ends a word for the index.
pub(super) const BREAK: char = '\u{200b}';

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    pub id: Id,
    pub title: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub model: Option<String>,
    /// The number of messages in all branches.
    pub messages: u32,
    pub has_draft: bool,
    #[serde(flatten)]
    pub found: Option<Snippet>,
}

impl Store {
    /// The conversations in which one message, or the name, has words that start with each of the query's.
    /// The latest come first, and a blank query gives them all.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Summary>, StoreError> {
        let phrases = (!query.trim().is_empty()).then(|| phrases(query));
        self.reading(|db| {
            let hits = phrases.as_ref().map(|phrases| hits(db, &phrases.join(" "))).transpose()?;
            let limit = hits.as_ref().map_or(limit, |hits| hits.len().min(limit));
            let mut by_age =
                db.prepare_cached("SELECT serial FROM conversations ORDER BY updated DESC, serial DESC")?;
            let is_hit = |serial: &i64| hits.as_ref().is_none_or(|hits| hits.contains_key(serial));
            let serials = by_age.query_map([], |row| row.get(0))?.filter(|it| it.as_ref().map_or(true, is_hit));
            let serials: Vec<i64> = serials.take(limit).collect::<Result<_>>()?;
            let mut found: Vec<_> = serials.iter().map(|&serial| summary(db, serial)).collect::<Result<_>>()?;
            if let Some((hits, phrases)) = hits.zip(phrases).filter(|_| !found.is_empty()) {
                let snippets = SnippetBuilder::new(db, &phrases)?;
                for (serial, summary) in serials.iter().zip(&mut found) {
                    // If the match is in the conversation's name, no message has its key.
                    let (message, text) = message_at(db, hits[serial])?.unzip();
                    summary.found = Some(snippets.quote(message, text.as_ref().unwrap_or(&summary.title))?);
                }
            }
            Ok(found)
        })
    }
}

pub(super) fn index(db: &Connection, key: i64, text: &str) -> Result<()> {
    run(db, "INSERT INTO words (rowid, text) VALUES (?, ?)", (key, separated(text)))
}

/// The index keeps no copy of the text, so `text` must be exactly what [`index`] was given.
pub(super) fn unindex(db: &Connection, key: i64, text: &str) -> Result<()> {
    run(db, "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (key, separated(text)))
}

/// As [`unindex`], but the words leave the file now, and not at the next wipe. It is too slow for whole conversations.
pub(super) fn unindex_at_once(db: &Connection, key: i64, text: &str) -> Result<()> {
    let switch = "INSERT INTO words (words, rank) VALUES ('secure-delete', ?)";
    run(db, switch, [true])?;
    unindex(db, key, text)?;
    run(db, switch, [false])
}

/// Makes each character a word in the scripts that use no spaces, so that any run of them can be found as a phrase.
///
/// Stored indexes depend on this: to change it, add a migration that rebuilds `words`.
pub(super) fn separated(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if is_unspaced(c) => out.extend([BREAK, c, BREAK]),
            ..' ' => out.push(' '),
            _ => out.push(c),
        }
    }
    out
}

pub(super) fn is_unspaced(c: char) -> bool {
    // Thai and Lao; Myanmar; Khmer; symbols; kana and ideographs; Hangul; more ideographs and kana; emoji.
    matches!(
        u32::from(c),
        0xe00..=0xeff
            | 0x1000..=0x109f
            | 0x1780..=0x17ff
            | 0x2600..=0x27bf
            | 0x2e80..=0x9fff
            | 0xac00..=0xd7af
            | 0xf900..=0xfaff
            | 0xff66..=0xff9f
            | 0x1f000..=0x3ffff
    )
}

/// Each word of any text as a phrase of an FTS5 query. It is quoted, so none is an operator.
fn phrases(query: &str) -> Vec<String> {
    let words = query.split_whitespace().filter(|word| word.chars().any(|c| c.is_alphanumeric() || !c.is_ascii()));
    words.take(MAX_QUERY_WORDS).map(|word| format!("\"{}\"*", separated(&word.replace('"', " ")))).collect()
}

/// The key of the latest match in each conversation, by serial.
fn hits(db: &Connection, expression: &str) -> Result<HashMap<i64, i64>> {
    let mut latest: Vec<i64> = Vec::new();
    if !expression.is_empty() {
        let mut query = db.prepare_cached("SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid")?;
        for key in query.query_map([expression], |row| row.get::<_, i64>(0))? {
            let key = key?;
            latest.pop_if(|last| *last >> MESSAGE_BITS == key >> MESSAGE_BITS);
            latest.push(key);
        }
    }
    Ok(latest.into_iter().map(|key| (key >> MESSAGE_BITS, key)).collect())
}

fn summary(db: &Connection, serial: i64) -> Result<Summary> {
    let sql = "SELECT id, coalesce(name, opening), created, updated, model,
               (SELECT count(*) FROM messages WHERE serial = ?1), EXISTS (SELECT 1 FROM drafts WHERE serial = ?1)
               FROM conversations JOIN settings USING (serial) WHERE serial = ?1";
    db.prepare_cached(sql)?.query_row([serial], |row| {
        Ok(Summary {
            id: row.get(0)?,
            title: row.get(1)?,
            created: row.get::<_, Json<_>>(2)?.0,
            updated: updated(row)?,
            model: row.get(4)?,
            messages: row.get(5)?,
            has_draft: row.get(6)?,
            found: None,
        })
    })
}

/// The id and the text of the message that has this key.
fn message_at(db: &Connection, key: i64) -> Result<Option<(Id, String)>> {
    let id =
        db.prepare_cached("SELECT id FROM messages WHERE key = ?")?.query_row([key], |row| row.get(0)).optional()?;
    id.map(|id| Ok((id, indexed_text(db, key)?))).transpose()
}
