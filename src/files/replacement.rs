//! Writing a file so that a reader, a full disk or a crash sees all of the old one or all of the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempPath;

const PREFIX: &str = ".llamatty-";
const SUFFIX: &str = ".unfinished";
/// The most symbolic links that Linux follows in one path.
const MAX_LINKS: usize = 40;

/// An atomic write of a file. Dropping it before it is finished leaves the file as it was.
///
/// The new contents go to a temporary file, which stays locked while its writer lives. An unlocked
/// one was therefore left by a killed process, and the next replacement in that folder deletes it.
pub struct Replacement {
    file: File,
    /// The temporary name and the final one. `None` for a pipe or a device, which is written in place.
    names: Option<(TempPath, PathBuf)>,
}

impl Replacement {
    /// Starts replacing `path`. This follows links, keeps the file's permissions, and creates its
    /// folder.
    pub fn of(path: &Path) -> io::Result<Self> {
        if is_stream(path) {
            return Ok(Self { file: File::options().write(true).open(path)?, names: None });
        }
        let target = follow_links(path)?;
        let old = fs::metadata(&target).ok();
        match &old {
            Some(old) if old.is_dir() => return Err(io::Error::other("it is a folder")),
            // Renaming over a file takes no notice of its permissions.
            Some(old) if old.permissions().readonly() => return Err(io::Error::other("it is read-only")),
            _ => {}
        }
        let folder = folder_of(&target);
        fs::create_dir_all(folder)?;
        remove_abandoned(folder);
        // `File::create_new` follows the umask, where a plain temporary file would be readable by its owner alone.
        let made = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, |it| File::create_new(it));
        let (file, temporary) = made?.into_parts();
        // On a file system without locks, the check for abandoned files fails too, so this file is
        // safe.
        let _ = file.try_lock();
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file, names: Some((temporary, target)) })
    }

    /// Renames the file into place without syncing it. Use this only for a file that can be checked
    /// and made again.
    pub fn finish_unsynced(self) -> io::Result<()> {
        if let Some((temporary, target)) = self.names {
            temporary.persist(target)?;
        }
        Ok(())
    }

    /// Syncs the file and renames it into place, unless `is_wanted` returns false just before.
    /// Returns whether it did.
    pub fn finish_if(self, is_wanted: impl FnOnce() -> bool) -> io::Result<bool> {
        let Some((temporary, target)) = self.names else { return Ok(true) };
        self.file.sync_all()?;
        if !is_wanted() {
            return Ok(false);
        }
        temporary.persist(&target)?;
        // A rename is durable only once its folder is synced. Windows and some file systems cannot
        // sync a folder.
        let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
        Ok(true)
    }

    pub fn finish(self) -> io::Result<()> {
        self.finish_if(|| true).map(drop)
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Replaces a file with `bytes` in one call. See [`Replacement`].
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = Replacement::of(path)?;
    file.write_all(bytes)?;
    file.finish()
}

/// Whether `path` is a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that a chain of links ends at, whether or not it exists yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let end = std::iter::successors(Some(path.to_owned()), next).take(MAX_LINKS).last();
    end.filter(|end| !end.is_symlink()).ok_or_else(|| io::Error::other("its links form a loop"))
}

fn remove_abandoned(folder: &Path) {
    let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    // The writer of a new, empty file may not have locked it yet, so such a file is left alone.
    let is_past_its_start = |metadata: fs::Metadata| {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        metadata.is_file() && (metadata.len() > 0 || age > Some(Duration::from_secs(60)))
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_ours)
            && entry.metadata().is_ok_and(is_past_its_start)
            && File::options().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(folder: impl AsRef<Path>) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    #[test]
    fn a_file_changes_only_at_the_finish_and_nothing_else_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/file");
        write_atomically(&path, b"one").unwrap();
        Replacement::of(&path).unwrap().write_all(b"dropped").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"one");
        write_atomically(&path, b"two").unwrap();
        assert_eq!((fs::read(&path).unwrap(), count(folder.path().join("new"))), (b"two".into(), 1));
    }

    #[test]
    fn what_a_kill_left_is_deleted_and_what_is_under_way_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let mut slow = Replacement::of(&folder.path().join("slow")).unwrap();
        slow.write_all(b"slow").unwrap();
        for name in [&format!("{PREFIX}killed{SUFFIX}"), "mine.unfinished"] {
            fs::write(folder.path().join(name), "half").unwrap();
        }
        write_atomically(&folder.path().join("quick"), b"quick").unwrap();
        slow.finish().unwrap();
        assert!(["slow", "quick", "mine.unfinished"].iter().all(|name| folder.path().join(name).exists()));
        assert_eq!(count(&folder), 3);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stays_a_link_and_a_read_only_file_stays_as_it_is() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let folder = tempfile::tempdir().unwrap();
        let [link, file] = ["link", "file"].map(|name| folder.path().join(name));
        symlink("file", &link).unwrap();
        write_atomically(&link, b"one").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o444)).unwrap();
        assert_eq!(write_atomically(&link, b"two").unwrap_err().to_string(), "it is read-only");
        assert!(link.is_symlink() && fs::read(file).unwrap() == b"one");
    }
}
