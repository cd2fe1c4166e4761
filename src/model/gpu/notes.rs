//! What earlier runs found out, as one small JSON file for each question. A note that is lost costs only time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::trial::Race;
use super::watch::GpuError;
use crate::files::read_text;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A figure that was taken on a busy machine does not stay for good.
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
/// One attempt that never ended may have been Ctrl+C.
const MOST_UNFINISHED: u8 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// The self-check passed, too.
    Measured(Race),
    NotToday(String),
    Failed(String),
    /// So many attempts in a row began and never ended, as when a driver crashes the process.
    Unfinished(u8),
}

impl Finding {
    /// Whether `auto` leaves the GPU alone.
    pub fn rules_out(&self) -> bool {
        match self {
            Self::Measured(race) => !race.is_won(),
            Self::NotToday(_) | Self::Failed(_) => true,
            Self::Unfinished(attempts) => *attempts >= MOST_UNFINISHED,
        }
    }
}

/// Their folder, if they are kept.
pub struct Notes(pub Option<PathBuf>);

/// The sole right to try a GPU among all processes, so that none takes another's attempt for a crash, or slows it.
pub struct Turn {
    _lock: Option<File>,
}

impl Notes {
    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(name))
    }

    fn create(&self, name: &str) -> io::Result<File> {
        let folder = self.0.as_ref().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        File::create(folder.join(name))
    }

    pub fn read(&self, name: &str) -> Option<Finding> {
        let path = self.path(name)?;
        let finding = serde_json::from_str(&read_text(&path, 1 << 16).ok()?).ok()?;
        let lifetime = match &finding {
            Finding::NotToday(_) => DAY,
            Finding::Measured(race) if !race.is_sound() => return None,
            _ => MONTH,
        };
        (path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default() < lifetime).then_some(finding)
    }

    pub fn write(&self, name: &str, finding: &Finding) {
        let _ = self.create(name).and_then(|mut file| writeln!(file, "{}", serde_json::to_string(finding)?));
    }

    pub fn erase(&self, name: &str) {
        let _ = self.path(name).map(fs::remove_file);
    }

    /// Waits until a note is on the disk, where it outlasts a driver that freezes the whole machine.
    pub fn secure(&self, name: &str) {
        let _ = self.path(name).map(|path| File::options().write(true).open(path)?.sync_all());
    }

    /// There is none while another process has its turn.
    pub fn turn(&self) -> Option<Turn> {
        let lock = self.create("lock").ok();
        let is_taken = lock.as_ref().is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
        (!is_taken).then_some(Turn { _lock: lock })
    }

    /// Counts an attempt as unfinished, until something else is written.
    pub fn begin(&self, name: &str, _: &Turn) {
        let earlier = if let Some(Finding::Unfinished(attempts)) = self.read(name) { attempts } else { 0 };
        self.write(name, &Finding::Unfinished(earlier.saturating_add(1)));
    }

    /// Ends an attempt that came to nothing.
    pub fn give_up(&self, name: &str, error: &GpuError) {
        match error {
            GpuError::Stopped { was_stuck: true } => {}
            GpuError::Stopped { was_stuck: false } => self.erase(name),
            GpuError::Transient(reason) => self.write(name, &Finding::NotToday(reason.clone())),
            GpuError::Permanent(reason) => self.write(name, &Finding::Failed(reason.clone())),
        }
    }
}
