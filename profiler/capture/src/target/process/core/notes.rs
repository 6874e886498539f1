//! The notes in a core dump: its threads, its name, and the files that it mapped.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytemuck::{Pod, pod_read_unaligned};
use jprof_model::Pid;
use object::elf;

use crate::target::process::{region::Region, thread_hold::OsThread};

/// Offsets in `elf_prstatus`.
const STATUS_THREAD_ID: usize = 32;
const STATUS_REGISTERS: usize = 112;
/// Offsets in `elf_prpsinfo`.
const INFO_PID: usize = 24;
const INFO_COMMAND: usize = 40;
const AT_SYSINFO_EHDR: u64 = 33;

#[derive(Default)]
pub struct Notes {
    pub pid: Option<Pid>,
    pub command: String,
    pub threads: Vec<OsThread>,
    /// All mappings of files, code or not.
    pub mappings: Vec<Region>,
    pub vdso: Option<u64>,
}

impl Notes {
    /// Takes in one note. Returns `None` if the note is too short for its kind.
    pub fn add(&mut self, kind: u32, bytes: &[u8]) -> Option<()> {
        match kind {
            elf::NT_PRSTATUS => {
                let mut thread = OsThread::stopped(at(bytes, STATUS_THREAD_ID)?);
                thread.add_registers(kind, bytes.get(STATUS_REGISTERS..)?);
                self.threads.push(thread);
            }
            elf::NT_ARM_TLS => self.threads.last_mut()?.add_registers(kind, bytes),
            elf::NT_PRPSINFO => {
                self.pid = Some(Pid(at(bytes, INFO_PID)?));
                let command: [u8; 16] = at(bytes, INFO_COMMAND)?;
                self.command = String::from_utf8_lossy(texts(&command).next()?).into_owned();
            }
            elf::NT_AUXV => {
                let mut pairs = bytes.chunks(16).filter_map(|pair| at::<[u64; 2]>(pair, 0));
                self.vdso = pairs.find(|pair| pair[0] == AT_SYSINFO_EHDR).map(|pair| pair[1]);
            }
            elf::NT_FILE => self.mappings = mappings(bytes)?,
            _ => {}
        }
        Some(())
    }
}

/// Parses an `NT_FILE` note. It has a count and the unit of offsets, then a start, an end and an
/// offset for each mapping, and then the mappings' names.
fn mappings(bytes: &[u8]) -> Option<Vec<Region>> {
    let [count, unit]: [u64; 2] = at(bytes, 0)?;
    let (ranges, names) = bytes[16..].split_at_checked((count as usize).checked_mul(24)?)?;
    let mapping = |(range, name): (&[u8], &[u8])| {
        let [start, end, offset]: [u64; 3] = at(range, 0)?;
        let link: PathBuf = Path::new(OsStr::from_bytes(name)).into();
        let file_offset = offset.checked_mul(unit)?;
        (start < end).then_some(Region { start, end, file_offset, inode: 0, link })
    };
    let mut mappings: Vec<_> =
        ranges.chunks(24).zip(texts(names)).map(mapping).collect::<Option<_>>()?;
    mappings.sort_by_key(|mapping| mapping.start);
    Some(mappings)
}

fn at<T: Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(pod_read_unaligned(bytes.get(offset..offset + size_of::<T>())?))
}

fn texts(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(512))]

        #[test]
        fn corrupt_notes_give_at_most_what_they_have_room_for(
            words in vec(prop_oneof![0..4u64, any::<u64>()], 0..64),
        ) {
            let (mut notes, bytes) = (Notes::default(), bytemuck::cast_slice(&words));
            for kind in [elf::NT_PRSTATUS, elf::NT_PRPSINFO, elf::NT_AUXV, elf::NT_FILE] {
                notes.add(kind, bytes);
            }
            prop_assert!(notes.mappings.len() <= words.len() / 3);
        }
    }
}
