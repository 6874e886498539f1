//! A library's file on its file system. Another container can have the same bytes in another file.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ring::digest::{Context, SHA256};

use crate::target::{
    elf::{ElfFile, Headers},
    process::{Deadline, Located, Stalled},
};

/// Tells one file from another, and from what it was before it was written to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: (i64, i64),
}

#[derive(Clone)]
enum Content {
    /// Only the JVMs that map this very file rely on its bytes.
    Private,
    /// Other files share its rules, because they have this SHA-256. A build id would not do, since
    /// one JVM could forge that of another's file.
    Shared(Vec<u8>),
    /// The file has been written to since it was shared, and is no longer read.
    Changed,
}

/// A library's file, which is not kept open between reads: even closing a file can block, if its
/// file system has stalled.
pub struct StoredFile {
    pub id: FileId,
    pub headers: Arc<Headers>,
    located: Located,
    /// What is known of the bytes, with the file's `ctime` when they were last checked. Unlike the
    /// `mtime`, its owner cannot set that.
    content: Mutex<(Content, (i64, i64))>,
}

fn change_time(file: &File) -> Option<(i64, i64)> {
    file.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()))
}

impl StoredFile {
    /// This reads the file, so the caller must run it under a deadline.
    pub fn new(elf: ElfFile) -> Option<Self> {
        let it = elf.file().metadata().ok()?;
        let modified = (it.mtime(), it.mtime_nsec());
        Some(Self {
            id: FileId { device: it.dev(), inode: it.ino(), size: it.size(), modified },
            located: Located::of(elf.file()).ok()?,
            content: Mutex::new((Content::Private, (it.ctime(), it.ctime_nsec()))),
            headers: elf.headers().clone(),
        })
    }

    /// Runs `read` on the file. Returns `None` if the file cannot be opened, or has changed since
    /// it was shared.
    pub fn read<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: &Deadline,
        read: impl FnOnce(&ElfFile) -> T + Send + 'static,
    ) -> Result<Option<T>, Stalled> {
        if matches!(self.content().0, Content::Changed) {
            return Ok(None);
        }
        let this = self.clone();
        deadline.run(move || {
            let elf = ElfFile::with_headers(this.located.open().ok()?, this.headers.clone());
            let result = read(&elf);
            this.is_as_shared(elf.file()).then_some(result)
        })
    }

    /// Returns the file's SHA-256, or `None` if it has changed since it was first read, since its
    /// rules may then describe older bytes.
    pub fn digest(self: &Arc<Self>, deadline: &Deadline) -> Option<Vec<u8>> {
        let first_seen = match self.content().clone() {
            (Content::Private, first_seen) => first_seen,
            (Content::Shared(digest), _) => return Some(digest),
            (Content::Changed, _) => return None,
        };
        let this = self.clone();
        let hash = move || {
            let file = this.located.open().ok()?;
            let is_unchanged = || change_time(&file) == Some(first_seen);
            is_unchanged().then(|| this.hash())?.ok().filter(|_| is_unchanged())
        };
        let digest = deadline.run(hash).ok()??;
        self.content().0 = Content::Shared(digest.clone());
        Some(digest)
    }

    /// Returns whether the file still has the bytes for which it was shared. Deleting a file
    /// changes its `ctime` too, so a new time only leads to a new hash.
    fn is_as_shared(&self, file: &File) -> bool {
        let (content, checked) = self.content().clone();
        let Content::Shared(digest) = content else { return matches!(content, Content::Private) };
        let Some(changed) = change_time(file) else { return false };
        if changed == checked {
            return true;
        }
        let Ok(now) = self.hash() else { return false };
        let is_same = now == digest;
        *self.content() =
            (if is_same { Content::Shared(digest) } else { Content::Changed }, changed);
        is_same
    }

    fn hash(&self) -> io::Result<Vec<u8>> {
        let (mut file, mut hash) = (self.located.open()?.take(self.id.size), Context::new(&SHA256));
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        Ok(hash.finish().as_ref().to_vec())
    }

    fn content(&self) -> MutexGuard<'_, (Content, (i64, i64))> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
