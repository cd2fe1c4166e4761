//! Quoting the place where a message matches a search.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;

use super::run;
use super::search::{BREAK, is_unspaced, separated};
use crate::chat::Id;

const SNIPPET_CHARS: usize = 160;
const CHARS_BEFORE_MATCH: usize = 24;
/// Inserted before and after each match.
const MARK: char = '\u{1}';
/// Marking is quadratic in the number of matches, so a long text is marked one window at a time. Windows overlap by
/// half, so that one of them holds the whole of any snippet.
const WINDOW_BYTES: usize = 2048;
/// How far a window's start moves back to find the start of a word.
const MAX_WORD_CHARS: usize = 64;

/// Where a conversation matches a search.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Snippet {
    /// The latest message that matches. `None` if only the name does.
    pub message: Option<Id>,
    /// On one line.
    #[serde(rename = "snippet")]
    pub text: String,
    /// The byte ranges of the matches in `text`.
    #[serde(skip)]
    pub matches: Vec<Range<usize>>,
}

/// Marks matches with a temporary FTS5 table that has the index's tokenizer. The table is dropped when the transaction
/// is rolled back.
pub(super) struct SnippetBuilder<'a> {
    db: &'a Connection,
    /// Matches any one of the query's words, since a window may not have them all.
    expression: String,
}

impl<'a> SnippetBuilder<'a> {
    pub fn new(db: &'a Connection, phrases: &[String]) -> Result<Self> {
        let sql = "CREATE VIRTUAL TABLE temp.quoted USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2')";
        db.execute_batch(sql)?;
        Ok(Self { db, expression: phrases.join(" OR ") })
    }

    /// The text around the first match.
    pub fn quote(&self, message: Option<Id>, text: &str) -> Result<Snippet> {
        let mut snippet = Snippet { message, ..Snippet::default() };
        for offset in (0..text.len()).step_by(WINDOW_BYTES / 2) {
            let window = word_start(text, offset)..text.floor_char_boundary(offset + WINDOW_BYTES);
            let is_last = window.end == text.len();
            let was_cut_short = !snippet.text.is_empty();
            if let Some(marked) = self.marked(&text[window])? {
                snippet = Snippet::around_first_mark(message, &marked);
            }
            if is_last || was_cut_short || snippet.text.ends_with('…') {
                break;
            }
        }
        Ok(snippet)
    }

    /// The text with a [`MARK`] on both sides of each match, if it has any.
    fn marked(&self, text: &str) -> Result<Option<String>> {
        run(self.db, "INSERT INTO temp.quoted (text) VALUES (?)", (separated(text),))?;
        let sql = "SELECT highlight(quoted, 0, ?1, ?1) FROM temp.quoted WHERE quoted MATCH ?2";
        let marked = self.db.prepare_cached(sql)?.query_row((MARK.to_string(), &self.expression), |row| row.get(0));
        // A prefix query reads every row that matches, so the table is emptied after each window.
        run(self.db, "DELETE FROM temp.quoted_content", [])?;
        run(self.db, "INSERT INTO temp.quoted (quoted) VALUES ('rebuild')", [])?;
        marked.optional()
    }
}

/// The start of the word that byte `offset` is in, so that no word's end is mistaken for another word.
fn word_start(text: &str, offset: usize) -> usize {
    let offset = text.floor_char_boundary(offset);
    let before = text[..offset].char_indices().rev().take(MAX_WORD_CHARS);
    before.take_while(|&(_, c)| c.is_alphanumeric() && !is_unspaced(c)).last().map_or(offset, |(at, _)| at)
}

impl Snippet {
    fn around_first_mark(message: Option<Id>, marked: &str) -> Self {
        let before = &marked[..marked.find(MARK).unwrap_or(0)];
        let lead = before.char_indices().rev().filter(|(_, c)| *c != BREAK).nth(CHARS_BEFORE_MATCH);
        let start = lead.map_or(0, |(at, _)| at + before[at..].find(' ').map_or(0, |space| space + 1));
        let mut text = String::from(if start > 0 { "…" } else { "" });
        let mut matches = Vec::new();
        let mut chars = marked[start..].trim().chars().filter(|&c| c != BREAK);
        let mut open = None;
        for c in chars.by_ref().take(SNIPPET_CHARS) {
            match (c, open) {
                (MARK, None) => open = Some(text.len()),
                (MARK, Some(_)) => matches.extend(open.take().map(|start| start..text.len())),
                (' ', _) if text.ends_with(' ') => {}
                _ => text.push(c),
            }
        }
        matches.extend(open.map(|start| start..text.len()));
        text.extend(chars.next().map(|_| '…'));
        Self { message, text, matches }
    }
}
