//! One file, from the hub into the cache: locked, resumed, retried and verified.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use super::client::{Client, POLL};
use super::retries::Retries;
use crate::hub::HubError;
use crate::hub::blob::{Checksum, RemoteFile};
use crate::hub::cache::RepoCache;
use crate::hub::error::disk;
use crate::task::{self, Cancel};

/// The size of each range request, for a file that is too large for one response. It is large
/// because the hub limits the rate of requests.
const RANGE_BYTES: u64 = 256 << 20;

/// Downloads `file` into the snapshot of `commit`. `progress` is called with the number of its
/// bytes on disk.
pub(super) fn fetch(
    client: &Client,
    store: &RepoCache,
    commit: &str,
    file: &RemoteFile,
    progress: &mut dyn FnMut(u64),
) -> Result<(), HubError> {
    let in_snapshot = || store.snapshot(commit).join(&file.name).is_file();
    if in_snapshot() {
        return Ok(());
    }
    let _lock = loop {
        if let Some(lock) = store.try_lock(&file.id)? {
            break lock;
        }
        // Another program is fetching this file, so report its progress while we wait.
        progress(store.bytes_on_disk(commit, file));
        client.cancel.check()?;
        std::thread::sleep(POLL);
    };
    if in_snapshot() {
        return Ok(());
    }
    if !store.blob(&file.id).is_file() {
        let path = client.path_of(commit, &file.name);
        let mut partial = Partial::open(client, store.partial(&file.id), file)?;
        match partial.complete(&path, progress) {
            // The damage may be in bytes that were kept from an earlier run, so try once more from
            // the start.
            Err(HubError::Corrupt { .. }) => partial.complete(&path, progress)?,
            other => other?,
        }
        let Partial { disk_file, path, .. } = partial;
        sync(disk_file, client.cancel)?.map_err(disk(&path))?;
        store.add_blob(&file.id)?;
    }
    store.link(commit, file)
}

/// Flushing gigabytes can take long and cannot be interrupted, so a thread does it that a stop leaves behind.
fn sync(file: File, cancel: &Cancel) -> Result<io::Result<()>, HubError> {
    cancel.check()?;
    let (sender, result) = crossbeam_channel::bounded(1);
    task::spawn("sync", move || drop(sender.send(file.sync_all())))?;
    Ok(cancel.wait_for(&result)?.expect("syncing does not panic"))
}

/// A download in progress, under a name that no program loads.
struct Partial<'a> {
    client: &'a Client<'a>,
    file: &'a RemoteFile,
    path: PathBuf,
    disk_file: File,
    /// The bytes that are on disk, and in the checksum.
    length: u64,
    checksum: Checksum,
}

impl<'a> Partial<'a> {
    fn open(client: &'a Client, path: PathBuf, file: &'a RemoteFile) -> Result<Self, HubError> {
        let open = || {
            if let Some(folder) = path.parent() {
                fs::create_dir_all(folder)?;
            }
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        };
        let disk_file = open().map_err(disk(&path))?;
        let mut partial = Self { client, file, path, disk_file, length: 0, checksum: Checksum::new(file) };
        let mut buffer = vec![0; 256 << 10];
        while let read @ 1.. = partial.disk_file.read(&mut buffer).map_err(disk(&partial.path))? {
            client.cancel.check()?;
            partial.count(&buffer[..read]);
        }
        Ok(partial)
    }

    fn count(&mut self, bytes: &[u8]) {
        self.checksum.update(bytes);
        self.length += bytes.len() as u64;
    }

    fn restart(&mut self) -> Result<(), HubError> {
        self.length = 0;
        self.checksum = Checksum::new(self.file);
        self.disk_file.set_len(0).and_then(|()| self.disk_file.rewind()).map_err(disk(&self.path))
    }

    /// Fetches the rest and verifies the whole.
    fn complete(&mut self, path: &str, progress: &mut dyn FnMut(u64)) -> Result<(), HubError> {
        let mut retries = Retries::default();
        while self.length < self.file.size {
            self.append(path, progress).or_else(|error| retries.pause(self.client, error, self.length))?;
        }
        if std::mem::replace(&mut self.checksum, Checksum::new(self.file)).finish() == self.file.id {
            return Ok(());
        }
        self.restart()?;
        Err(HubError::Corrupt { repository: self.client.repository.clone(), file: self.file.name.clone() })
    }

    /// Fetches as much of the rest as one response may hold.
    fn append(&mut self, path: &str, progress: &mut dyn FnMut(u64)) -> Result<(), HubError> {
        let largest = self.client.hub.largest_whole_file;
        let range_end = self.file.size.min(self.length + RANGE_BYTES.min(largest));
        let end = (self.file.size > largest).then_some(range_end);
        let mut body = self.client.get(path, self.length, end)?;
        if !body.resumed {
            self.restart()?;
        }
        while self.length < self.file.size {
            let chunk = match self.client.read(&mut body)? {
                Some(chunk) => chunk,
                None if end == Some(self.length) => break,
                None => return Err(self.client.interrupted("the file ended early")),
            };
            self.disk_file.write_all(&chunk).map_err(disk(&self.path))?;
            self.count(&chunk);
            progress(self.length.min(self.file.size));
        }
        Ok(())
    }
}
