//! Records `survivor`: the allocated bytes that outlive young collections.

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;
use jprof_common::{
    memory::Memory,
    probe::{MemoryStatus, MemoryStatusRecord, Role},
    record::SampleHeader,
    survivor::{NO_SLOT, SLOTS},
};
use jprof_model::events::Measure;

use super::{Installer, Instants, PendingSample, Source, Tracker, Verdicts, alloc};
use crate::{
    bpf::Trigger,
    hotspot::{Jvm, JvmFunctions},
    record::kernel::KernelMaps,
    target::process::Remote,
};

/// An object that is still young when it can be followed no further counts if it has survived this
/// many collections. One is not enough, since whatever is in use at the time survives one.
const ENOUGH_COLLECTIONS: u32 = 2;

pub const SOURCE: Source = Source {
    instants: Some(Instants { trigger: Trigger::Allocation, measure: alloc::measure }),
    other_triggers: &[Trigger::Collection],
    set_up: Some(set_up),
    ..Source::NONE
};

fn set_up(installer: &mut Installer<'_>) -> Result<Option<Box<dyn Tracker>>> {
    let pid = installer.process.pid();
    let mut layout = installer
        .jvm
        .generations
        .clone()
        .map_err(|why| anyhow!("cannot follow the objects of process {pid}: {why}"))?;
    // The subclass's methods are probed, since a compiler may inline a base class's method into the
    // one that overrides it.
    let (tracer, failure) = match layout.regions {
        0 => ("YoungGCTracer", "report_promotion_failed"),
        _ => ("G1NewTracer", "report_evacuation_failed"),
    };
    let wanted =
        [[tracer, failure], ["CollectedHeap", "pre_full_gc_dump"], [tracer, "report_gc_end_impl"]];
    let roles = [Role::EVACUATION_FAILURE, Role::FULL_COLLECTION_START, Role::YOUNG_COLLECTION_END];
    let JvmFunctions { library, region, found } =
        JvmFunctions::find(installer.process, installer.jvm.version, wanted)?;
    for ((address, _), role) in found.into_iter().zip(roles) {
        installer.probe(&library, &region, address, role)?;
    }
    alloc::set_probes(installer)?;
    ensure!(
        installer.jvm.layout.allocation.has_object_argument != 0,
        "this build of JDK 8 does not tell where process {pid} puts its objects; use a later update of it"
    );
    // Objects are followed only from here on, when all probes are set and no collection can go
    // unseen.
    layout.table = installer.tables.take_followed()?;
    installer.jvm.layout.generations = layout;
    installer.tables.add_jvm(pid, &installer.jvm.layout)?;
    Ok(Some(tracker(installer.jvm)))
}

/// Returns the tracker of survivors for a JVM whose layout describes its generations.
pub fn tracker(jvm: &Jvm) -> Box<dyn Tracker> {
    let counter = jvm.layout.collection.count;
    Box::new(Survivors {
        table: jvm.layout.generations.table,
        humongous_above: jvm.layout.generations.humongous_above(),
        memory: jvm.memory.clone(),
        counter,
        collections_at_start: jvm.memory.get(counter),
        by_slot: HashMap::default(),
    })
}

struct Survivors {
    /// The number of the kernel's table of followed objects that this JVM uses.
    table: u32,
    /// G1 gives regions of its own to an object of more than this many bytes.
    humongous_above: u64,
    memory: Remote,
    /// The address of the JVM's count of collections.
    counter: u64,
    /// The first value of that count. It is cleared once a probe has reported a collection.
    collections_at_start: Option<u32>,
    by_slot: HashMap<u64, Object>,
}

struct Object {
    sample: PendingSample,
    first_address: u64,
    collections: u32,
}

impl Tracker for Survivors {
    fn hold(&mut self, header: &SampleHeader, mut sample: PendingSample, verdicts: &mut Verdicts) {
        let is_humongous = |bytes: u32| u64::from(bytes) > self.humongous_above;
        if is_humongous(header.object_bytes) {
            // G1 can free a humongous object between young collections, and give out its place again.
            self.by_slot.retain(|_, it| {
                it.first_address != header.object || !is_humongous(it.sample.measure.object_bytes)
            });
        }
        match header.slot {
            NO_SLOT => verdicts.untracked += 1,
            // The slot that the sample chose was taken. The samples that found a free slot weigh
            // more to make up for this one.
            0 => {}
            slot => {
                let weight = header.weight.saturating_mul(SLOTS as u64)
                    / u64::from(header.free_slots.max(1));
                sample.measure = Measure::of_objects(weight, header.object_bytes);
                self.by_slot.insert(
                    slot.into(),
                    Object { sample, first_address: header.object, collections: 0 },
                );
            }
        }
    }

    fn take_status(&mut self, record: &MemoryStatusRecord, verdicts: &mut Verdicts) {
        self.collections_at_start.take_if(|_| {
            [MemoryStatus::DIED, MemoryStatus::SURVIVED, MemoryStatus::TENURED]
                .contains(&record.status)
        });
        match record.status {
            MemoryStatus::SURVIVED => {
                self.by_slot.get_mut(&record.subject).into_iter().for_each(|it| it.collections += 1)
            }
            MemoryStatus::DIED => drop(self.by_slot.remove(&record.subject)),
            MemoryStatus::TENURED => {
                verdicts.kept.extend(self.by_slot.remove(&record.subject).map(|it| it.sample))
            }
            MemoryStatus::LOST_TRACK => match self.by_slot.remove(&record.subject) {
                Some(object) if object.collections >= ENOUGH_COLLECTIONS => {
                    verdicts.kept.push(object.sample)
                }
                other => verdicts.untracked += u64::from(other.is_some()),
            },
            _ => {}
        }
    }

    fn finish(self: Box<Self>, maps: &mut dyn KernelMaps, verdicts: &mut Verdicts) {
        maps.give_back_followed(self.table);
        // If the JVM's compiler has inlined the probed function, collections happen but none is
        // reported.
        let unseen = self.collections_at_start.zip(self.memory.get::<u32>(self.counter));
        if unseen.is_some_and(|(first, last)| last.wrapping_sub(first) >= ENOUGH_COLLECTIONS) {
            verdicts.untracked += self.by_slot.len() as u64;
        }
        let old_enough =
            self.by_slot.into_values().filter(|it| it.collections >= ENOUGH_COLLECTIONS);
        verdicts.kept.extend(old_enough.map(|it| it.sample));
    }
}
