//! A JVM together with its full tables and flags, for the commands that need more than a recording
//! does. The tables are too large to keep for every JVM that is recorded.

use std::io;

use jprof_common::memory::{Memory, slot};
use jprof_model::Pid;

use super::{Inlining, Jvm, flags::Flags, vm_structs::VmStructs};
use crate::target::{privileges::how_to_gain, process::Remote};

pub(super) const DEBUG_NON_SAFEPOINTS: &str = "DebugNonSafepoints";
const MAX_OPTIONS: u32 = 4096;
const MAX_OPTION_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot set DebugNonSafepoints in process {0}: {1}; {fix}", fix = how_to_gain("CAP_DAC_OVERRIDE")
)]
pub struct FlagError(Pid, io::Error);

pub struct Attached {
    pub jvm: Jvm,
    pub(super) structs: VmStructs,
    pub(super) flags: Flags,
}

impl Attached {
    /// Returns the JDK's release, such as `21.0.5+11-LTS` or `8u432-b06`.
    pub fn release(&self) -> String {
        let address = self.structs.address(&["Abstract_VM_Version::_s_vm_release"]).ok();
        let release = address.and_then(|address| self.jvm.memory.c_string_at(address));
        let release = release.unwrap_or_else(|| self.jvm.version.to_string());
        // JDK 8 gives HotSpot's own version.
        match release.strip_prefix("25.").filter(|_| self.jvm.version == 8) {
            Some(update) => format!("8u{update}"),
            None => release,
        }
    }

    /// The value of a boolean flag, if this JDK has it.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.flags.value(&self.jvm.memory, name)
    }

    /// The value of a flag that holds a number of bytes, if this JDK has it.
    pub fn size_flag(&self, name: &str) -> Option<u64> {
        self.flags.size(&self.jvm.memory, name)
    }

    /// Returns the options that the JVM was started with, from its command line, its environment
    /// and its argument files. If two options set the same thing, the later one counts. Options can
    /// hold passwords.
    pub fn options(&self) -> Option<impl Iterator<Item = String>> {
        let memory = &self.jvm.memory;
        let count: u32 = memory.get(self.structs.address(&["Arguments::_num_jvm_args"]).ok()?)?;
        let array: u64 = memory.get(self.structs.address(&["Arguments::_jvm_args_array"]).ok()?)?;
        Some((0..count.min(MAX_OPTIONS)).filter_map(move |index| {
            memory.long_c_string(memory.get(slot(array, index as i32))?, MAX_OPTION_BYTES)
        }))
    }

    /// Returns `None` if libjvm has no symbols, since only a symbol tells where the mark is.
    pub fn recorded_dependencies(&self) -> Option<RecordedDependencies<'_>> {
        Some(RecordedDependencies {
            memory: &self.jvm.memory,
            address: self.jvm.dependencies_mark?,
        })
    }

    /// Makes later compilations record their inlining everywhere. The process must be writable.
    pub fn debug_non_safepoints(&mut self, pid: Pid) -> Result<(), FlagError> {
        if self.jvm.inlining == Inlining::AtSafepoints {
            let written = self.flags.set(&self.jvm.memory, DEBUG_NON_SAFEPOINTS);
            written.map_err(|error| FlagError(pid, error))?;
            self.jvm.inlining = Inlining::InLaterCode;
        }
        Ok(())
    }
}

/// HotSpot's mark that it has recorded the dependencies of all compiled code. If the mark is clear,
/// the next retransformation of any class discards all code and sets the mark. So it is always safe
/// to clear.
pub struct RecordedDependencies<'a> {
    memory: &'a Remote,
    address: u64,
}

impl RecordedDependencies<'_> {
    /// Clears the mark while `work` runs. The process must be writable.
    pub fn cleared_for<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let was_set = self.memory.get::<u8>(self.address) == Some(1);
        let write =
            |value| if was_set { self.memory.write_byte(self.address, value) } else { Ok(()) };
        write(0)?;
        let result = work();
        write(1).map(|()| result)
    }
}
