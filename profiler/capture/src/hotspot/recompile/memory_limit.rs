//! Works out how much more memory a process can take before the limit of a cgroup gets it killed.

use std::{fs, path::Path};

use jprof_model::Pid;

use crate::target::process::read_text;

/// The names that one version of cgroups gives its files and counters.
struct Hierarchy {
    mount: &'static str,
    /// The controller's name in `/proc/PID/cgroup`. Version 2 has no name there.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The counters of the page cache, which the kernel gives up before it kills.
    reclaimable: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        mount: "/sys/fs/cgroup",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: ["active_file", "inactive_file"],
    },
    Hierarchy {
        mount: "/sys/fs/cgroup/memory",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_active_file", "total_inactive_file"],
    },
];

/// Returns the bytes that a process can still take, or `None` if no cgroup that jprof can see
/// limits it.
pub fn room(pid: Pid) -> Option<u64> {
    let cgroups = read_text(pid, "cgroup").ok()?;
    let room = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let is_listed = |it: &&Hierarchy| controllers.split(',').any(|name| name == it.controller);
        let hierarchy = HIERARCHIES.iter().find(is_listed)?;
        hierarchy.room_below(Path::new(hierarchy.mount), Path::new(path))
    };
    cgroups.lines().filter_map(room).min()
}

impl Hierarchy {
    /// Returns the least room in a cgroup and its ancestors, whose limits apply to it too.
    fn room_below(&self, mount: &Path, cgroup: &Path) -> Option<u64> {
        // A path that begins with `..` is outside jprof's own cgroup namespace, and so is not under
        // the mount.
        if cgroup.starts_with("..") {
            return None;
        }
        cgroup.ancestors().filter_map(|it| self.room_in(&mount.join(it))).min()
    }

    fn room_in(&self, folder: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let limit = number(self.limit)?;
        let usage = number(self.usage)?;
        let counters = read("memory.stat")?;
        let counters = counters.lines().filter_map(|line| line.split_once(' '));
        let reclaimable = counters.filter(|(name, _)| self.reclaimable.contains(name));
        let reclaimable: u64 = reclaimable.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        Some(limit.saturating_sub(usage.saturating_sub(reclaimable)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_and_the_page_cache_is_free() {
        let mount = tempfile::tempdir().unwrap();
        for (cgroup, limit) in [("a", "1000"), ("a/b", "5000"), ("a/b/c", "max"), ("d", "max")] {
            let folder = mount.path().join(cgroup);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("memory.max"), limit).unwrap();
            fs::write(folder.join("memory.current"), "900\n").unwrap();
            fs::write(folder.join("memory.stat"), "anon 870\nactive_file 10\ninactive_file 20\n")
                .unwrap();
        }
        let room = |cgroup| HIERARCHIES[0].room_below(mount.path(), Path::new(cgroup));
        assert_eq!(["a/b/c", "d", "../a"].map(room), [Some(130), None, None]);
    }
}
