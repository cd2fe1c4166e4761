//! The history: every conversation, in one SQLite database that several programs may use at once.
//!
//! [`Store::save`] writes what has changed between two [`Snapshot`]s of a conversation. A [`StoreWriter`] runs a store on a
//! thread of its own, for a front end that must not wait.

mod blobs;
mod drafts;
mod file;
mod messages;
mod migrations;
mod parts;
mod read;
mod search;
mod snippet;
#[cfg(test)]
mod tests;
mod tokens;
mod tracker;
mod wipe;
mod write;
mod writer;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, Params, ToSql, Transaction, TransactionBehavior};

pub use drafts::Draft;
pub use search::Summary;
pub use snippet::Snippet;
pub use tracker::{Snapshot, Tracker};
pub use writer::{Answer, Request, StoreWriter, Unsaved};

use super::{Conversation, Id};
use crate::generate::Sampling;

/// How long a change may wait to be saved. A crash may lose at most one second, and the write gets the other half.
pub const SAVE_DELAY: std::time::Duration = std::time::Duration::from_millis(500);

/// A message's key holds its conversation's serial above these bits, so a search groups its hits without a join.
const MESSAGE_BITS: u32 = 24;

pub struct Store {
    connection: Connection,
    path: PathBuf,
    access: file::Access,
}

/// A conversation with its stored settings and drafts.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub conversation: Conversation,
    pub updated: Timestamp,
    /// The id of the model that was last in use.
    pub model: Option<String>,
    /// The sampling that was last in use.
    pub sampling: Option<Sampling>,
    /// The unsent text of each author, which is a running program that had the conversation open.
    pub drafts: Vec<(Id, Draft)>,
}

impl Stored {
    /// For a conversation without settings or drafts.
    pub fn new(conversation: Conversation, updated: Timestamp) -> Self {
        Self { conversation, updated, model: None, sampling: None, drafts: Vec::new() }
    }

    /// The snapshot of a program that has just opened this conversation and holds `draft`.
    pub fn snapshot(&self, draft: Draft) -> Snapshot {
        let conversation = self.conversation.clone();
        Snapshot { conversation, model: self.model.clone(), sampling: self.sampling, draft, taken: self.updated }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} was written by a newer llamatty; upgrade to use it", .0.display())]
    Newer(PathBuf),
    #[error("{} is damaged or is no llamatty history; move it away to start a new one", .0.display())]
    Damaged(PathBuf),
    #[error("cannot use {}: {cause}; check its permissions and the free space", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error("another program keeps {} locked; close it and try again", .0.display())]
    Locked(PathBuf),
    #[error("the history has no conversations yet")]
    Empty,
    #[error("no conversation has the id {0:?}; `llamatty history list` shows them")]
    Unknown(String),
    #[error("several conversations have an id that starts {0:?}; give more of it")]
    Ambiguous(String),
    #[error(transparent)]
    Crashed(#[from] crate::task::Crashed),
}

impl StoreError {
    fn from_sqlite(path: &Path, error: &rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // An error without an SQLite code comes from a row that could not be decoded.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => Self::Damaged(path.into()),
            Some(ErrorCode::DatabaseBusy) => Self::Locked(path.into()),
            Some(_) => Self::Unusable { path: path.into(), cause: error.to_string() },
        }
    }
}

impl Store {
    /// Runs `work` on one view of the database, which other programs' writes do not change.
    fn reading<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.transact(TransactionBehavior::Deferred, |transaction| work(&transaction))
    }

    /// Runs `work` in a write transaction, which is rolled back if it fails.
    fn writing<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.transact(TransactionBehavior::Immediate, |transaction| {
            work(&transaction).and_then(|done| transaction.commit().map(|()| done))
        })
    }

    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(Transaction) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let fail = |error| StoreError::from_sqlite(&self.path, &error);
        let transaction = Transaction::new_unchecked(&self.connection, behavior).map_err(fail)?;
        // A newer program may have migrated the file since it was opened.
        if file::version(&transaction).map_err(fail)? > migrations::LATEST_VERSION {
            return Err(StoreError::Newer(self.path.clone()));
        }
        work(transaction).map_err(fail)
    }
}

fn run(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(params).map(drop)
}

/// The keys of a conversation in the search index: first its name's, then its messages'.
fn keys(serial: i64) -> RangeInclusive<i64> {
    serial << MESSAGE_BITS..=((serial + 1) << MESSAGE_BITS) - 1
}

impl ToSql for Id {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        self.to_string().to_sql(slot)
    }
}

impl FromSql for Id {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(|_| FromSqlError::InvalidType)
    }
}

/// A value in a text column, as transcripts spell it: a string bare, and anything else as JSON.
struct Json<T>(T);

impl<T: serde::Serialize> ToSql for Json<T> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        let json =
            serde_json::to_string(&self.0).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        json.trim_matches('"').to_sql(slot)
    }
}

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let text = value.as_str()?;
        let value =
            if text.starts_with(['[', '{']) { serde_json::from_str(text) } else { serde_json::from_value(text.into()) };
        value.map(Self).map_err(|_| FromSqlError::InvalidType)
    }
}
