//! The files that a process has mapped, and others within its root.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use procfs::{
    FromBufRead,
    process::{MMapPath, MemoryMaps},
};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

use super::{Image, Pid, Process, ProcessError, read_text};

const DELETED: &str = " (deleted)";
pub(super) const VDSO: &str = "[vdso]";
const LOCATE_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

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
        self.is_vdso() || self.is_libjvm() || self.file_name() == "libc.so.6"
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
pub struct Root(OwnedFd);

impl Root {
    pub(super) fn at(folder: &str) -> io::Result<Self> {
        Ok(Self(open(folder, LOCATE_ONLY | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        read_regular(openat2(&self.0, path, LOCATE_ONLY, Mode::empty(), confined)?)
    }
}

/// Opening a pipe could block, and opening a device could do anything, so look first.
fn read_regular(located: OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(&located)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", located.as_raw_fd()))
}

impl Image for Process {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn command(&self) -> Result<String, ProcessError> {
        Ok(read_text(self.pid, "comm")?.trim_end().to_owned())
    }

    fn executable_regions(&self) -> Result<Vec<Region>, ProcessError> {
        let text = read_text(self.pid, "maps")?;
        // By now its pid may be another's.
        if self.has_exited() {
            return Ok(Vec::new());
        }
        // The parser panics on a file that is named almost like System V shared memory.
        let is_wanted = |line: &&str| {
            line.split(' ').nth(1).is_some_and(|mode| mode.contains('x'))
                && !line.contains(" /SYSV")
        };
        let maps = text
            .lines()
            .filter(is_wanted)
            .filter_map(|line| MemoryMaps::from_buf_read(line.as_bytes()).ok());
        let regions = maps.flatten().filter_map(|map| {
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

    fn root(&self) -> io::Result<Root> {
        Root::at(&self.path("root"))
    }

    /// A file that has since been replaced or deleted needs `CAP_CHECKPOINT_RESTORE`. Without
    /// that, the path serves while it names the same file.
    fn open_mapped(&self, region: &Region) -> io::Result<File> {
        match open(self.map_file(region), LOCATE_ONLY, Mode::empty()) {
            Ok(located) => read_regular(located),
            Err(denied) => {
                let file = self.root()?.open(region.path()).map_err(|_| denied)?;
                if file.metadata()?.ino() == region.inode { Ok(file) } else { Err(denied.into()) }
            }
        }
    }

    fn still_maps(&self, region: &Region) -> bool {
        let link = self.map_file(region);
        // Following the link needs a capability that reading it does not.
        let by_name = |_| fs::read_link(&link).is_ok_and(|target| target == region.link);
        region.is_permanent()
            || fs::metadata(&link).map_or_else(by_name, |file| file.ino() == region.inode)
    }
}

impl Process {
    fn map_file(&self, region: &Region) -> String {
        self.path(&format!("map_files/{:x}-{:x}", region.start, region.end))
    }
}
