//! This machine's memory, or a container's share of it.

use sysinfo::System;

use crate::limits::{cgroup_room, check_limits};

pub struct Memory {
    pub total: u64,
    /// What could be had now without swapping.
    pub available: u64,
}

impl Memory {
    /// If the system reports no memory size, there is taken to be no limit.
    pub fn measure() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        if system.total_memory() == 0 {
            return Self { total: u64::MAX, available: u64::MAX };
        }
        // A container's count of memory in use includes cached files, which can be evicted, so only the rest is subtracted.
        let (limit, used) = system.cgroup_limits().map_or((u64::MAX, 0), |limits| (limits.total_memory, limits.rss));
        // A service has a cgroup of its own, below the container's or the machine's.
        let own_room = cgroup_room().unwrap_or(u64::MAX);
        Self {
            total: system.total_memory().min(limit),
            available: system.available_memory().min(limit.saturating_sub(used)).min(own_room),
        }
    }

    /// Whether `bytes` more can be had without swapping, and within `ulimit`.
    pub fn has_room_for(bytes: u64) -> bool {
        bytes <= Self::measure().available && check_limits(bytes).is_ok()
    }
}
