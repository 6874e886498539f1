//! The files that a process has mapped, and others within its root.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use jprof_model::Pid;
use procfs::{
    FromBufRead,
    process::{MMapPath, MemoryMap, MemoryMaps, MountInfo},
};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, open, openat2, statx,
};

use super::{Deadline, Image, Process, ProcessError, read_text};

const DELETED: &str = " (deleted)";
/// The C library, the launcher, and what the JDK's own classes load, which are never unloaded.
const PERMANENT_FILES: [&str; 8] = [
    "libc.so.6",
    "libpthread.so.0",
    "java",
    "libjli.so",
    "libjava.so",
    "libnet.so",
    "libnio.so",
    "libzip.so",
];
pub(super) const VDSO: &str = "[vdso]";
const LOCATE_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The starts of the names of those that a server or a daemon must answer for.
const REMOTE_FILE_SYSTEMS: [&str; 10] =
    ["9p", "afs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "smb", "virtiofs"];

/// An executable mapping of a file, or the vDSO.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub inode: u64,
    /// As the kernel spells it, with its mark for a deleted file.
    pub(super) link: PathBuf,
}

impl Region {
    pub fn path(&self) -> &Path {
        let text = self.link.to_str().unwrap_or_default();
        Path::new(text.strip_suffix(DELETED).unwrap_or(text))
    }

    pub fn file_name(&self) -> &str {
        self.path().file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn is_libjvm(&self) -> bool {
        // Package managers rename a library that is in use, to libjvm.so.dpkg-new and the like.
        self.file_name().starts_with("libjvm.so")
    }

    /// Whether it stays mapped for as long as the JVM lives.
    pub fn is_permanent(&self) -> bool {
        self.is_vdso() || self.is_libjvm() || PERMANENT_FILES.contains(&self.file_name())
    }

    /// Whether it is one of the permanent ones that nearly all native frames are in.
    pub fn is_common(&self) -> bool {
        self.is_vdso() || self.is_libjvm() || ["libc.so.6", "libnio.so"].contains(&self.file_name())
    }

    pub fn is_vdso(&self) -> bool {
        self.link == Path::new(VDSO)
    }

    /// An address less this is an offset in the file.
    pub fn bias(&self) -> u64 {
        self.start.wrapping_sub(self.file_offset)
    }
}

/// A process's root directory, which no path or symbolic link can lead out of.
#[derive(Debug)]
pub struct Root {
    folder: OwnedFd,
    pub id: RootId,
}

/// Its mount and its inode.
pub type RootId = (u64, u64);

impl Root {
    pub(super) fn at(folder: &str) -> io::Result<Self> {
        let folder = open(folder, LOCATE_ONLY | OFlags::DIRECTORY, Mode::empty())?;
        let it = statx(&folder, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)?;
        Ok(Self { folder, id: (it.stx_mnt_id, it.stx_ino) })
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        Located(self.locate(path)?).open()
    }

    /// Gives a hold on a file or folder, which does not open it.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(openat2(&self.folder, path, LOCATE_ONLY, Mode::empty(), confined)?)
    }
}

/// A hold on a file, even a deleted one, that does not open it.
pub struct Located(OwnedFd);

impl Located {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self(open(path_of(file), LOCATE_ONLY, Mode::empty())?))
    }

    /// Opening a pipe could block, and opening a device could do anything, so this looks first.
    pub fn open(&self) -> io::Result<File> {
        if FileType::from_raw_mode(fstat(&self.0)?.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("not a regular file"));
        }
        File::open(path_of(&self.0))
    }
}

fn path_of(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// The lines of `/proc/PID/maps` that pass `is_wanted`.
fn mappings(text: &str, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = MemoryMap> {
    // The parser panics on a file that is named almost like System V shared memory.
    let lines = text.lines().filter(move |line| is_wanted(line) && !line.contains(" /SYSV"));
    lines.filter_map(|line| MemoryMaps::from_buf_read(line.as_bytes()).ok()).flatten()
}

impl Process {
    /// The pages in which the kernel has probed instructions and the returns from probed calls run.
    pub fn probe_pages(&self) -> Vec<std::ops::Range<u64>> {
        let text = read_text(self.pid, "maps").unwrap_or_default();
        let is_it =
            |line: &str| line.ends_with("[uprobes]") || line.ends_with("[uprobes-trampoline]");
        mappings(&text, is_it).map(|map| map.address.0..map.address.1).collect()
    }
}

impl Image for Process {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn command(&self) -> Result<String, ProcessError> {
        Ok(read_text(self.pid, "comm")?.trim_end().to_owned())
    }

    fn executable_regions(&self) -> Result<Vec<Region>, ProcessError> {
        if self.deadline.is_stalled() {
            return Ok(Vec::new());
        }
        let text = read_text(self.pid, "maps")?;
        // By now its pid may be another's.
        if self.has_exited() {
            return Ok(Vec::new());
        }
        let is_code = |line: &str| line.split(' ').nth(1).is_some_and(|mode| mode.contains('x'));
        let regions = mappings(&text, is_code).filter_map(|map| {
            let link = match map.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => VDSO.into(),
                _ => return None,
            };
            let (start, end) = map.address;
            Some(Region { start, end, file_offset: map.offset, inode: map.inode, link })
        });
        Ok(regions.collect())
    }

    fn deadline(&self) -> Deadline {
        self.deadline.clone()
    }

    fn root(&self) -> io::Result<Root> {
        Root::at(&self.path("root"))
    }

    /// A file that has since been replaced or deleted needs `CAP_CHECKPOINT_RESTORE`. Without
    /// that, the path serves while it names the same file.
    fn open_mapped(&self, region: &Region) -> io::Result<File> {
        match open(self.map_file(region), LOCATE_ONLY, Mode::empty()) {
            Ok(located) => Located(located).open(),
            Err(denied) => {
                let file = self.root()?.open(region.path()).map_err(|_| denied)?;
                if file.metadata()?.ino() == region.inode { Ok(file) } else { Err(denied.into()) }
            }
        }
    }

    fn still_maps(&self, region: &Region) -> bool {
        if self.deadline.is_stalled() {
            return true;
        }
        let link = self.map_file(region);
        // Following the link needs a capability that reading it does not.
        let by_name = |_| fs::read_link(&link).is_ok_and(|target| target == region.link);
        // From what the kernel has cached, since the file system may not answer.
        let cached = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
        cached.map_or_else(by_name, |file| file.stx_ino == region.inode)
    }
}

impl Process {
    /// Where it has mapped files of a remote file system, such as a JDK's archive of classes.
    pub(super) fn ranges_that_can_stall(&self) -> Vec<Range<u64>> {
        let mounts = read_text(self.pid, "mountinfo").unwrap_or_default();
        let devices: Vec<String> = mounts
            .lines()
            .filter_map(|line| MountInfo::from_line(line).ok())
            .filter(|mount| REMOTE_FILE_SYSTEMS.iter().any(|it| mount.fs_type.starts_with(it)))
            .map(|mount| mount.majmin)
            .collect();
        if devices.is_empty() {
            return Vec::new();
        }
        let text = read_text(self.pid, "maps").unwrap_or_default();
        let files = mappings(&text, |line| line.contains('/'));
        let remote = files.filter(|map| devices.contains(&format!("{}:{}", map.dev.0, map.dev.1)));
        remote.map(|map| map.address.0..map.address.1).collect()
    }

    fn map_file(&self, region: &Region) -> String {
        self.path(&format!("map_files/{:x}-{:x}", region.start, region.end))
    }
}
