//! Writing a conversation's messages. Text is only ever added, so nothing overwrites what another program wrote.

use std::collections::HashMap;

use rusqlite::{Connection, Result, params};

use super::read::read_tokens;
use super::search::{index, unindex, unindex_at_once};
use super::{Json, MESSAGE_BITS, keys, parts, run, tokens};
use crate::chat::{Conversation, Id, Node, Reply, ReplyToken};

/// The stored messages of one conversation, as one author writes to them.
pub(super) struct Messages<'a> {
    db: &'a Connection,
    serial: i64,
    rows: HashMap<Id, Row>,
    /// Maps a reply that another program also continued to the copy that receives this author's tokens.
    forks: &'a mut HashMap<Id, Id>,
}

#[derive(Clone, Copy)]
struct Row {
    key: i64,
    tokens: usize,
}

impl<'a> Messages<'a> {
    pub fn of(db: &'a Connection, serial: i64, forks: &'a mut HashMap<Id, Id>) -> Result<Self> {
        let sql = "SELECT id, key, coalesce(
                       (SELECT first + count FROM tokens WHERE message = key ORDER BY first DESC LIMIT 1), 0
                   ) FROM messages WHERE serial = ?";
        let mut query = db.prepare_cached(sql)?;
        let rows = query.query_map([serial], |row| {
            Ok((row.get(0)?, Row { key: row.get(1)?, tokens: row.get::<_, u32>(2)? as usize }))
        })?;
        Ok(Self { db, serial, rows: rows.collect::<Result<_>>()?, forks })
    }

    pub fn stored_id(&self, id: Id) -> Id {
        *self.forks.get(&id).unwrap_or(&id)
    }

    fn row(&self, id: Id) -> Option<Row> {
        self.rows.get(&self.stored_id(id)).copied()
    }

    /// Brings the store from `saved` to `now`. Returns whether it lacked some of `saved`, as an older copy does.
    pub fn write(&mut self, now: &Conversation, saved: Option<&Conversation>) -> Result<bool> {
        let mut was_behind = false;
        for node in now.tree() {
            let before = saved.and_then(|saved| saved.get(node.id));
            let row = self.row(node.id);
            let is_behind = before.is_some_and(|before| row.is_none_or(|row| row.tokens < before.tokens()));
            was_behind |= is_behind;
            match (row, &node.reply) {
                (None, _) => self.insert(node)?,
                (Some(row), Some(reply)) if is_behind || before.is_none_or(|before| has_changed(before, reply)) => {
                    self.extend(row, node, reply, before.map_or(0, Node::tokens))?;
                }
                _ => {}
            }
        }
        let withdrawn = saved.map(Conversation::tree).unwrap_or_default();
        for node in withdrawn.into_iter().rev().filter(|node| !now.has(node.id)) {
            self.withdraw(node.id)?;
        }
        Ok(was_behind)
    }

    /// The author has saved `known` tokens of this reply before.
    fn extend(&mut self, row: Row, node: &Node, reply: &Reply, known: usize) -> Result<()> {
        if row.tokens != known {
            // Another program has continued this reply. If its tokens diverge from ours, ours become a sibling branch.
            let theirs = read_tokens(self.db, row.key, 0)?;
            if theirs.starts_with(&reply.tokens) {
                return Ok(());
            }
            if !reply.tokens.starts_with(&theirs) {
                self.forks.insert(node.id, Id(fastrand::u64(..)));
                return self.insert(node);
            }
        }
        self.append(row.key, row.tokens, &reply.tokens[row.tokens..])?;
        parts::write(self.db, self.serial, row.key, &node.message)?;
        let sql = "UPDATE messages SET finish = ?2, sampling = ?3, picked = ?4
                   WHERE key = ?1 AND (finish IS NOT ?2 OR sampling IS NOT ?3 OR picked IS NOT ?4)";
        run(self.db, sql, params![row.key, reply.finish.map(Json), Json(&reply.sampling), Json(&reply.picked)])?;
        if reply.finish.is_some() { settle(self.db, row.key) } else { Ok(()) }
    }

    fn insert(&mut self, node: &Node) -> Result<()> {
        let sql = "SELECT coalesce(max(key), ?1) + 1 FROM messages WHERE key BETWEEN ?1 AND ?2";
        let key: i64 = self.db.prepare_cached(sql)?.query_row(keys(self.serial).into_inner(), |row| row.get(0))?;
        let id = self.stored_id(node.id);
        let reply = node.reply.as_ref();
        run(
            self.db,
            "INSERT INTO messages (key, serial, id, parent, created, role, model, weights, seed, finish, sampling,
             picked, system, settled, content) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                key,
                self.serial,
                id,
                node.parent.map(|parent| self.stored_id(parent)),
                Json(node.created),
                Json(node.message.role),
                reply.map(|reply| &reply.model),
                reply.map(|reply| &reply.weights),
                reply.map(|reply| reply.seed.cast_signed()),
                reply.and_then(|reply| reply.finish).map(Json),
                reply.map(|reply| Json(&reply.sampling)),
                reply.map(|reply| Json(&reply.picked)),
                reply.map(|reply| &reply.system),
                node.tokens() as u32,
                parts::inline_text(&node.message),
            ],
        )?;
        self.rows.insert(id, Row { key, tokens: node.tokens() });
        parts::write(self.db, self.serial, key, &node.message)?;
        index(self.db, key, &node.message.content())?;
        self.append(key, 0, reply.map_or(&[], |reply| &reply.tokens))
    }

    fn append(&self, key: i64, first: usize, fresh: &[ReplyToken]) -> Result<()> {
        if fresh.is_empty() {
            return Ok(());
        }
        let sql = "INSERT INTO tokens (message, first, count, data) VALUES (?, ?, ?, ?)";
        run(self.db, sql, params![key, first as u32, fresh.len() as u32, tokens::encode(fresh)])
    }

    /// A message that another program has answered stays.
    fn withdraw(&self, id: Id) -> Result<()> {
        let Some(Row { key, .. }) = self.row(id) else { return Ok(()) };
        let mut children = self.db.prepare_cached("SELECT 1 FROM messages WHERE serial = ? AND parent = ?")?;
        if children.exists(params![self.serial, self.stored_id(id)])? {
            return Ok(());
        }
        unindex_at_once(self.db, key, &indexed_text(self.db, key)?)?;
        run(self.db, "DELETE FROM messages WHERE key = ?", [key])
    }
}

