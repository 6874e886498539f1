//! Which library is where in one process, kept current as libraries come and go.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::{
    layout::{AddressRange, PermanentMapping},
    rule::Mapping,
};

use super::{Libraries, Library, stored::StoredFile};
use crate::target::{
    budget::CpuBudget,
    elf::ElfFile,
    process::{Image, Region, Remote, Root},
};

/// The most mappings of code that are followed in one process. Each costs a descriptor, and a large
/// application has about a hundred.
const MAX_REGIONS: usize = 1024;
/// Listing the mappings of a JVM with thousands of threads is slow, so it may take only one part in
/// this many of jprof's time.
const REFRESH_TIME_SHARE: u32 = 50;
/// How long a check that a library is still mapped holds.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How much of one JVM's files is hashed, to find those that other JVMs have too.
const COMPARED_BYTES: u64 = 256 << 20;

/// A change that must be made to the kernel's copy of the address space.
pub enum Change {
    Mapped(Range<u64>, Mapping),
    Unmapped(Range<u64>),
}

struct Mapped {
    region: Region,
    library: Arc<Library>,
    /// A copy of the library's id, which is compared for each sample.
    id: u32,
    is_permanent: bool,
    checked: Instant,
}

impl Mapped {
    fn mapping(&self) -> Mapping {
        Mapping { bias: self.region.bias(), library: self.id, padding: 0 }
    }
}

pub struct AddressSpace {
    process: Arc<dyn Image>,
    memory: Remote,
    root: Option<Arc<Root>>,
    /// The mapped libraries, in order of address.
    mapped: Vec<Mapped>,
    refreshes: CpuBudget,
    changes: Vec<Change>,
    bytes_to_compare: u64,
}

impl AddressSpace {
    pub fn new(process: Arc<dyn Image>, memory: Remote, libraries: &mut Libraries) -> Self {
        let mut space = Self {
            process,
            memory,
            root: None,
            mapped: Vec::new(),
            refreshes: CpuBudget::one_in(REFRESH_TIME_SHARE),
            changes: Vec::new(),
            bytes_to_compare: COMPARED_BYTES,
        };
        space.refresh(libraries);
        space
    }

    /// Finds the library at `address`. If no known library is there, it looks for one that was
    /// loaded since.
    pub fn mapping_at(&mut self, address: u64, libraries: &mut Libraries) -> Option<Mapping> {
        let find = |mapped: &[Mapped]| {
            let candidate = mapped.get(mapped.partition_point(|it| it.region.end <= address))?;
            (candidate.region.start <= address).then(|| candidate.mapping())
        };
        find(&self.mapped).or_else(|| {
            if self.refreshes.delay().is_zero() {
                self.refresh(libraries);
            }
            find(&self.mapped)
        })
    }

    pub fn library(&self, id: u32) -> Option<&Arc<Library>> {
        self.mapped.iter().find(|it| it.id == id).map(|it| &it.library)
    }

    /// Reads the unwind tables of the libraries that are never unloaded. Nearly every stack needs
    /// them, and samples would pile up if they were read later.
    pub fn read_common_tables(&self) {
        for mapped in self.mapped.iter().filter(|it| it.is_permanent) {
            mapped.library.read_table();
        }
    }

    pub fn common_mappings(&self) -> impl Iterator<Item = PermanentMapping> {
        self.mapped.iter().filter(|it| it.region.is_common()).map(|it| PermanentMapping {
            range: AddressRange { start: it.region.start, length: it.region.end - it.region.start },
            mapping: it.mapping(),
        })
    }

    pub fn library_ids(&self) -> impl Iterator<Item = u32> {
        self.mapped.iter().map(|it| it.id)
    }

    /// Drops the library if it has been unloaded, since another may have its addresses by now.
    /// Returns whether this library is one that can be unloaded.
    pub fn check(&mut self, id: u32, now: Instant, libraries: &mut Libraries) -> bool {
        let is_it = |it: &Mapped| it.id == id && !it.is_permanent;
        if !self.mapped.iter().any(is_it) {
            return false;
        }
        let is_due =
            |it: &&mut Mapped| is_it(it) && now.duration_since(it.checked) > CHECK_INTERVAL;
        let is_gone = |it: &mut Mapped| {
            it.checked = now;
            !self.process.still_maps(&it.region)
        };
        if self.mapped.iter_mut().filter(is_due).any(is_gone) {
            self.refresh(libraries);
        }
        true
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Returns the changes that empty the kernel's copy of the address space.
    pub fn unmap_all(&self) -> impl Iterator<Item = Change> {
        self.mapped.iter().map(|it| Change::Unmapped(it.region.start..it.region.end))
    }

    fn refresh(&mut self, libraries: &mut Libraries) {
        let began = Instant::now();
        let regions =
            self.refreshes.spend(|| self.process.executable_regions().unwrap_or_default());
        self.mapped.iter_mut().for_each(|it| it.checked = began);
        // A process that has exited lists nothing, but its last samples still need their libraries.
        if regions.is_empty() {
            return;
        }
        // Libraries that are gone stay open until this function ends, since they may be back at
        // other addresses.
        let (mut kept, gone): (Vec<_>, Vec<_>) = std::mem::take(&mut self.mapped)
            .into_iter()
            .partition(|it| regions.contains(&it.region));
        self.changes.extend(gone.iter().map(|it| Change::Unmapped(it.region.start..it.region.end)));
        let new = regions.into_iter().filter(|region| kept.iter().all(|it| it.region != *region));
        let new: Vec<_> = new.take(MAX_REGIONS - kept.len()).collect();
        for (region, file) in self.open(new) {
            let library = Arc::new(self.library_of(&region, file, libraries));
            let (id, is_permanent) = (library.id(), region.is_permanent());
            let mapped = Mapped { id, is_permanent, region, library, checked: began };
            self.changes
                .push(Change::Mapped(mapped.region.start..mapped.region.end, mapped.mapping()));
            kept.push(mapped);
        }
        kept.sort_by_key(|it| it.region.start);
        self.mapped = kept;
    }

    /// Opens the file of each region. Returns nothing while the file system has stalled, so that a
    /// later refresh tries again.
    fn open(&mut self, regions: Vec<Region>) -> Vec<(Region, Option<StoredFile>)> {
        if regions.is_empty() {
            return Vec::new();
        }
        let (process, memory, root) =
            (self.process.clone(), self.memory.clone(), self.root.clone());
        let open_all = move || {
            let open = |region: &Region| match region.is_vdso() {
                true => {
                    ElfFile::from_bytes(&memory.bytes(region.start, region.end - region.start)?)
                }
                false => ElfFile::new(process.open_mapped(region).ok()?),
            };
            let files: Vec<_> = regions.iter().map(|it| StoredFile::new(open(it)?)).collect();
            let root = root.or_else(|| process.root().ok().map(Arc::new));
            (regions.into_iter().zip(files).collect(), root)
        };
        let Ok((files, root)) = self.process.deadline().run(open_all) else { return Vec::new() };
        self.root = root;
        files
    }

    fn library_of(
        &mut self,
        region: &Region,
        file: Option<StoredFile>,
        libraries: &mut Libraries,
    ) -> Library {
        let deadline = self.process.deadline();
        let shared = file.map(|it| libraries.share(it, &deadline, &mut self.bytes_to_compare));
        let (file, unwinding) = shared.unzip();
        Library {
            serial: libraries.next_id(),
            path: region.path().to_owned(),
            unwinding: unwinding.unwrap_or_else(|| libraries.unshared()),
            file,
            root: self.root.clone(),
            deadline,
        }
    }
}
