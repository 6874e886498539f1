//! Opens a process's files safely: only within its root, and only if they are regular files.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, open, openat2, statx,
};

const LOCATE_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's root directory, which no path or symbolic link can lead out of.
#[derive(Debug)]
pub struct Root {
    folder: OwnedFd,
    pub id: RootId,
}

/// The mount id and the inode of a root directory.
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

    /// Returns an `O_PATH` descriptor, which refers to a file or folder without opening it.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(openat2(&self.folder, path, LOCATE_ONLY, Mode::empty(), confined)?)
    }
}

/// An `O_PATH` descriptor, which refers to a file, even a deleted one, without opening it.
pub struct Located(OwnedFd);

impl Located {
    pub fn of(file: &File) -> io::Result<Self> {
        Self::at(&path_of(file))
    }

    pub(super) fn at(path: &str) -> io::Result<Self> {
        Ok(Self(open(path, LOCATE_ONLY, Mode::empty())?))
    }

    /// Opens the file if it is a regular one. Opening a pipe could block, and opening a device
    /// could do anything.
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
