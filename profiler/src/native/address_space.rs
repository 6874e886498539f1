//! Which library is where in one process, kept current as libraries come and go.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::rule::Mapping;

use super::{Libraries, Library};
use crate::{
    process::{Image, Region, Remote, Root},
    ration::Ration,
};

/// Each costs a descriptor. A large application has about a hundred.
const MAX_REGIONS: usize = 1024;
/// Listing the mappings of a JVM with thousands of threads is slow, so it gets this share of time.
const REFRESH_TIME_SHARE: u32 = 50;
/// How long a check that a library is still mapped holds.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// What the kernel's copy of the address space must be told.
pub enum Change {
    Mapped(Range<u64>, Mapping),
    Unmapped(Range<u64>),
}

struct Mapped {
    region: Region,
    library: Arc<Library>,
    checked: Instant,
}

impl Mapped {
    fn mapping(&self) -> Mapping {
        Mapping { bias: self.region.bias(), library: self.library.id, padding: 0 }
    }
}

pub struct AddressSpace {
    process: Arc<dyn Image>,
    memory: Remote,
    root: Option<Arc<Root>>,
    /// In order of address.
    mapped: Vec<Mapped>,
    refreshes: Ration,
    changes: Vec<Change>,
}

impl AddressSpace {
    pub fn new(process: Arc<dyn Image>, memory: Remote, libraries: &mut Libraries) -> Self {
        let root = process.root().ok().map(Arc::new);
        let mut space = Self {
            process,
            memory,
            root,
            mapped: Vec::new(),
            refreshes: Ration::one_in(REFRESH_TIME_SHARE),
            changes: Vec::new(),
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
        self.mapped.iter().map(|it| &it.library).find(|library| library.id == id)
    }

    /// Nearly every stack needs these, and samples would pile up while they were read.
    pub fn read_common_tables(&self) {
        for mapped in self.mapped.iter().filter(|it| it.region.is_permanent()) {
            mapped.library.frames();
        }
    }

    pub fn library_ids(&self) -> impl Iterator<Item = u32> {
        self.mapped.iter().map(|it| it.library.id)
    }

    /// Drops the library if it has been unloaded: another may have its addresses by now.
    pub fn check(&mut self, id: u32, now: Instant, libraries: &mut Libraries) {
        let Some(mapped) = self.mapped.iter_mut().find(|it| it.library.id == id) else { return };
        if now.duration_since(mapped.checked) > CHECK_INTERVAL {
            mapped.checked = now;
            if !self.process.still_maps(&mapped.region) {
                self.refresh(libraries);
            }
        }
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
        for region in regions {
            if kept.len() < MAX_REGIONS && kept.iter().all(|it| it.region != region) {
                let library =
                    libraries.get(&*self.process, &self.memory, self.root.as_ref(), &region);
                let mapped = Mapped { region, library, checked: began };
                self.changes
                    .push(Change::Mapped(mapped.region.start..mapped.region.end, mapped.mapping()));
                kept.push(mapped);
            }
        }
        kept.sort_by_key(|it| it.region.start);
        self.mapped = kept;
    }
}
