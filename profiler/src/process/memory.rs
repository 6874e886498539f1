//! Bounded reads of a target's memory.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use jprof_common::{memory::Memory, record::PAGE_BYTES};

/// No table or method in a healthy JVM comes near this.
const MAX_READ_BYTES: u64 = 16 << 20;
const MAX_C_STRING_BYTES: usize = 256;

pub(super) struct MemoryFile(pub File);

impl Memory for MemoryFile {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}

/// The memory of a live process, or a stand-in for it.
#[derive(Clone)]
pub struct Remote(Arc<dyn Memory + Send + Sync>);

impl Remote {
    pub fn new(memory: impl Memory + Send + Sync + 'static) -> Self {
        Self(Arc::new(memory))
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
        self.0.read(address, into)
    }
}
