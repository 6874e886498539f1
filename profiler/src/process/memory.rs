//! Bounded reads of a target's memory.

use std::{
    fs::File,
    io,
    num::NonZeroUsize,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, PoisonError},
};

use jprof_common::{memory::Memory, record::PAGE_BYTES};
use lru::LruCache;

/// No table or method in a healthy JVM comes near this.
const MAX_READ_BYTES: u64 = 16 << 20;
const MAX_C_STRING_BYTES: usize = 256;
const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

struct MemoryFile(File);

impl Memory for MemoryFile {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}

struct CachedPages {
    source: Remote,
    pages: Mutex<LruCache<u64, Vec<u8>>>,
}

impl Memory for CachedPages {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let within = address as usize % PAGE_BYTES;
        if within + into.len() > PAGE_BYTES {
            return self.source.read(address, into);
        }
        let start = address - within as u64;
        let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let page = pages
            .try_get_or_insert(start, || self.source.bytes(start, PAGE_BYTES as u64).ok_or(()));
        into.copy_from_slice(&page.ok()?[within..within + into.len()]);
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

    /// For memory that stands still. It saves a system call for each word.
    pub fn cached(&self) -> Self {
        let pages = Mutex::new(LruCache::new(CACHED_PAGES));
        Self::new(CachedPages { source: self.clone(), pages })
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
