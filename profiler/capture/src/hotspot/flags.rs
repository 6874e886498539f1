//! The JVM's `-XX` flags.

use std::{collections::HashMap, io};

use jprof_common::memory::Memory;

use super::{LayoutError, vm_structs::VmStructs};
use crate::target::process::Remote;

const MAX_FLAGS: u64 = 10_000;

/// The bits of a flag's attributes that say where its value came from. Zero is the default.
const ORIGIN_MASK: u32 = 15;

/// The addresses of a flag's value and of its attributes.
struct Flag {
    value: u64,
    attributes: u64,
}

pub struct Flags(HashMap<String, Flag>);

impl Flags {
    pub fn read(memory: &Remote, structs: &VmStructs) -> Result<Self, LayoutError> {
        let memory = &memory.cached();
        let owner = if structs.has("JVMFlag::flags") { "JVMFlag" } else { "Flag" };
        let member = |name: &str| format!("{owner}::{name}");
        let array = structs.pointer(memory, &[&member("flags")], "flags")?;
        let count: u64 = memory.get(structs.address(&[&member("numFlags")])?).unwrap_or(0);
        let stride = u64::from(structs.size(&[owner])?);
        let (name, value) =
            (structs.offset(&[&member("_name")])?, structs.offset(&[&member("_addr")])?);
        let attributes = u64::from(structs.offset(&[&member("_flags")])?);
        let flags = (0..count.min(MAX_FLAGS)).filter_map(|index| {
            let flag = array.wrapping_add(index * stride);
            let places = Flag {
                value: memory.field(flag, value)?,
                attributes: flag.wrapping_add(attributes),
            };
            Some((memory.c_string(memory.field(flag, name)?)?, places))
        });
        Ok(Self(flags.collect()))
    }

    /// The value of a boolean flag, if this JDK has it.
    pub fn value(&self, memory: &Remote, name: &str) -> Option<bool> {
        Some(memory.get::<u8>(self.0.get(name)?.value)? != 0)
    }

    pub fn size(&self, memory: &Remote, name: &str) -> Option<u64> {
        memory.get(self.0.get(name)?.value)
    }

    /// The value of a flag of any integer type that is known to be small.
    pub fn int(&self, memory: &Remote, name: &str) -> Option<u32> {
        memory.get(self.0.get(name)?.value)
    }

    pub fn is_set(&self, memory: &Remote, name: &str) -> bool {
        self.value(memory, name) == Some(true)
    }

    /// Whether the flag was set as the JVM started, as opposed to having its default or being
    /// written by jprof.
    pub fn was_given(&self, memory: &Remote, name: &str) -> bool {
        let attributes = self.0.get(name).and_then(|flag| memory.get::<u32>(flag.attributes));
        attributes.is_some_and(|attributes| attributes & ORIGIN_MASK != 0)
    }

    pub fn set(&self, memory: &Remote, name: &str) -> io::Result<()> {
        memory.write_byte(self.0.get(name).ok_or(io::ErrorKind::NotFound)?.value, 1)
    }
}
