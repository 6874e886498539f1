//! Reads parts of an ELF file. It is never mapped: whoever owns it could truncate it.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs::File,
    io::{Read, Seek},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use object::{
    Endianness, ReadCache, ReadRef, elf,
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};

use crate::target::process::Region;

/// The largest section that is read. libjvm's largest is under 10 MiB.
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_HEADERS: usize = 256;
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Refuses large reads. A sparse file can claim a table of any size at no cost to its owner.
#[derive(Clone, Copy)]
struct Bounded<'a>(&'a ReadCache<File>);

impl<'a> ReadRef<'a> for Bounded<'a> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > MAX_HEADER_BYTES { Err(()) } else { self.0.read_bytes_at(offset, size) }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.0.read_bytes_at_until(range, delimiter)
    }
}

/// Where a section or segment is, in memory and in the file.
#[derive(Clone, Copy, Debug)]
struct Extent {
    address: u64,
    offset: u64,
    size: u64,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub is_function: bool,
}

/// A 64-bit ELF file. Only its headers stay in memory.
pub struct ElfFile {
    file: File,
    headers: Arc<Headers>,
}

pub struct Headers {
    /// The segments that hold code.
    segments: Vec<Extent>,
    sections: HashMap<String, Extent>,
    pub entry: u64,
    pub build_id: Vec<u8>,
    /// The name and checksum of a file with this one's symbols.
    pub debug_link: Option<(String, u32)>,
}

impl Headers {
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|it| offset.wrapping_sub(it.offset) < it.size)?;
        Some(segment.address.wrapping_add(offset - segment.offset))
    }

    /// Returns what the process adds to the file's addresses, given where it has mapped the file's
    /// code.
    pub fn load_bias(&self, code: &Region) -> Option<u64> {
        let end = code.end.wrapping_sub(code.bias());
        let is_mapped =
            |it: &&Extent| it.offset < end && code.file_offset < it.offset.saturating_add(it.size);
        let segment = self.segments.iter().find(is_mapped)?;
        Some(code.bias().wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.sections.contains_key(name)
    }

    pub fn section_bytes(&self, name: &str) -> Option<u64> {
        self.sections.get(name).map(|section| section.size)
    }
}

impl ElfFile {
    pub fn new(file: File) -> Option<Self> {
        let cache = ReadCache::new(file.try_clone().ok()?);
        let data = Bounded(&cache);
        let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?.iter();
        let segments = segments
            .filter(|it| it.p_flags(endian) & elf::PF_X != 0)
            .take(MAX_HEADERS)
            .map(|it| Extent {
                address: it.p_vaddr(endian),
                offset: it.p_offset(endian),
                size: it.p_filesz(endian),
            });
        let table = header.sections(endian, data).ok()?;
        let sections = table.iter().take(MAX_HEADERS).filter_map(|section| {
            let name =
                String::from_utf8_lossy(table.section_name(endian, section).ok()?).into_owned();
            let (offset, size) = section.file_range(endian)?;
            Some((name, Extent { address: section.sh_addr(endian), offset, size }))
        });
        let (segments, sections) = (segments.collect(), sections.collect());
        let section = |name: &str| {
            table
                .iter()
                .take(MAX_HEADERS)
                .find(|it| table.section_name(endian, it) == Ok(name.as_bytes()))
        };
        let build_id = section(".note.gnu.build-id")
            .and_then(|it| it.notes(endian, data).ok()??.next().ok()?);
        let debug_link = section(".gnu_debuglink").and_then(|it| {
            let (name, checksum) = it.data(endian, data).ok()?.split_last_chunk()?;
            Some((
                CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into_owned(),
                u32::from_le_bytes(*checksum),
            ))
        });
        let headers = Headers {
            segments,
            sections,
            entry: header.e_entry(endian),
            build_id: build_id.map_or(Vec::new(), |note| note.desc().to_vec()),
            debug_link,
        };
        Some(Self { file, headers: headers.into() })
    }

    /// Reads an ELF image that has no file of its own, such as the vDSO.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let file =
            File::from(rustix::fs::memfd_create("elf", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        file.write_all_at(bytes, 0).ok()?;
        Self::new(file)
    }

    /// Joins a file that has been opened again to the headers that were read from it before.
    pub fn with_headers(file: File, headers: Arc<Headers>) -> Self {
        Self { file, headers }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn headers(&self) -> &Arc<Headers> {
        &self.headers
    }

    /// A section's address and contents.
    pub fn section(&self, name: &str) -> Option<(u64, Vec<u8>)> {
        let section =
            self.headers.sections.get(name).filter(|section| section.size <= MAX_SECTION_BYTES)?;
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset).ok()?;
        Some((section.address, bytes))
    }

    /// Reads `length` bytes, or fewer at the end of the file.
    pub fn bytes(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self.file.read_at(&mut bytes, offset).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    /// Returns the file's CRC, as a debug link gives it for its target. Returns `None` at once if
    /// the file is too large.
    pub fn checksum(&self) -> Option<u32> {
        /// The size is limited because the agent reads the whole file for each profile.
        const MAX_FILE_BYTES: u64 = 256 << 20;
        self.file.metadata().ok().filter(|file| file.len() <= MAX_FILE_BYTES)?;
        let mut reader = &self.file;
        reader.rewind().ok()?;
        let mut reader = flate2::CrcReader::new(reader.take(MAX_FILE_BYTES));
        std::io::copy(&mut reader, &mut std::io::sink()).ok()?;
        Some(reader.crc().sum())
    }

    /// The addresses of the dynamic symbols whose names begin with `prefix`.
    pub fn exports(&self, prefix: &str) -> HashMap<String, u64> {
        let mut found = HashMap::new();
        self.each_symbol_in(".dynsym", ".dynstr", &mut |symbol| {
            if symbol.name.starts_with(prefix.as_bytes()) {
                found.insert(String::from_utf8_lossy(symbol.name).into_owned(), symbol.address);
            }
        });
        found
    }

    pub fn each_symbol(&self, visit: &mut dyn FnMut(Symbol<'_>)) {
        self.each_symbol_in(".dynsym", ".dynstr", visit);
        self.each_symbol_in(".symtab", ".strtab", visit);
    }

    pub fn each_symbol_in(&self, table: &str, names: &str, visit: &mut dyn FnMut(Symbol<'_>)) {
        let Some(((_, table), (_, names))) = self.section(table).zip(self.section(names)) else {
            return;
        };
        let names = object::StringTable::new(names.as_slice(), 0, names.len() as u64);
        let entries = object::pod::slice_from_all_bytes::<elf::Sym64<Endianness>>(&table);
        let endian = Endianness::Little;
        for entry in entries.unwrap_or_default().iter().filter(|entry| !entry.is_undefined(endian))
        {
            visit(Symbol {
                name: entry.name(endian, names).unwrap_or_default(),
                address: entry.st_value(endian),
                size: entry.st_size(endian),
                is_function: matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC),
            });
        }
    }
}
