//! Bringing a store that an earlier release wrote up to date.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Result, TransactionBehavior, params};

use super::file::{APPLICATION_ID, LOCK_TIMEOUT, version};
use super::read::read_tokens;
use super::{Draft, Json, drafts, parts, run, wipe};
use crate::text::{Message, Role};

/// Each takes the schema from the version that is its index to the next. Only ever add to the end.
const MIGRATIONS: &[fn(&Connection) -> Result<()>] = &[to_version_1, to_version_2];
pub(super) const LATEST_VERSION: usize = MIGRATIONS.len();

/// It is one transaction, so a kill or a full disk leaves the old store whole.
pub(super) fn migrate(db: &mut Connection) -> Result<()> {
    // This pragma does not wait for another program that is making the file too.
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = version(&db)?;
    for (next, migration) in (1..).zip(MIGRATIONS).skip(found) {
        migration(&db)?;
        db.pragma_update(None, "user_version", next)?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    // Migrating leaves stale copies of text in the file. Version 1 also did not record interrupted wipes.
    if (1..LATEST_VERSION).contains(&found) {
        wipe::schedule(&db)?;
    }
    db.commit()
}

fn to_version_1(db: &Connection) -> Result<()> {
    db.execute_batch(include_str!("schema-1.sql"))
}

fn to_version_2(db: &Connection) -> Result<()> {
    db.execute_batch(include_str!("schema-2.sql"))?;
    parse_messages(db)?;
    parse_drafts(db)
}

/// Version 1 kept thinking and files in a message's one text.
fn parse_messages(db: &Connection) -> Result<()> {
    let keys: Vec<i64> =
        db.prepare("SELECT key FROM messages")?.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    let mut query = db.prepare("SELECT serial, role, content, settled FROM messages WHERE key = ?")?;
    for key in keys {
        let (serial, Json(role), mut content, settled): (_, _, String, _) =
            query.query_row([key], |row| row.try_into())?;
        content.extend(read_tokens(db, key, settled)?.into_iter().map(|token| token.text));
        let message = Message::parse(role, &content);
        parts::write(db, serial, key, &message)?;
        if message.files().next().is_some() {
            run(db, "UPDATE messages SET content = ? WHERE key = ?", params![parts::inline_text(&message), key])?;
        }
    }
    Ok(())
}

fn parse_drafts(db: &Connection) -> Result<()> {
    let mut query = db.prepare("SELECT serial, author, queue, text FROM drafts_1 ORDER BY rowid")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let Json::<Vec<String>>(queue) = row.get("queue")?;
        let draft = Draft {
            queue: queue.iter().map(|text| Message::parse(Role::User, text)).collect(),
            unsent: Message::parse(Role::User, &row.get::<_, String>("text")?),
        };
        drafts::write(db, row.get("serial")?, row.get("author")?, &draft)?;
    }
    drop(rows);
    db.execute_batch("DROP TABLE drafts_1")
}