/// A reply's text only grows, and only by tokens, so its counts and its ending are enough to detect a change.
fn has_changed(before: &Node, now: &Reply) -> bool {
    let version = |reply: &Reply| (reply.tokens.len(), reply.finish, reply.picked.len());
    before.reply.as_ref().map(version) != Some(version(now))
}

/// A message's `content`, and the number of tokens whose text is in it.
fn settled_text(db: &Connection, key: i64) -> Result<(String, u32)> {
    db.prepare_cached("SELECT content, settled FROM messages WHERE key = ?")?.query_row([key], |row| row.try_into())
}

/// What the search index was given of a message: its `content` and its files, without the tokens not yet merged.
pub(super) fn indexed_text(db: &Connection, key: i64) -> Result<String> {
    let mut query = db.prepare_cached("SELECT role, content FROM messages WHERE key = ?")?;
    let (Json(role), content) = query.query_row([key], |row| row.try_into())?;
    Ok(parts::read(db, key >> MESSAGE_BITS, key, role, content)?.content().into_owned())
}

/// Moves the text of a reply's latest tokens into its `content` and the index.
pub(super) fn settle(db: &Connection, key: i64) -> Result<()> {
    let (mut content, settled) = settled_text(db, key)?;
    let fresh = read_tokens(db, key, settled)?;
    if fresh.is_empty() {
        return Ok(());
    }
    unindex(db, key, &content)?;
    content.extend(fresh.iter().map(|token| &*token.text));
    index(db, key, &content)?;
    let sql = "UPDATE messages SET content = ?, settled = ? WHERE key = ?";
    run(db, sql, params![content, settled + fresh.len() as u32, key])
}
