//! Lets the process survive a file that shrinks while it is mapped.
//!
//! Reading a page past a file's new end raises SIGBUS. The handler replaces the mapping with zeros
//! and marks it as torn, so the reader can finish and its result is then discarded. Windows does
//! not need this, because it does not allow a mapped file to be truncated.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

/// A node in the list of guarded mappings. A signal handler cannot take a lock, so nodes are reused
/// and never freed.
#[derive(Debug)]
struct Entry {
    is_taken: AtomicBool,
    /// Zero while there is no map.
    start: AtomicUsize,
    length: AtomicUsize,
    is_torn: AtomicBool,
    next: OnceLock<Box<Entry>>,
}

static FIRST: Entry = Entry::new();
/// The handler that was installed before ours. It is Rust's own, which reports stack overflows.
static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

impl Entry {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
            is_torn: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Guard(&'static Entry);

impl Guard {
    /// # Safety
    ///
    /// `map` must be a whole mapping that outlives the guard, and its readers must tolerate it
    /// turning into zeros.
    pub unsafe fn new(map: &[u8]) -> Self {
        EARLIER.get_or_init(install);
        let mut entry = &FIRST;
        while entry.is_taken.swap(true, SeqCst) {
            entry = entry.next.get_or_init(|| Box::new(Entry::new()));
        }
        entry.is_torn.store(false, SeqCst);
        entry.length.store(map.len(), SeqCst);
        entry.start.store(map.as_ptr() as usize, SeqCst);
        Self(entry)
    }

    pub fn is_torn(&self) -> bool {
        self.0.is_torn.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

fn install() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
        earlier
    }
}

/// The faulting read is repeated when this returns.
extern "C" fn on_fault(_: libc::c_int, fault: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the system passes a valid description of the fault.
    let address = unsafe { (*fault).si_addr() } as usize;
    for entry in std::iter::successors(Some(&FIRST), |entry| entry.next.get().map(|next| &**next)) {
        // The start is read twice, in case the entry passes to another map meanwhile.
        let start = entry.start.load(SeqCst);
        let length = entry.length.load(SeqCst);
        if start != 0 && (start..start + length).contains(&address) && entry.start.load(SeqCst) == start {
            entry.is_torn.store(true, SeqCst);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
            // SAFETY: this replaces just a guarded map, which the faulting thread has borrowed and so keeps alive.
            if unsafe { libc::mmap(start as *mut _, length, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
                return;
            }
        }
    }
    if let Some(earlier) = EARLIER.get() {
        // SAFETY: the system itself filled in `earlier`.
        unsafe { libc::sigaction(libc::SIGBUS, earlier, ptr::null_mut()) };
    }
}
