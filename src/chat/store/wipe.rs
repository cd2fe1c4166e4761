//! Getting deleted text out of the search index, the file and its log.
//!
//! A wipe takes seconds on a large store, so a deletion only schedules one, in its own transaction. If the program
//! is killed before the wipe ends, the next one to open the store does it.

use std::time::Duration;

use rusqlite::Connection;

use super::file::{LOCK_TIMEOUT, size};
use super::{Store, StoreError, run};

/// Up to this size, the file is rebuilt in memory. Beyond it, in a temporary file that holds no deleted text.
const IN_MEMORY_BYTES: i64 = 256 << 20;

pub(super) fn schedule(db: &Connection) -> rusqlite::Result<()> {
    run(db, "INSERT INTO pending_wipes DEFAULT VALUES", [])
}

impl Store {
    /// Does the wipe that deletions have scheduled, if there is one.
    pub fn wipe(&self) -> Result<(), StoreError> {
        let latest = |db: &Connection| db.query_row("SELECT max(number) FROM pending_wipes", [], |row| row.get(0));
        let Some::<i64>(latest) = self.reading(latest)? else { return Ok(()) };
        // Until its segments are merged, the index keeps the words of deleted rows.
        self.writing(|db| db.execute("INSERT INTO words (words) VALUES ('optimize')", []))?;
        let is_rebuilt = self.rebuild().is_ok();
        self.empty_log(LOCK_TIMEOUT)?;
        // Rebuilding needs free space, but deleting must work on a full disk. So a failed rebuild stays pending.
        if is_rebuilt {
            self.writing(|db| run(db, "DELETE FROM pending_wipes WHERE number <= ?", [latest]))?;
        }
        Ok(())
    }

    /// `secure_delete` zeroes a row, but not the copy that it may have left on a page that it moved from.
    fn rebuild(&self) -> rusqlite::Result<()> {
        let db = &self.connection;
        let place = if size(db)? <= IN_MEMORY_BYTES { "MEMORY" } else { "FILE" };
        let rebuilt = db.execute_batch(&format!("PRAGMA temp_store = {place}; VACUUM"));
        db.pragma_update(None, "temp_store", "MEMORY")?;
        rebuilt
    }

    /// Truncates the write-ahead log, which holds every version of a page and so of a draft. Waits for other programs
    /// up to `timeout`.
    pub(super) fn empty_log(&self, timeout: Duration) -> Result<(), StoreError> {
        let db = &self.connection;
        let checkpoint = || {
            db.busy_timeout(timeout)?;
            let is_busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            db.busy_timeout(LOCK_TIMEOUT)?;
            is_busy
        };
        match checkpoint() {
            Ok(false) => Ok(()),
            Ok(true) => Err(StoreError::Locked(self.path.clone())),
            Err(error) => Err(StoreError::from_sqlite(&self.path, &error)),
        }
    }
}
