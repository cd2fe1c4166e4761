//! Reads how much memory is left under each limit from `/proc` and `/sys/fs/cgroup`.

use std::fs;
use std::path::Path;

use super::{Limit, Resource, Room};

const KIB: u64 = 1024;
/// With less than this available, a machine thrashes: it keeps paging programs back in from disk.
const MACHINE_RESERVE: u64 = 64 << 20;
/// Version 1 of cgroups reports "no limit" as a number close to `i64::MAX`.
const UNLIMITED: u64 = 1 << 62;

/// `root` is the folder that contains `proc` and `sys`, so that tests can supply their own.
pub(super) fn rooms(root: &Path) -> Vec<Room> {
    let mut rooms = Vec::new();
    for (limit, resource, usage) in
        [(Limit::Data, Resource::Data, "VmData:"), (Limit::AddressSpace, Resource::AddressSpace, "VmSize:")]
    {
        if let Some(most) = resource.limit()
            && let Some(used) = field(&read(&root.join("proc/self/status")), usage)
        {
            rooms.push(Room { limit, free: most.saturating_sub(used * KIB), swap: 0 });
        }
    }
    let meminfo = read(&root.join("proc/meminfo"));
    let swap = field(&meminfo, "SwapFree:").unwrap_or(0) * KIB;
    rooms.extend(cgroups(root, swap));
    if let Some(available) = field(&meminfo, "MemAvailable:") {
        rooms.push(Room { limit: Limit::Machine, free: (available * KIB).saturating_sub(MACHINE_RESERVE), swap });
    }
    rooms
}

/// The limits of our own cgroup and of all above it. Inside a container, often only the topmost folder exists.
fn cgroups(root: &Path, free_swap: u64) -> Vec<Room> {
    let mut rooms = Vec::new();
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let mut parts = line.splitn(3, ':').skip(1);
        let (Some(controllers), Some(path)) = (parts.next(), parts.next()) else { continue };
        let (mount, measure): (_, fn(&Path) -> Option<Room>) = match controllers {
            "" => ("sys/fs/cgroup", version_2),
            _ if controllers.split(',').any(|name| name == "memory") => ("sys/fs/cgroup/memory", version_1),
            _ => continue,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        let limited = groups.filter_map(|group| measure(&root.join(mount).join(group)));
        rooms.extend(limited.map(|room| Room { swap: room.swap.min(free_swap), ..room }));
    }
    rooms
}

fn version_2(group: &Path) -> Option<Room> {
    let number = |name| number(&group.join(name));
    let most = number("memory.max")?;
    let cached = reclaimable(group, &["active_file", "inactive_file", "slab_reclaimable"]);
    let used = number("memory.current")?.saturating_sub(cached);
    let most_swap = number("memory.swap.max").unwrap_or(u64::MAX);
    let swap = most_swap.saturating_sub(number("memory.swap.current").unwrap_or(0));
    Some(Room { limit: Limit::Cgroup, free: most.saturating_sub(used), swap })
}

fn version_1(group: &Path) -> Option<Room> {
    let number = |name| number(&group.join(name));
    let most = number("memory.limit_in_bytes").filter(|&most| most < UNLIMITED)?;
    // Kernel memory counts as reclaimable, because when it is large it is nearly all the directory
    // cache.
    let kernel = number("memory.kmem.usage_in_bytes").unwrap_or(0);
    let cached = reclaimable(group, &["total_active_file", "total_inactive_file"]) + kernel;
    let free = most.saturating_sub(number("memory.usage_in_bytes")?.saturating_sub(cached));
    // These two count memory and swap together.
    let most_with_swap = number("memory.memsw.limit_in_bytes").unwrap_or(u64::MAX);
    let used_with_swap = number("memory.memsw.usage_in_bytes").unwrap_or(0).saturating_sub(cached);
    let swap = most_with_swap.saturating_sub(used_with_swap).saturating_sub(free);
    Some(Room { limit: Limit::Cgroup, free, swap })
}

/// Returns the cache that counts towards a cgroup's usage, but that the kernel reclaims before it
/// kills anything.
fn reclaimable(group: &Path, names: &[&str]) -> u64 {
    let stat = read(&group.join("memory.stat"));
    names.iter().filter_map(|name| field(&stat, name)).sum()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(path: &Path) -> Option<u64> {
    read(path).trim().parse().ok()
}

/// The number on the line whose first word is `name`.
fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()? == name { words.next()?.parse().ok() } else { None }
    })
}

#[cfg(test)]
mod tests {
    use super::super::{OutOfMemory, check};
    use super::*;

    fn rooms_given(files: &[(&str, &str)]) -> Vec<Room> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        rooms(root.path())
    }

    #[test]
    fn the_limit_of_a_parent_cgroup_counts_and_cached_files_do_not() {
        let rooms = rooms_given(&[
            ("proc/self/cgroup", "0::/work.slice/chat.service\n"),
            ("proc/meminfo", "MemAvailable:   8000000 kB\nSwapFree:   4 kB\n"),
            ("sys/fs/cgroup/work.slice/chat.service/memory.max", "max\n"),
            ("sys/fs/cgroup/work.slice/chat.service/memory.current", "10\n"),
            ("sys/fs/cgroup/work.slice/memory.max", "1000\n"),
            ("sys/fs/cgroup/work.slice/memory.current", "990\n"),
            ("sys/fs/cgroup/work.slice/memory.stat", "anon 690\nfile 300\ninactive_file 200\nactive_file 100\n"),
            ("sys/fs/cgroup/work.slice/memory.swap.max", "50\n"),
            ("sys/fs/cgroup/work.slice/memory.swap.current", "20\n"),
        ]);
        assert_eq!(rooms[0], Room { limit: Limit::Cgroup, free: 310, swap: 30 });
        assert_eq!(check(340, rooms.clone()), Ok(()));
        assert_eq!(check(341, rooms), Err(OutOfMemory(Limit::Cgroup)));
    }

    #[test]
    fn a_container_sees_its_version_1_cgroup_at_the_top() {
        let rooms = rooms_given(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 250\n"),
        ]);
        assert_eq!(rooms, [Room { limit: Limit::Cgroup, free: 350, swap: 0 }]);
    }

    #[test]
    fn a_machine_without_limits_has_its_available_memory_and_its_swap() {
        let rooms = rooms_given(&[
            ("proc/self/cgroup", "4:memory:/\n"),
            ("proc/meminfo", "MemFree:  1 kB\nMemAvailable:  65538 kB\nSwapFree:  1 kB\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
        ]);
        assert_eq!(rooms, [Room { limit: Limit::Machine, free: 2048, swap: 1024 }]);
    }
}
