//! A store on a thread of its own, through which the chat and `ask` save.
//!
//! The file is open only while there is work. While closed it has no write-ahead log, so it holds no earlier version of
//! a draft,
//! and it can be copied, replaced or deleted like any other file.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::file::Check;
use super::{Snapshot, Store, StoreError, Stored, Summary, Tracker};
use crate::chat::Id;
use crate::generate::DiskCache;
use crate::task::{self, catch_panic};

/// Longer than the time between two saves of a reply, so that the file stays open while one is written.
const CLOSE_DELAY: Duration = Duration::from_millis(750);
/// One wipe serves all the deletions that come this close together.
const WIPE_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// Finds out whether the store can be written. It is answered as save number 0, and retried like a save.
    Probe,
    /// Later saves are of this tracker's conversation. What is unsaved of an earlier one is still tried again.
    Track(Box<Tracker>),
    /// The answer has this number or a later one. With `wipe`, no text that the snapshot lacks stays in any file.
    Save {
        number: u64,
        snapshot: Box<Snapshot>,
        wipe: bool,
    },
    /// A query, and the most conversations to list.
    Search(String, usize),
    Preview(Id),
    /// By its id, or the start of that.
    Load(String),
    Rename(Id, Option<String>),
    Remove(Id),
    /// Deletes a conversation's saved KV caches from the [`DiskCache`]. [`Request::Remove`] does this too.
    RemoveCache(Id),
    /// Brings back the conversation that was removed last.
    Restore,
}

#[derive(Debug)]
pub enum Answer {
    /// A failed save is tried again every few seconds, and answered once more when that succeeds.
    Saved(u64, Result<(), Unsaved>),
    Found(String, Vec<Summary>),
    Previewed(Box<Stored>),
    Loaded(Box<Stored>),
    Removed(Id),
    Restored(Id),
    Failed(StoreError),
}

/// Why a save failed.
#[derive(Debug)]
pub struct Unsaved {
    pub error: StoreError,
    /// Whether text of the latest conversation is unsaved, rather than only a setting or the branch in view.
    pub has_words: bool,
}

/// Requests are carried out in order. Only [`StoreWriter::finish`] waits.
pub struct StoreWriter {
    requests: Sender<Request>,
    answers: Receiver<Answer>,
    thread: JoinHandle<Result<bool, StoreError>>,
}

impl StoreWriter {
    pub fn spawn(path: PathBuf, caches: PathBuf) -> std::io::Result<Self> {
        let (requests, inbox) = unbounded();
        let (outbox, answers) = unbounded();
        let work = WriterThread {
            path,
            caches,
            store: None,
            check: Check::Whole,
            tracked: VecDeque::new(),
            last_save: 0,
            removed: Vec::new(),
            probe_pending: false,
            wipe_pending: false,
            outbox,
        };
        let thread = task::spawn("history", move || work.serve(&inbox))?;
        Ok(Self { requests, answers, thread })
    }

    pub fn send(&self, request: Request) {
        // Sending fails only if the thread panicked, which the caller sees as a closed answer channel.
        let _ = self.requests.send(request);
    }

    pub fn answers(&self) -> &Receiver<Answer> {
        &self.answers
    }

