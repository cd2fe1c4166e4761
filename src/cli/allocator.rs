//! The last resort when memory runs out: a message and status 1, where Rust would abort.
//!
//! Weights, KV caches and the buffers of a pass ask [`crate::limits`] first, and fail without ending the program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{limits, tui};

/// The system's allocator, except that it never returns null.
pub struct Allocator;

// SAFETY: every call goes to `System` unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.realloc(pointer, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[inline]
fn granted(pointer: *mut u8) -> *mut u8 {
    if pointer.is_null() { give_up() } else { pointer }
}

#[cold]
fn give_up() -> ! {
    static IS_GIVING_UP: AtomicBool = AtomicBool::new(false);
    if IS_GIVING_UP.swap(true, Ordering::SeqCst) {
        // Another thread is writing the message.
        std::thread::sleep(Duration::from_secs(1));
    } else {
        tui::restore_terminal();
        let _ = writeln!(io::stderr(), "llamatty: {}, or choose a smaller model", limits::refusal());
    }
    signal_hook::low_level::exit(1)
}

/// glibc reserves 64 MiB of address space for each thread that allocates. Under `ulimit -v`, they share one heap instead.
pub fn spare_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if limits::Resource::AddressSpace.limit().is_some() {
        // SAFETY: the call only sets an option of the allocator.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
