//! Files and other long data, stored once for each conversation under their digests.

use rusqlite::{Connection, Result, params};

use super::read::malformed;
use super::{keys, run};

pub(super) fn write(db: &Connection, serial: i64, digest: &str, text: &str) -> Result<()> {
    if db.prepare_cached("SELECT 1 FROM blobs WHERE serial = ? AND digest = ?")?.exists(params![serial, digest])? {
        return Ok(());
    }
    run(db, "INSERT INTO blobs (serial, digest, data) VALUES (?, ?, ?)", params![serial, digest, text.as_bytes()])
}

pub(super) fn read(db: &Connection, serial: i64, digest: &str) -> Result<String> {
    let mut query = db.prepare_cached("SELECT data FROM blobs WHERE serial = ? AND digest = ?")?;
    let mut rows = query.query(params![serial, digest])?;
    String::from_utf8(rows.next()?.ok_or_else(malformed)?.get(0)?).map_err(|_| malformed())
}

/// Deletes those that no message and no draft of the conversation names.
pub(super) fn delete_unused(db: &Connection, serial: i64) -> Result<()> {
    let sql = "DELETE FROM blobs WHERE serial = ?1 AND digest NOT IN (
                   SELECT digest FROM parts WHERE message BETWEEN ?2 AND ?3 AND digest IS NOT NULL
                   UNION ALL
                   SELECT atom FROM drafts, json_tree(drafts.messages) WHERE drafts.serial = ?1 AND type = 'text'
               )";
    let keys = keys(serial);
    run(db, sql, [serial, *keys.start(), *keys.end()])
}
