//! The list of conversations, and the index that narrows it.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;

use super::read::updated;
use super::write::run;
use super::{MESSAGE_BITS, Spelt, Store, StoreError};
use crate::chat::Id;

/// Further words would only cost time.
const MOST_WORDS: usize = 32;
/// How far into a message the match is looked for, to show it. Marking takes the square of the number of matches,
/// so the look goes further only where it must.
const QUOTED_CHARS: [u32; 4] = [1 << 11, 1 << 14, 1 << 17, 1 << 20];
const SNIPPET_CHARS: usize = 160;
const CHARS_BEFORE_MATCH: usize = 24;
/// A zero-width space: it ends a word for the index.
const BREAK: char = '\u{200b}';
/// Around a match.
const MARK: char = '\u{1}';

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    pub id: Id,
    pub title: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub model: Option<String>,
    /// In every branch.
    pub messages: u32,
    pub has_draft: bool,
    #[serde(flatten)]
    pub found: Option<Snippet>,
}

/// Where a conversation matches a search.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Snippet {
    /// The latest message that matches. `None` if only the name does.
    pub message: Option<Id>,
    /// On one line.
    #[serde(rename = "snippet")]
    pub text: String,
    /// Bytes of `text`.
    #[serde(skip)]
    pub matches: Vec<Range<usize>>,
}

impl Store {
    /// The conversations in which one message, or the name, has words that start with each of the query's.
    /// The latest come first, and a blank query gives them all.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Summary>, StoreError> {
        let expression = (!query.trim().is_empty()).then(|| expression(query));
        self.reading(|db| {
            let hits = expression.as_deref().map(|expression| hits(db, expression)).transpose()?;
            let limit = hits.as_ref().map_or(limit, |hits| hits.len().min(limit));
            let mut by_age =
                db.prepare_cached("SELECT serial FROM conversations ORDER BY updated DESC, serial DESC")?;
            let is_hit = |serial: &i64| hits.as_ref().is_none_or(|hits| hits.contains_key(serial));
            let serials = by_age.query_map([], |row| row.get(0))?.filter(|it| it.as_ref().map_or(true, is_hit));
            let serials: Vec<i64> = serials.take(limit).collect::<Result<_>>()?;
            let mut found: Vec<_> = serials.iter().map(|&serial| summary(db, serial)).collect::<Result<_>>()?;
            if let Some((hits, expression)) = hits.zip(expression) {
                quote(db, &expression, serials.iter().map(|serial| hits[serial]), &mut found)?;
            }
            Ok(found)
        })
    }
}

pub(super) fn index(db: &Connection, key: i64, text: &str) -> Result<()> {
    run(db, "INSERT INTO words (rowid, text) VALUES (?, ?)", (key, separated(text)))
}

/// The index keeps no copy of the text, so it needs just what [`index`] was given.
pub(super) fn unindex(db: &Connection, key: i64, text: &str) -> Result<()> {
    run(db, "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (key, separated(text)))
}

/// Makes each character a word in the scripts that use no spaces, so that any run of them can be found as a phrase.
///
/// Stored indexes depend on this: to change it, add a migration that rebuilds `words`.
fn separated(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c) {
            // Thai and Lao; Myanmar; Khmer; symbols; kana and ideographs; Hangul; more ideographs and kana; emoji.
            0xe00..=0xeff
            | 0x1000..=0x109f
            | 0x1780..=0x17ff
            | 0x2600..=0x27bf
            | 0x2e80..=0x9fff
            | 0xac00..=0xd7af
            | 0xf900..=0xfaff
            | 0xff66..=0xff9f
            | 0x1f000..=0x3ffff => out.extend([BREAK, c, BREAK]),
            0..0x20 => out.push(' '),
            _ => out.push(c),
        }
    }
    out
}

/// Any text as an FTS5 query. Each word is quoted, so none is an operator.
fn expression(query: &str) -> String {
    let words = query.split_whitespace().filter(|word| word.chars().any(|c| c.is_alphanumeric() || !c.is_ascii()));
    let phrases = words.take(MOST_WORDS).map(|word| format!("\"{}\"*", separated(&word.replace('"', " "))));
    phrases.collect::<Vec<_>>().join(" ")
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
               FROM conversations WHERE serial = ?1";
    db.prepare_cached(sql)?.query_row([serial], |row| {
        Ok(Summary {
            id: row.get(0)?,
            title: row.get(1)?,
            created: row.get::<_, Spelt<_>>(2)?.0,
            updated: updated(row)?,
            model: row.get(4)?,
            messages: row.get(5)?,
            has_draft: row.get(6)?,
            found: None,
        })
    })
}

/// Shows where each hit matches. A table in memory marks the words, by the very rules that found them; it goes with
/// the transaction.
fn quote(db: &Connection, expression: &str, hits: impl Iterator<Item = i64>, found: &mut [Summary]) -> Result<()> {
    if found.is_empty() {
        return Ok(());
    }
    db.execute_batch("CREATE VIRTUAL TABLE temp.quoted USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2')")?;
    for (key, summary) in hits.zip(found) {
        for chars in QUOTED_CHARS {
            let mut query = db.prepare_cached("SELECT id, substr(content, 1, ?) FROM messages WHERE key = ?")?;
            let message = query.query_row((chars, key), |row| <(Id, String)>::try_from(row)).optional()?;
            // No message has the key of a name.
            let (message, text) = message.unzip();
            let text = text.as_deref().unwrap_or(&summary.title);
            let snippet = summary.found.insert(Snippet { message, ..Snippet::default() });
            marked(db, expression, text)?.iter().for_each(|marked| snippet.cut_from(marked));
            if snippet.text.ends_with('…') || text.chars().count() < chars as usize {
                break;
            }
        }
    }
    Ok(())
}

/// The text with a [`MARK`] on both sides of each match, if it has any.
fn marked(db: &Connection, expression: &str, text: &str) -> Result<Option<String>> {
    run(db, "INSERT INTO temp.quoted (text) VALUES (?)", (separated(text),))?;
    let sql = "SELECT highlight(quoted, 0, ?1, ?1) FROM temp.quoted WHERE quoted MATCH ?2 AND rowid = ?3";
    db.prepare_cached(sql)?
        .query_row((MARK.to_string(), expression, db.last_insert_rowid()), |row| row.get(0))
        .optional()
}

impl Snippet {
    /// Takes the text around the first match.
    fn cut_from(&mut self, marked: &str) {
        let before = &marked[..marked.find(MARK).unwrap_or(0)];
        let lead = before.char_indices().rev().filter(|(_, c)| *c != BREAK).nth(CHARS_BEFORE_MATCH);
        let start = lead.map_or(0, |(at, _)| at + before[at..].find(' ').map_or(0, |space| space + 1));
        self.text.extend((start > 0).then_some('…'));
        let mut chars = marked[start..].trim().chars().filter(|&c| c != BREAK);
        let mut open = None;
        for c in chars.by_ref().take(SNIPPET_CHARS) {
            match (c, open) {
                (MARK, None) => open = Some(self.text.len()),
                (MARK, Some(_)) => self.matches.extend(open.take().map(|start| start..self.text.len())),
                (' ', _) if self.text.ends_with(' ') => {}
                _ => self.text.push(c),
            }
        }
        self.matches.extend(open.map(|start| start..self.text.len()));
        self.text.extend(chars.next().map(|_| '…'));
    }
}
