//! Bounded reads of a target's memory.

use std::{
    collections::hash_map::Entry,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, PoisonError},
};

use foldhash::HashMap;
use jprof_common::{memory::Memory, record::PAGE_BYTES};
use rustix::io::pread;

use super::deadline::Deadline;

/// No table or method in a healthy JVM comes near this.
const MAX_READ_BYTES: u64 = 16 << 20;
const MAX_C_STRING_BYTES: usize = 256;
/// The cache holds whole pages, since the system call costs far more than copying a page.
const LINE_BYTES: usize = PAGE_BYTES;
const CACHED_LINES: usize = 256;

struct MemoryFile {
    file: Arc<File>,
    /// A read in these ranges can wait for a file system, and so runs under the deadline. Running
    /// all reads under it would cost too much.
    can_stall: Vec<Range<u64>>,
    deadline: Deadline,
}

impl Memory for MemoryFile {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let end = address.saturating_add(into.len() as u64);
        if self.deadline.is_stalled() {
            return None;
        } else if !self.can_stall.iter().any(|it| it.start < end && address < it.end) {
            // This makes the system call directly, since the C library's wrapper would add a tenth
            // to its cost.
            return (pread(&self.file, &mut *into, address) == Ok(into.len())).then_some(());
        }
        let (file, mut bytes) = (self.file.clone(), vec![0; into.len()]);
        let read = move || file.read_exact_at(&mut bytes, address).map(|()| bytes);
        into.copy_from_slice(&self.deadline.run(read).ok()?.ok()?);
        Some(())
    }
}

struct CachedLines {
    source: Remote,
    lines: Mutex<HashMap<u64, Vec<u8>>>,
}

impl Memory for CachedLines {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        if into.len() > LINE_BYTES {
            return self.source.read(address, into);
        }
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() >= CACHED_LINES {
            lines.clear();
        }
        while !into.is_empty() {
            let within = address as usize % LINE_BYTES;
            let start = address - within as u64;
            let line = match lines.entry(start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.source.bytes(start, LINE_BYTES as u64)?),
            };
            let part = into.split_off_mut(..into.len().min(LINE_BYTES - within))?;
            part.copy_from_slice(&line[within..within + part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}

/// The memory of a live process, or a stand-in for it.
#[derive(Clone)]
pub struct Remote {
    memory: Arc<dyn Memory + Send + Sync>,
    live: Option<Arc<MemoryFile>>,
}

impl Remote {
    pub fn new(memory: impl Memory + Send + Sync + 'static) -> Self {
        Self { memory: Arc::new(memory), live: None }
    }

    pub(super) fn of_file(file: File, can_stall: Vec<Range<u64>>, deadline: Deadline) -> Self {
        let live = Arc::new(MemoryFile { file: file.into(), can_stall, deadline });
        Self { memory: live.clone(), live: Some(live) }
    }

    /// Whether reads fail only because a file system does not answer.
    pub fn is_stalled(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.deadline.is_stalled())
    }

    /// Returns a view that caches pages, which saves a system call for each word. It gives memory
    /// as it was at some time since this call.
    pub fn cached(&self) -> Self {
        Self::new(CachedLines { source: self.clone(), lines: Mutex::default() })
    }

    /// Writes through the same descriptor as reads use, so a write cannot reach a program that the
    /// process has started since.
    pub fn write_byte(&self, address: u64, value: u8) -> io::Result<()> {
        self.live.as_ref().ok_or(io::ErrorKind::Unsupported)?.file.write_all_at(&[value], address)
    }

    /// Reads `length` bytes. Fails without allocating if `length` is implausibly large.
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        if length > MAX_READ_BYTES {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// Reads `length` bytes, or those up to the end of the page if the next page is not there.
    pub fn bytes_at_most(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let in_page = PAGE_BYTES as u64 - address % PAGE_BYTES as u64;
        self.bytes(address, length).or_else(|| self.bytes(address, length.min(in_page)))
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        if address == 0 {
            return None;
        }
        let bytes = self.bytes_at_most(address, MAX_C_STRING_BYTES as u64)?;
        let end = bytes.iter().position(|byte| *byte == 0)?;
        Some(String::from_utf8_lossy(&bytes[..end]).into_owned())
    }

    /// Reads a C string, and cuts it after `limit` bytes.
    pub fn long_c_string(&self, address: u64, limit: usize) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < limit && !bytes.contains(&0) {
            bytes.extend(
                self.bytes_at_most(address.wrapping_add(bytes.len() as u64), PAGE_BYTES as u64)?,
            );
        }
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).unwrap_or(limit));
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The C string that the pointer at `address` points to.
    pub fn c_string_at(&self, address: u64) -> Option<String> {
        self.c_string(self.get(address)?)
    }
}

impl Memory for Remote {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.memory.read(address, into)
    }
}
