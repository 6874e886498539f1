//! The address space of a fake JVM.

use std::sync::{Arc, Mutex};

use jprof_common::memory::Memory;

/// The lowest address that can be read. Compressed pointers are relative to it.
pub const BASE: u64 = 1 << 32;
const SIZE: usize = 512 << 10;

/// All clones share their bytes, so a test can change what jprof is reading.
#[derive(Clone)]
pub struct FakeMemory(Arc<Mutex<Space>>);

struct Space {
    bytes: Vec<u8>,
    used: u64,
}

impl FakeMemory {
    pub fn new() -> Self {
        // Nothing is put at `BASE` itself, since its compressed pointer would be null.
        Self(Arc::new(Mutex::new(Space { bytes: vec![0; SIZE], used: 8 })))
    }

    /// Returns the address of `size` new bytes, which are zero.
    pub fn allocate(&self, size: u64) -> u64 {
        let mut space = self.0.lock().unwrap();
        let address = BASE + space.used;
        space.used += size.next_multiple_of(8);
        address
    }

    /// Returns the address of a new copy of `bytes`.
    pub fn add(&self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len() as u64);
        self.write(address, bytes);
        address
    }

    pub fn bytes(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes).unwrap();
        bytes
    }

    pub fn word(&self, address: u64) -> u64 {
        self.get(address).unwrap()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        let mut space = self.0.lock().unwrap();
        space.bytes[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn write_word(&self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }
}

impl Memory for FakeMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let space = self.0.lock().unwrap();
        let start = address.checked_sub(BASE)? as usize;
        into.copy_from_slice(space.bytes.get(start..)?.get(..into.len())?);
        Some(())
    }
}
