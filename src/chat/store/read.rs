//! Conversations out of the store.

use jiff::Timestamp;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row};

use super::{Json, Store, StoreError, Stored, drafts, keys, parts, tokens};
use crate::chat::{Conversation, Id, Node, Reply, ReplyToken};

impl Store {
    /// The conversation whose id starts like this, or with `None` the latest.
    pub fn find(&self, start: Option<&str>) -> Result<Id, StoreError> {
        let found: Vec<Id> = self.reading(|db| match start {
            None => {
                let sql = "SELECT id FROM conversations ORDER BY updated DESC, serial DESC LIMIT 1";
                db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
            }
            Some(start) => {
                let sql = "SELECT id FROM conversations WHERE ?1 != '' AND id BETWEEN ?1 AND ?1 || 'g' LIMIT 2";
                db.prepare(sql)?.query_map([start.to_lowercase()], |row| row.get(0))?.collect()
            }
        })?;
        match (&found[..], start) {
            (&[id], _) => Ok(id),
            (_, None) => Err(StoreError::Empty),
            ([], Some(start)) => Err(StoreError::Unknown(start.into())),
            (_, Some(start)) => Err(StoreError::Ambiguous(start.into())),
        }
    }

    /// Finds, then loads.
    pub fn open_by(&self, start: Option<&str>) -> Result<Stored, StoreError> {
        self.load(self.find(start)?)
    }

    pub fn load(&self, id: Id) -> Result<Stored, StoreError> {
        self.load_with(id, true)
    }

    /// Quicker than [`Store::load`]: the replies lack their tokens.
    pub fn preview(&self, id: Id) -> Result<Stored, StoreError> {
        self.load_with(id, false)
    }

    fn load_with(&self, id: Id, with_tokens: bool) -> Result<Stored, StoreError> {
        let stored = self.reading(|db| read_conversation(db, id, with_tokens).optional())?;
        stored.ok_or_else(|| StoreError::Unknown(id.to_string()))
    }
}

pub(super) fn serial_of(db: &Connection, id: Id) -> Result<i64> {
    db.prepare_cached("SELECT serial FROM conversations WHERE id = ?")?.query_row([id], |row| row.get(0))
}

pub(super) fn malformed() -> Error {
    rusqlite::types::FromSqlError::InvalidType.into()
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    row.get::<_, Json<T>>(column).map(|json| json.0)
}

pub(super) fn updated(row: &Row) -> Result<Timestamp> {
    Timestamp::from_microsecond(row.get("updated")?).map_err(|_| malformed())
}

fn read_conversation(db: &Connection, id: Id, with_tokens: bool) -> Result<Stored> {
    db.prepare_cached("SELECT * FROM conversations JOIN settings USING (serial) WHERE id = ?")?.query_row(
        [id],
        |head| {
            let serial = head.get("serial")?;
            let mut conversation = Conversation::new(id, json(head, "created")?, head.get("system")?);
            conversation.name = head.get("name")?;
            let mut messages = db.prepare_cached("SELECT * FROM messages WHERE key BETWEEN ? AND ? ORDER BY key")?;
            for node in messages.query_map(keys(serial).into_inner(), |row| read_node(db, row, with_tokens))? {
                conversation.restore(node?).map_err(|_| malformed())?;
            }
            conversation.restore_view(head.get("current")?);

            let sampling = head.get::<_, Option<Json<_>>>("sampling")?.map(|json| json.0).or(conversation.sampling());
            let drafts = drafts::read(db, serial)?;
            Ok(Stored { conversation, updated: updated(head)?, model: head.get("model")?, sampling, drafts })
        },
    )
}

fn read_node(db: &Connection, row: &Row, with_tokens: bool) -> Result<Node> {
    let mut content: String = row.get("content")?;
    let key = row.get("key")?;
    let mut reply = None;
    if let Some(model) = row.get("model")? {
        content.extend(read_tokens(db, key, row.get("settled")?)?.iter().map(|token| &*token.text));
        reply = Some(Reply {
            model,
            weights: row.get("weights")?,
            system: row.get("system")?,
            seed: row.get::<_, i64>("seed")?.cast_unsigned(),
            picked: json(row, "picked")?,
            sampling: json(row, "sampling")?,
            finish: row.get::<_, Option<Json<_>>>("finish")?.map(|finish| finish.0),
            tokens: if with_tokens { read_tokens(db, key, 0)? } else { Vec::new() },
        });
    }
    let message = parts::read(db, row.get("serial")?, key, json(row, "role")?, content)?;
    Ok(Node { id: row.get("id")?, parent: row.get("parent")?, created: json(row, "created")?, message, reply })
}

/// The message's tokens from index `first` on, which must be the first token of a row in `tokens`.
pub(super) fn read_tokens(db: &Connection, key: i64, first: u32) -> Result<Vec<ReplyToken>> {
    let mut query = db.prepare_cached("SELECT data FROM tokens WHERE message = ? AND first >= ? ORDER BY first")?;
    let mut runs = query.query((key, first))?;
    let mut all = Vec::new();
    while let Some(run) = runs.next()? {
        all.extend(tokens::decode(run.get_ref(0)?.as_blob()?).ok_or_else(malformed)?);
    }
    Ok(all)
}
