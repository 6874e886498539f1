//! Which library is where in one process, kept current as libraries come and go.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::{
    layout::{PermanentMapping, Span},
    rule::Mapping,
};

use super::{Libraries, Library, stored::StoredFile};
use crate::target::{
    budget::CpuBudget,
    elf::ElfFile,
    process::{Image, Region, Remote, Root},
};

/// Each costs a descriptor. A large application has about a hundred.
const MAX_REGIONS: usize = 1024;
/// Listing the mappings of a JVM with thousands of threads is slow, so it gets this share of time.
const REFRESH_TIME_SHARE: u32 = 50;
/// How long a check that a library is still mapped holds.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How much of one JVM's files is hashed, to find those that other JVMs have too.
const COMPARED_BYTES: u64 = 256 << 20;

/// What the kernel's copy of the address space must be told.
pub enum Change {
    Mapped(Range<u64>, Mapping),
    Unmapped(Range<u64>),
}

struct Mapped {
    region: Region,
    library: Arc<Library>,
    /// The library's, which each sample looks for.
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
    /// In order of address.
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

    /// Looks for a library that was loaded since, if `address` is in none that is known.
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

    /// Nearly every stack needs these, and samples would pile up while they were read.
    pub fn read_common_tables(&self) {
        for mapped in self.mapped.iter().filter(|it| it.is_permanent) {
            mapped.library.read_table();
        }
    }

    pub fn common_mappings(&self) -> impl Iterator<Item = PermanentMapping> {
        self.mapped.iter().filter(|it| it.region.is_common()).map(|it| PermanentMapping {
            span: Span { start: it.region.start, length: it.region.end - it.region.start },
            mapping: it.mapping(),
        })
    }

    pub fn library_ids(&self) -> impl Iterator<Item = u32> {
        self.mapped.iter().map(|it| it.id)
    }

    /// Drops the library if it has been unloaded: another may have its addresses by now. Returns
    /// whether it is one that can be.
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

    /// The changes that empty the kernel's copy.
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
        // Those that are gone stay open until the end, as they may be back under another range.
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

    /// Gives nothing while the files have stalled, so that a later refresh tries again.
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