    /// Waits for every request. It fails if text is left unsaved, and else says whether the store has the latest
    /// conversation.
    pub fn finish(self) -> Result<bool, StoreError> {
        drop(self.requests);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct WriterThread {
    path: PathBuf,
    caches: PathBuf,
    store: Option<Store>,
    /// The file is checked whole only the first time that it opens.
    check: Check,
    /// The latest conversation, after any earlier ones that could not be saved yet.
    tracked: VecDeque<Tracked>,
    last_save: u64,
    /// Held in memory alone, for undoing.
    removed: Vec<Stored>,
    probe_pending: bool,
    wipe_pending: bool,
    outbox: Sender<Answer>,
}

struct Tracked {
    tracker: Tracker,
    /// A snapshot that is not saved yet. After a full disk or a lock, it is kept for a retry.
    unsaved: Option<Snapshot>,
    wipe: bool,
    /// Whether this program has ever saved it. In a private chat it never does.
    was_saved: bool,
}

impl Tracked {
    fn has_unsaved_text(&self) -> bool {
        self.unsaved.as_ref().is_some_and(|snapshot| self.tracker.has_new_text(snapshot))
    }

    fn conversation(&self) -> Option<Id> {
        self.unsaved.as_ref().or(self.tracker.saved()).map(|snapshot| snapshot.conversation.id)
    }
}

impl WriterThread {
    fn serve(mut self, inbox: &Receiver<Request>) -> Result<bool, StoreError> {
        let mut waiting = VecDeque::new();
        while let Some(request) = waiting.pop_front().or_else(|| self.next(inbox)) {
            waiting.extend(inbox.try_iter());
            match (request, waiting.front()) {
                // Consecutive saves are merged, so that a slow disk delays them only once.
                (Request::Save { snapshot, wipe, .. }, Some(Request::Save { .. })) => self.hold(*snapshot, wipe),
                (request, _) if waiting.iter().any(|later| supersedes(later, &request)) => {}
                (request, _) => {
                    if let Err(error) = self.guarded(|thread| thread.handle(request)) {
                        self.answer(Answer::Failed(error));
                    }
                }
            }
        }
        let is_stored = self.guarded(Self::save_last)?;
        self.wipe()?;
        self.close();
        Ok(is_stored)
    }

    /// A panic fails one request, as a full disk would, and its transaction is rolled back.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Result<T, StoreError> {
        catch_panic("the history", || work(self))?
    }

    /// Waits for a request, and while idle does the deferred work: wiping, closing and retrying saves.
    fn next(&mut self, inbox: &Receiver<Request>) -> Option<Request> {
        loop {
            let delay = match &self.store {
                _ if self.wipe_pending => WIPE_DELAY,
                Some(_) => CLOSE_DELAY,
                None if self.has_unsaved() => RETRY_DELAY,
                None => return inbox.recv().ok(),
            };
            match inbox.recv_timeout(delay) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
            if self.wipe_pending {
                if let Err(error) = self.guarded(Self::wipe) {
                    self.answer(Answer::Failed(error));
                }
            } else if self.store.is_some() {
                self.close();
            } else if self.guarded(Self::save).is_ok() {
                self.answer(Answer::Saved(self.last_save, Ok(())));
            }
        }
    }

    fn handle(&mut self, request: Request) -> Result<(), StoreError> {
        let answer = match request {
            Request::Probe => {
                self.probe_pending = true;
                let outcome = self.guarded(Self::save);
                Answer::Saved(0, outcome.map_err(|error| Unsaved { error, has_words: false }))
            }
            Request::Track(tracker) => {
                self.tracked.retain(|tracked| tracked.unsaved.is_some());
                self.tracked.push_back(Tracked { tracker: *tracker, unsaved: None, wipe: false, was_saved: false });
                return Ok(());
            }
            Request::Save { number, snapshot, wipe } => {
                self.last_save = number;
                self.hold(*snapshot, wipe);
                let outcome = self.guarded(Self::save);
                let has_words = self.tracked.back().is_some_and(Tracked::has_unsaved_text);
                Answer::Saved(number, outcome.map_err(|error| Unsaved { error, has_words }))
            }
            Request::Search(query, limit) => {
                let found = self.store_to_read()?.search(&query, limit)?;
                Answer::Found(query, found)
            }
            Request::Preview(id) => Answer::Previewed(self.store_to_read()?.preview(id)?.into()),
            Request::Load(id) => Answer::Loaded(self.store_to_read()?.open_by(Some(&id))?.into()),
            Request::Rename(id, name) => return self.store_to_write()?.rename(id, name.as_deref()),
            Request::Remove(id) => {
                // Two key presses may remove the same conversation before the list is refreshed.
                if self.removed.last().is_some_and(|last| last.conversation.id == id) {
                    return Ok(());
                }
                let stored = self.store_to_write()?.load(id)?;
                // The KV caches are deleted first, so that a kill in between cannot leave them orphaned.
                DiskCache::remove(&self.caches, id);
                self.store_to_write()?.remove(&[id])?;
                self.tracked.retain(|tracked| tracked.conversation() != Some(id));
                self.removed.push(stored);
                self.wipe_pending = true;
                Answer::Removed(id)
            }
            Request::RemoveCache(id) => {
                DiskCache::remove(&self.caches, id);
                return Ok(());
            }
            Request::Restore => {
                let Some(stored) = self.removed.pop() else { return Ok(()) };
                let added = self.store_to_write().and_then(|store| store.add(&stored));
                Answer::Restored(added.inspect_err(|_| self.removed.push(stored))?)
            }
        };
        self.answer(answer);
        Ok(())
    }

    fn hold(&mut self, snapshot: Snapshot, wipe: bool) {
        if let Some(tracked) = self.tracked.back_mut() {
            tracked.wipe |= wipe;
            tracked.unsaved = (tracked.wipe || !tracked.tracker.is_up_to_date(&snapshot)).then_some(snapshot);
        }
    }

    fn has_unsaved(&self) -> bool {
        self.probe_pending || self.tracked.iter().any(|tracked| tracked.unsaved.is_some())
    }

    fn save(&mut self) -> Result<(), StoreError> {
        if !self.has_unsaved() {
            return Ok(());
        }
        self.store_to_write()?;
        let Some(store) = &self.store else { return Ok(()) };
        if self.probe_pending {
            store.probe()?;
            self.probe_pending = false;
        }
        for tracked in &mut self.tracked {
            if let Some(snapshot) = &tracked.unsaved {
                store.save(&mut tracked.tracker, snapshot, tracked.wipe)?;
                self.wipe_pending |= std::mem::take(&mut tracked.wipe);
                tracked.unsaved = None;
                tracked.was_saved = true;
            }
        }
        Ok(())
    }

    /// Returns whether the store has the latest conversation.
    fn save_last(&mut self) -> Result<bool, StoreError> {
        if let Err(error) = self.save()
            && self.tracked.iter().any(|tracked| tracked.wipe || tracked.has_unsaved_text())
        {
            return Err(error);
        }
        let Some(mut tracked) = self.tracked.pop_back() else { return Ok(false) };
        let Some(saved) = tracked.tracker.saved().cloned() else { return Ok(false) };
        // Since the last save, another chat may have taken over the draft, or an older copy of the file come back.
        if tracked.was_saved
            && self.path.exists()
            && let Ok(store) = self.store_to_write()
            && let Ok(is_stored) = store.save(&mut tracked.tracker, &saved, false)
        {
            return Ok(is_stored);
        }
        Ok(self.store_to_read().is_ok_and(|store| store.find(Some(&saved.conversation.id.to_string())).is_ok()))
    }

    fn wipe(&mut self) -> Result<(), StoreError> {
        if std::mem::take(&mut self.wipe_pending) && self.path.exists() {
            self.store_to_write()?.wipe()
        } else {
            Ok(())
        }
    }

    fn store_to_write(&mut self) -> Result<&Store, StoreError> {
        if !self.store.as_ref().is_some_and(Store::is_on_its_file) {
            self.close();
        }
        let store = match self.store.take() {
            Some(store) => store,
            None => Store::open_with(&self.path, self.check)?,
        };
        self.check = Check::Header;
        Ok(self.store.insert(store))
    }

    /// It makes no file, and works where nothing can be written.
    fn store_to_read(&mut self) -> Result<&Store, StoreError> {
        if !self.store.as_ref().is_some_and(|store| store.is_on_its_file() || store.is_read_only()) {
            self.close();
        }
        let store = match self.store.take() {
            Some(store) => store,
            None => Store::open_to_read_with(&self.path, self.check)?,
        };
        Ok(self.store.insert(store))
    }

    fn close(&mut self) {
        if let Some(store) = self.store.take() {
            // Closing empties the log only if no other program has the file open. If one is busy, it does this later.
            let _ = store.empty_log(Duration::ZERO);
        }
    }

    fn answer(&self, answer: Answer) {
        let _ = self.outbox.send(answer);
    }
}

/// Of several queued searches or previews, only the last is worth running.
fn supersedes(later: &Request, request: &Request) -> bool {
    matches!((later, request), (Request::Search(..), Request::Search(..)) | (Request::Preview(_), Request::Preview(_)))
}
