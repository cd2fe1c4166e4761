//! Bringing a store that an earlier release wrote up to date.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Result, TransactionBehavior};

use super::file::{APPLICATION_ID, LOCK_TIMEOUT, version};
use super::{Draft, Json, drafts, wipe};
use crate::chat::attachment::UserMessage;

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
    // Migrating moves text about. Version 1 also kept no note of a wipe that was cut short.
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
    let mut query = db.prepare("SELECT serial, author, queue, text FROM drafts_1 ORDER BY rowid")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let Json::<Vec<String>>(queue) = row.get("queue")?;
        let draft = Draft {
            queue: queue.iter().map(|text| UserMessage::parse(text)).collect(),
            unsent: UserMessage::parse(&row.get::<_, String>("text")?),
        };
        drafts::write(db, row.get("serial")?, row.get("author")?, &draft)?;
    }
    drop(rows);
    db.execute_batch("DROP TABLE drafts_1")
}
