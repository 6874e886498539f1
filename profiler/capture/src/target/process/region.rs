//! One mapping of a file in a process.

use std::path::{Path, PathBuf};

const DELETED: &str = " (deleted)";
/// These files are never unloaded, and nor is the C library: the launcher, and the libraries that the
/// JDK's own classes load.
const PERMANENT_FILES: [&str; 6] =
    ["libpthread.so.0", "java", "libjli.so", "libjava.so", "libnet.so", "libzip.so"];
pub(super) const VDSO: &str = "[vdso]";

/// An executable mapping of a file, or the vDSO.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub inode: u64,
    /// The file's path as the kernel spells it, with its suffix for a deleted file.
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

    /// Whether the region stays mapped for as long as the JVM lives.
    pub fn is_permanent(&self) -> bool {
        self.is_common() || PERMANENT_FILES.contains(&self.file_name())
    }

    /// Whether the region is one of the few permanent ones that nearly all native frames are in.
    pub fn is_common(&self) -> bool {
        self.is_vdso() || self.is_libjvm() || self.is_c_library() || self.file_name() == "libnio.so"
    }

    fn is_c_library(&self) -> bool {
        self.file_name() == "libc.so.6" || self.is_musl()
    }

    /// musl is also its own loader, and Alpine has it under the loader's name.
    pub fn is_musl(&self) -> bool {
        self.file_name() == "libc.so" || self.file_name().starts_with("ld-musl-")
    }

    pub fn is_vdso(&self) -> bool {
        self.link == Path::new(VDSO)
    }

    /// Returns what must be subtracted from an address to get its offset in the file.
    pub fn bias(&self) -> u64 {
        self.start.wrapping_sub(self.file_offset)
    }
}
