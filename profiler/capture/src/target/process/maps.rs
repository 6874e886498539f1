//! Parses the text of `/proc/PID/maps`.

use std::ops::Range;

use jprof_model::Pid;
use procfs::{
    FromBufRead,
    process::{MMapPath, MemoryMap, MemoryMaps, MountInfo},
};

use super::{
    proc_text::read_text,
    region::{Region, VDSO},
};

/// The prefixes of the types of file system that depend on a server or a daemon, and so can stall.
const REMOTE_FILE_SYSTEMS: [&str; 10] =
    ["9p", "afs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "smb", "virtiofs"];

/// Parses the lines that pass `is_wanted`.
fn mappings(text: &str, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = MemoryMap> {
    // The parser panics on a file that is named almost like System V shared memory.
    let lines = text.lines().filter(move |line| is_wanted(line) && !line.contains(" /SYSV"));
    lines.filter_map(|line| MemoryMaps::from_buf_read(line.as_bytes()).ok()).flatten()
}

/// Returns the executable mappings of files, and the vDSO.
pub fn executable_regions(text: &str) -> Vec<Region> {
    let is_code = |line: &str| line.split(' ').nth(1).is_some_and(|mode| mode.contains('x'));
    let regions = mappings(text, is_code).filter_map(|map| {
        let link = match map.pathname {
            MMapPath::Path(path) => path,
            MMapPath::Vdso => VDSO.into(),
            _ => return None,
        };
        let (start, end) = map.address;
        Some(Region { start, end, file_offset: map.offset, inode: map.inode, link })
    });
    regions.collect()
}

/// Returns the pages that the kernel has added to a process for uprobes.
pub fn probe_pages(text: &str) -> Vec<Range<u64>> {
    let is_probe_page =
        |line: &str| line.ends_with("[uprobes]") || line.ends_with("[uprobes-trampoline]");
    mappings(text, is_probe_page).map(|map| map.address.0..map.address.1).collect()
}

/// Returns where a process has mapped files of a remote file system, such as a JDK's archive of
/// classes. A read of its memory there can block for as long as the file system does.
pub fn ranges_that_can_stall(pid: Pid) -> Vec<Range<u64>> {
    let mounts = read_text(pid, "mountinfo").unwrap_or_default();
    let devices: Vec<String> = mounts
        .lines()
        .filter_map(|line| MountInfo::from_line(line).ok())
        .filter(|mount| REMOTE_FILE_SYSTEMS.iter().any(|it| mount.fs_type.starts_with(it)))
        .map(|mount| mount.majmin)
        .collect();
    if devices.is_empty() {
        return Vec::new();
    }
    let text = read_text(pid, "maps").unwrap_or_default();
    let files = mappings(&text, |line| line.contains('/'));
    let remote = files.filter(|map| devices.contains(&format!("{}:{}", map.dev.0, map.dev.1)));
    remote.map(|map| map.address.0..map.address.1).collect()
}
