//! The database as a file: making it, checking it and opening it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::backup::Backup;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::migrations::{LATEST_VERSION, migrate};
use super::{Store, StoreError};

pub(super) const APPLICATION_ID: i32 = i32::from_be_bytes(*b"LTTY");
/// How long to wait for another program's write.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// Up to this size, every page is checked on opening. Beyond it, damage is found when a statement meets it.
const CHECKED_BYTES: i64 = 4 << 20;
/// The SQLite VFS that takes no locks.
const UNLOCKED_VFS: &str = if cfg!(windows) { "win32-none" } else { "unix-none" };

/// How much of a file is checked on opening.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    Header,
    Whole,
}

/// What a connection is connected to.
#[derive(PartialEq, Eq)]
pub(super) enum Access {
    /// The file that had this identity when it was opened.
    File(Identity),
    /// The file as it stands, or a copy of it.
    ReadOnly,
    /// There is no file.
    Empty,
}

/// Tells a file from another that has taken its name: its device and its inode.
type Identity = (u64, u64);

impl Store {
    /// Makes the file if there is none. One that is damaged, newer or another program's is left as it is.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, Check::Whole)
    }

    pub(super) fn open_with(path: &Path, check: Check) -> Result<Self, StoreError> {
        let unusable = |error: io::Error| StoreError::Unusable { path: path.into(), cause: error.kind().to_string() };
        let identity = create(path).and_then(|()| identity(path)).map_err(unusable)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let store = Self::prepare(Connection::open_with_flags(path, flags), path, Access::File(identity), check)?;
        #[cfg(unix)]
        restrict_permissions(path);
        // Finish what a killed program left undone. Errors are ignored, so that a read-only store still opens.
        if check == Check::Whole {
            let _ = store.index_abandoned_replies().and_then(|()| store.wipe());
        }
        Ok(store)
    }

    /// As [`Store::open`], but with no file it is an empty history, and none is made.
    pub fn open_existing(path: &Path) -> Result<Self, StoreError> {
        if path.exists() { Self::open(path) } else { Self::open_to_read(path) }
    }

    /// As [`Store::open_existing`], but also on a disk that is full or read-only, where no side file can be made.
    pub fn open_to_read(path: &Path) -> Result<Self, StoreError> {
        Self::open_to_read_with(path, Check::Whole)
    }

    pub(super) fn open_to_read_with(path: &Path, check: Check) -> Result<Self, StoreError> {
        if !path.exists() {
            return Self::prepare(Connection::open_in_memory(), path, Access::Empty, check);
        }
        match Self::open_with(path, check) {
            Err(error @ (StoreError::Unusable { .. } | StoreError::Locked(_))) => {
                Self::prepare(connect_without_writing(path), path, Access::ReadOnly, check).or(Err(error))
            }
            outcome => outcome,
        }
    }

    fn prepare(
        connection: rusqlite::Result<Connection>,
        path: &Path,
        access: Access,
        check: Check,
    ) -> Result<Self, StoreError> {
        let fail = |error| StoreError::from_sqlite(path, &error);
        let mut connection = connection.map_err(fail)?;
        let version = inspect(&connection, check).map_err(fail)?.ok_or_else(|| StoreError::Damaged(path.into()))?;
        if version > LATEST_VERSION {
            return Err(StoreError::Newer(path.into()));
        }
        if version < LATEST_VERSION && access == Access::ReadOnly {
            connection = copy_to_memory(&connection).map_err(fail)?;
        }
        configure(&connection).map_err(fail)?;
        if version < LATEST_VERSION {
            migrate(&mut connection).map_err(fail)?;
        }
        if access != Access::ReadOnly {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(fail)?;
            // A backup made by `VACUUM INTO` has lost this mode. It works without, but a reader then holds up writers.
            let _ = connection.pragma_update(None, "journal_mode", "WAL");
        }
        Ok(Self { connection, path: path.into(), access })
    }

    /// Whether what is written now reaches the file at the store's path, which may have been deleted or replaced.
    pub(super) fn is_on_its_file(&self) -> bool {
        identity(&self.path).is_ok_and(|identity| self.access == Access::File(identity))
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.access == Access::ReadOnly
    }

    /// Rewrites one page unchanged, to test whether the store is writable.
    pub(super) fn probe(&self) -> Result<(), StoreError> {
        self.writing(|db| db.pragma_update(None, "application_id", APPLICATION_ID))
    }
}

#[cfg(unix)]
fn identity(path: &Path) -> io::Result<Identity> {
    use std::os::unix::fs::MetadataExt;

    fs::metadata(path).map(|facts| (facts.dev(), facts.ino()))
}

/// Windows lets nobody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
fn identity(path: &Path) -> io::Result<Identity> {
    fs::metadata(path).map(|_| (0, 0))
}

fn connect_without_writing(path: &Path) -> rusqlite::Result<Connection> {
    let has_log = fs::metadata(side_file(path, "-wal")).is_ok_and(|log| log.len() > 0);
    let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let options = if has_log { format!("vfs={UNLOCKED_VFS}") } else { "immutable=1".into() };
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(format!("file:{name}?{options}"), flags)?;
    // In this mode SQLite indexes the log in memory, and not in a side file.
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(db)
}

/// An older store that cannot be written is migrated as a copy.
fn copy_to_memory(db: &Connection) -> rusqlite::Result<Connection> {
    let mut copy = Connection::open_in_memory()?;
    Backup::new(db, &mut copy)?.step(-1)?;
    Ok(copy)
}

/// SQLite gives the side files the permissions of this one.
fn create(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Never open a file that exists: closing it would drop every lock that this process has on it.
    match options.write(true).create_new(true).open(path) {
        Err(error) if !path.exists() => Err(error),
        _ => Ok(()),
    }
}

fn side_file(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// A file that came back from a backup may have lost its permissions. Some file systems have none.
#[cfg(unix)]
fn restrict_permissions(path: &Path) {
    use std::os::unix::fs::PermissionsExt;

    for ending in ["", "-wal", "-shm"] {
        let file = side_file(path, ending);
        if let Some(mode) = fs::metadata(&file).ok().map(|it| it.permissions().mode()).filter(|mode| mode & 0o77 != 0) {
            let _ = fs::set_permissions(&file, fs::Permissions::from_mode(mode & 0o700));
        }
    }
}

/// The schema version: 0 for an empty file, and `None` for a damaged one or another program's. Writes nothing.
fn inspect(db: &Connection, check: Check) -> rusqlite::Result<Option<usize>> {
    db.busy_timeout(LOCK_TIMEOUT)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let db = db.unchecked_transaction()?;
    let application: i32 = db.query_row("PRAGMA application_id", [], |row| row.get(0))?;
    let version = version(&db)?;
    let is_sound = match application {
        APPLICATION_ID if version > LATEST_VERSION || check == Check::Header || size(&db)? > CHECKED_BYTES => true,
        APPLICATION_ID => db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? == "ok",
        0 if version == 0 => db.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?,
        _ => false,
    };
    Ok(is_sound.then_some(version))
}

fn configure(db: &Connection) -> rusqlite::Result<()> {
    db.set_prepared_statement_cache_capacity(64);
    // On macOS only `fullfsync` empties the drive's own cache. Without a limit, the log keeps its largest size.
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8388608;
         PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
    )
}

pub(super) fn version(db: &Connection) -> rusqlite::Result<usize> {
    db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0)).map(|version| version as usize)
}

pub(super) fn size(db: &Connection) -> rusqlite::Result<i64> {
    db.query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| row.get(0))
}
