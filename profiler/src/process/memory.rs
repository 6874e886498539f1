//! Bounded reads of a target's memory.

use std::{
    collections::hash_map::Entry,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, PoisonError},
};

use foldhash::HashMap;
use jprof_common::{memory::Memory, record::PAGE_BYTES};

/// No table or method in a healthy JVM comes near this.
const MAX_READ_BYTES: u64 = 16 << 20;
const MAX_C_STRING_BYTES: usize = 256;
/// Copying this much costs about as much as the system call.
const LINE_BYTES: usize = 1024;
const CACHED_LINES: usize = 4096;

struct MemoryFile(File);

impl Memory for MemoryFile {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}

struct CachedLines {
    source: Remote,
    lines: Mutex<HashMap<u64, Vec<u8>>>,
}

impl Memory for CachedLines {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let within = address as usize % LINE_BYTES;
        if within + into.len() > LINE_BYTES {
            return self.source.read(address, into);
        }
        let start = address - within as u64;
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == CACHED_LINES {
            lines.clear();
        }
        let line = match lines.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.source.bytes(start, LINE_BYTES as u64)?),
        };
        into.copy_from_slice(&line[within..within + into.len()]);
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

    pub(super) fn of_file(file: File) -> Self {
        let live = Arc::new(MemoryFile(file));
        Self { memory: live.clone(), live: Some(live) }
    }

    /// Saves a system call for each word, and gives memory as it was at some time since this call.
    pub fn cached(&self) -> Self {
        Self::new(CachedLines { source: self.clone(), lines: Mutex::default() })
    }

    /// Goes through the descriptor that reads do, so it cannot reach a program that the process
    /// has started since.
    pub fn write_byte(&self, address: u64, value: u8) -> io::Result<()> {
        self.live.as_ref().ok_or(io::ErrorKind::Unsupported)?.0.write_all_at(&[value], address)
    }

    /// Fails without allocating when `length` cannot be honest.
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
