//! The JVM's `-XX` flags.

use std::collections::HashMap;

use jprof_common::memory::Memory;

use super::{LayoutError, vm_structs::VmStructs};
use crate::process::Remote;

const MAX_FLAGS: u64 = 10_000;

/// The address of each flag's value.
pub struct Flags(HashMap<String, u64>);

impl Flags {
    pub fn read(memory: &Remote, structs: &VmStructs) -> Result<Self, LayoutError> {
        let owner = if structs.has("JVMFlag::flags") { "JVMFlag" } else { "Flag" };
        let member = |name: &str| format!("{owner}::{name}");
        let array = structs.pointer(memory, &[&member("flags")], "flags")?;
        let count: u64 = memory.get(structs.address(&[&member("numFlags")])?).unwrap_or(0);
        let stride = u64::from(structs.size(&[owner])?);
        let (name, value) =
            (structs.offset(&[&member("_name")])?, structs.offset(&[&member("_addr")])?);
        let flags = (0..count.min(MAX_FLAGS)).filter_map(|index| {
            let flag = array.wrapping_add(index * stride);
            Some((memory.c_string(memory.field(flag, name)?)?, memory.field(flag, value)?))
        });
        Ok(Self(flags.collect()))
    }

    /// The value of a boolean flag, if this JDK has it.
    pub fn value(&self, memory: &Remote, name: &str) -> Option<bool> {
        Some(memory.get::<u8>(*self.0.get(name)?)? != 0)
    }

    pub fn is_set(&self, memory: &Remote, name: &str) -> bool {
        self.value(memory, name) == Some(true)
    }
}
