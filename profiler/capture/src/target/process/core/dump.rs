//! The ELF file of a core dump.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use jprof_common::{
    arch::{NATIVE, Processor},
    record::PAGE_BYTES,
};
use object::{
    LittleEndian as LE, ReadCache, elf,
    read::elf::{FileHeader, ProgramHeader},
};

use super::{error::CoreError, notes::Notes};

type Header = elf::FileHeader64<LE>;

const MACHINE: u16 = match NATIVE.processor {
    Processor::X86_64 => elf::EM_X86_64,
    Processor::Aarch64 => elf::EM_AARCH64,
};
/// A thread's notes take up to 12 KiB.
const MAX_NOTE_BYTES: u64 = 1 << 30;
const MAX_SEGMENTS: usize = 1 << 22;

pub struct Segment {
    start: u64,
    pub end: u64,
    offset: u64,
    /// How many of the segment's first bytes the file holds.
    stored: u64,
    pub is_code: bool,
}

pub struct Dump {
    file: File,
    /// The segments of memory, in order of address.
    segments: Vec<Segment>,
    pub notes: Notes,
}

impl Dump {
    pub fn open(path: &Path) -> Result<Self, CoreError> {
        let unreadable = |error| CoreError::Unreadable(path.into(), error);
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(unreadable(io::Error::other("not a regular file")));
        }
        let file = File::open(path).map_err(unreadable)?;
        let not_core = || CoreError::NotCore(path.into());
        let cut_off = || CoreError::CutOff(path.into(), metadata.len());

        let data = &ReadCache::new(&file);
        let header = Header::parse(data)
            .ok()
            .filter(|it| it.e_type(LE) == elf::ET_CORE && it.e_machine(LE) == MACHINE);
        let header = header.ok_or_else(not_core)?;
        if header.phnum(LE, data).is_ok_and(|count| count > MAX_SEGMENTS) {
            return Err(not_core());
        }
        let mut segments = Vec::new();
        let mut notes = Notes::default();
        let mut note_bytes = 0;
        for entry in header.program_headers(LE, data).map_err(|_| cut_off())? {
            let (offset, stored) = entry.file_range(LE);
            if stored > 0 && offset.saturating_add(stored) > metadata.len() {
                return Err(cut_off());
            }
            if entry.p_type(LE) == elf::PT_LOAD {
                let start = entry.p_vaddr(LE);
                let end = start.saturating_add(entry.p_memsz(LE));
                let is_code = entry.p_flags(LE) & elf::PF_X != 0;
                segments.push(Segment { start, end, offset, stored, is_code });
            } else if entry.p_type(LE) == elf::PT_NOTE {
                note_bytes += stored;
                let all = (note_bytes <= MAX_NOTE_BYTES).then(|| entry.notes(LE, data).ok()?);
                for note in all.flatten().ok_or_else(not_core)? {
                    let note = note.map_err(|_| not_core())?;
                    if [elf::ELF_NOTE_CORE, elf::ELF_NOTE_LINUX].contains(&note.name()) {
                        notes.add(note.n_type(LE), note.desc()).ok_or_else(not_core)?;
                    }
                }
            }
        }
        segments.sort_by_key(|segment| segment.start);
        Ok(Self { file, segments, notes })
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let before = &self.segments[..self.segments.partition_point(|it| it.start <= address)];
        before.last().filter(|segment| address < segment.end)
    }

    /// Fills the start of `into`, and returns the number of bytes read.
    pub fn read_some(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let segment = self.segment_at(address)?;
        let within = address - segment.start;
        let left = segment.stored.checked_sub(within).filter(|left| *left > 0)?;
        let length = into.len().min(left as usize);
        self.file.read_exact_at(&mut into[..length], segment.offset + within).ok()?;
        Some(length)
    }
}

/// The offsets at which the mappings of a library's code begin.
pub fn code_offsets(first_page: &[u8]) -> Vec<u64> {
    let segments = Header::parse(first_page).and_then(|it| it.program_headers(LE, first_page));
    let code = segments.unwrap_or_default().iter().filter(|it| it.p_flags(LE) & elf::PF_X != 0);
    code.map(|it| it.p_offset(LE) & !(PAGE_BYTES as u64 - 1)).collect()
}
