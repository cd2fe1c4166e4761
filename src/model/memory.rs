//! This machine's memory, or a container's share of it.

use sysinfo::System;

pub struct Memory {
    pub total: u64,
    /// What could be had now without swapping.
    pub available: u64,
}

impl Memory {
    /// Where the system does not say, everything fits.
    pub fn measure() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        if system.total_memory() == 0 {
            return Self { total: u64::MAX, available: u64::MAX };
        }
        // A container's count of memory in use includes cached files, which give way, so only the rest is taken off.
        let (limit, used) = system.cgroup_limits().map_or((u64::MAX, 0), |limits| (limits.total_memory, limits.rss));
        Self {
            total: system.total_memory().min(limit),
            available: system.available_memory().min(limit.saturating_sub(used)),
        }
    }
}
