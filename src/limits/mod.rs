//! How much memory and how many files the system lets this process take.
//!
//! Code that is about to make a large allocation checks here first. A failed allocation cannot be
//! recovered from, and a cgroup does not refuse memory at all: the kernel kills the process that
//! touches too much.

mod linux;

use std::path::Path;

/// Large allocations must leave this much free for the small ones that every thread makes.
const HEADROOM: u64 = 16 << 20;

/// What bounds the memory of a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Data,
    AddressSpace,
    Cgroup,
    Machine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("out of memory; {}", self.remedy())]
pub struct OutOfMemory(pub Limit);

impl OutOfMemory {
    pub fn remedy(&self) -> &'static str {
        match self.0 {
            Limit::Data => "raise `ulimit -d`",
            Limit::AddressSpace => "raise `ulimit -v`",
            Limit::Cgroup => "raise the memory limit of the container or service",
            Limit::Machine => "close other programs",
        }
    }
}

/// The bytes that are left under one limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Room {
    limit: Limit,
    /// The bytes that are left without swapping.
    free: u64,
    swap: u64,
}

/// Returns what is left under each limit that is set. This is only known on Linux.
fn rooms() -> Vec<Room> {
    if cfg!(target_os = "linux") { linux::rooms(Path::new("/")) } else { Vec::new() }
}

fn check(bytes: u64, rooms: impl IntoIterator<Item = Room>) -> Result<(), OutOfMemory> {
    let exceeded = rooms.into_iter().find(|room| room.free.saturating_add(room.swap) < bytes);
    exceeded.map_or(Ok(()), |room| Err(OutOfMemory(room.limit)))
}

/// Checks that `bytes` more can be used now, with some headroom. This reads a few files, so do not
/// call it per token.
pub fn check_room(bytes: u64) -> Result<(), OutOfMemory> {
    check(bytes.saturating_add(HEADROOM), rooms())
}

/// As [`check_room`], but only against the limits that were set for this process.
///
/// A machine can often free more than it reports, such as the cache of ZFS, so its figure alone is
/// no reason to refuse a model.
pub fn check_limits(bytes: u64) -> Result<(), OutOfMemory> {
    check(bytes.saturating_add(HEADROOM), rooms().into_iter().filter(|room| room.limit != Limit::Machine))
}

/// Whether any limit was set for this process.
pub fn is_limited() -> bool {
    rooms().iter().any(|room| room.limit != Limit::Machine)
}

/// Checks that `bytes` can be mapped. Memory that is never touched, like most of a stack, counts only against `ulimit`.
pub fn check_mapping(bytes: u64) -> Result<(), OutOfMemory> {
    check(bytes, rooms().into_iter().filter(|room| matches!(room.limit, Limit::Data | Limit::AddressSpace)))
}

/// The bytes that this process's cgroups still allow without swapping, if any has a limit.
pub fn cgroup_room() -> Option<u64> {
    rooms().iter().filter(|room| room.limit == Limit::Cgroup).map(|room| room.free).min()
}

/// The resources that `ulimit` bounds.
#[derive(Debug, Clone, Copy)]
pub enum Resource {
    Data,
    AddressSpace,
    OpenFiles,
}

impl Resource {
    /// The limit in force, if there is one. It allocates nothing.
    #[cfg(unix)]
    pub fn limit(self) -> Option<u64> {
        let resource = match self {
            Self::Data => libc::RLIMIT_DATA,
            Self::AddressSpace => libc::RLIMIT_AS,
            Self::OpenFiles => libc::RLIMIT_NOFILE,
        };
        let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only fills in `limits`.
        let status = unsafe { libc::getrlimit(resource, &mut limits) };
        #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
        (status == 0 && limits.rlim_cur != libc::RLIM_INFINITY).then_some(limits.rlim_cur as u64)
    }

    #[cfg(not(unix))]
    pub fn limit(self) -> Option<u64> {
        None
    }
}

/// The likeliest reason why the system has just refused memory. It allocates nothing.
pub fn refusal() -> OutOfMemory {
    OutOfMemory(match (Resource::Data.limit(), Resource::AddressSpace.limit()) {
        (Some(data), Some(address_space)) if address_space <= data => Limit::AddressSpace,
        (Some(_), _) => Limit::Data,
        (None, Some(_)) => Limit::AddressSpace,
        (None, None) => Limit::Machine,
    })
}
