//! Reads a core dump of the kernel's or of gcore's. Both leave out the memory that mapped files can
//! supply.

mod dump;
mod error;
mod notes;

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use jprof_common::{memory::Memory, record::PAGE_BYTES};
use jprof_model::Pid;

use self::{
    dump::{Dump, code_offsets},
    error::CoreError,
};
use super::{
    deadline::Deadline,
    error::ProcessError,
    files::Root,
    image::Image,
    memory::Remote,
    region::{Region, VDSO},
    thread_hold::OsThread,
};

pub struct Core {
    dump: Dump,
    root: Root,
    /// The JDK's folder when the dump was made, and its folder on this machine.
    moved: Option<(PathBuf, PathBuf)>,
    /// The mapped files, by their names in the dump. An entry is `None` for a file that is gone, or
    /// is not the one that was mapped.
    files: HashMap<PathBuf, OnceLock<Option<File>>>,
}

impl Core {
    pub fn open(path: &Path, jdk: Option<&Path>) -> Result<Arc<Self>, CoreError> {
        let dump = Dump::open(path)?;
        let mappings = &dump.notes.mappings;
        let libjvm = mappings.iter().find(|it| it.is_libjvm());
        let libjvm = libjvm.ok_or_else(|| CoreError::NotJvm(path.into()))?.clone();
        let missing = || CoreError::MissingJdk(libjvm.path().into());
        let moved = jdk.map(|jdk| find_move(libjvm.path(), jdk).ok_or_else(missing)).transpose()?;
        let core = Self {
            files: mappings.iter().map(|it| (it.link.clone(), OnceLock::new())).collect(),
            root: Root::at("/").map_err(|error| CoreError::Unreadable("/".into(), error))?,
            moved,
            dump,
        };
        match (core.file(&libjvm), core.locate(&libjvm)) {
            (Some(_), _) => Ok(Arc::new(core)),
            (None, found) if found.is_file() => Err(CoreError::OtherJdk(found)),
            (None, _) => Err(missing()),
        }
    }

    pub fn threads(&self) -> &[OsThread] {
        &self.dump.notes.threads
    }

    pub fn memory(self: &Arc<Self>) -> Remote {
        Remote::new(CoreMemory(self.clone())).cached()
    }

    fn locate(&self, mapping: &Region) -> PathBuf {
        let in_jdk = |(old, new): &(PathBuf, PathBuf)| {
            Some(new.join(mapping.path().strip_prefix(old).ok()?))
        };
        self.moved.as_ref().and_then(in_jdk).unwrap_or_else(|| mapping.path().into())
    }

    fn file(&self, mapping: &Region) -> Option<&File> {
        let open = || {
            let file = self.root.open(&self.locate(mapping)).ok()?;
            let mut mappings = self.dump.notes.mappings.iter();
            let first = mappings.find(|it| it.link == mapping.link && it.file_offset == 0);
            // A dump keeps the first page of each library, which holds its build id.
            let mut dumped = [0; PAGE_BYTES];
            let is_other = first.is_some_and(|it| {
                self.dump.read_some(it.start, &mut dumped) == Some(PAGE_BYTES)
                    && dumped.starts_with(&object::elf::ELFMAG)
                    && first_page(&file) != dumped
            });
            (!is_other).then_some(file)
        };
        self.files.get(&mapping.link)?.get_or_init(open).as_ref()
    }

    fn is_code(&self, mapping: &Region) -> bool {
        match self.dump.segment_at(mapping.start) {
            Some(segment) => segment.is_code,
            // gcore has no segment for what it leaves out.
            None => self
                .file(mapping)
                .is_some_and(|file| code_offsets(&first_page(file)).contains(&mapping.file_offset)),
        }
    }

    /// Fills the start of `into` from the dump or from a mapped file, and returns the number of
    /// bytes read.
    fn read_some(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        self.dump.read_some(address, into).or_else(|| {
            let mappings = &self.dump.notes.mappings;
            let mapping = mappings[..mappings.partition_point(|it| it.start <= address)].last()?;
            let room = PAGE_BYTES - address as usize % PAGE_BYTES;
            let length = into.len().min(room);
            let file = self.file(mapping).filter(|_| address < mapping.end)?;
            // The rest of a file's last page reads as zeroes.
            into[..length].fill(0);
            file.read_at(&mut into[..length], address.wrapping_sub(mapping.bias())).ok()?;
            Some(length)
        })
    }
}

/// Returns the folder of the original JDK that `jdk` stands for, and the canonical path of `jdk`.
fn find_move(libjvm: &Path, jdk: &Path) -> Option<(PathBuf, PathBuf)> {
    let jdk = jdk.canonicalize().ok()?;
    let fits = |old: &&Path| libjvm.strip_prefix(old).is_ok_and(|rest| jdk.join(rest).is_file());
    Some((libjvm.ancestors().skip(1).find(fits)?.into(), jdk))
}

fn first_page(file: &File) -> [u8; PAGE_BYTES] {
    let mut page = [0; PAGE_BYTES];
    let _ = file.read_at(&mut page, 0);
    page
}

struct CoreMemory(Arc<Core>);

impl Memory for CoreMemory {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let length = self.0.read_some(address, into)?;
            into = &mut into[length..];
            address = address.checked_add(length as u64)?;
        }
        Some(())
    }
}

impl Image for Core {
    fn pid(&self) -> Pid {
        self.dump.notes.pid.unwrap_or(Pid(0))
    }

    fn command(&self) -> Result<String, ProcessError> {
        Ok(self.dump.notes.command.clone())
    }

    fn executable_regions(&self) -> Result<Vec<Region>, ProcessError> {
        let vdso = self.dump.notes.vdso.and_then(|start| {
            let end = self.dump.segment_at(start)?.end;
            Some(Region { start, end, file_offset: 0, inode: 0, link: VDSO.into() })
        });
        let code = self.dump.notes.mappings.iter().filter(|it| self.is_code(it));
        let mut regions: Vec<_> = code.cloned().chain(vdso).collect();
        regions.sort_by_key(|region| region.start);
        Ok(regions)
    }

    fn still_maps(&self, _: &Region) -> bool {
        true
    }

    fn deadline(&self) -> Deadline {
        Deadline::new(self.pid())
    }

    fn open_mapped(&self, region: &Region) -> io::Result<File> {
        self.file(region).ok_or(io::ErrorKind::NotFound)?.try_clone()
    }

    fn root(&self) -> io::Result<Root> {
        Root::at("/")
    }
}
