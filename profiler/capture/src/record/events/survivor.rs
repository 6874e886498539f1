//! Allocated bytes that outlive young collections.

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;
use jprof_common::{
    memory::Memory,
    probe::{Fate, FateRecord, Role},
    record::SampleHeader,
    survivor::{NO_SLOT, SLOTS},
};
use jprof_model::events::Measure;

use super::{Held, Installer, Instants, Source, Tracker, Verdicts, alloc};
use crate::{
    bpf::{Tables, Trigger},
    hotspot::JvmFunctions,
    target::process::Remote,
};

/// An object that is not yet old when it can be followed no further counts after so many
/// collections. Whatever is in use survives one.
const ENOUGH_COLLECTIONS: u32 = 2;

pub const SOURCE: Source = Source {
    instants: Some(Instants { trigger: Trigger::Allocation, measure: alloc::measure }),
    other_triggers: &[Trigger::Collection],
    set_up: Some(set_up),
};

fn set_up(installer: &mut Installer<'_>) -> Result<Option<Box<dyn Tracker>>> {
    let pid = installer.process.pid();
    let mut layout = installer
        .jvm
        .generations
        .clone()
        .map_err(|why| anyhow!("cannot follow the objects of process {pid}: {why}"))?;
    // A compiler may inline a base class's method into the one that overrides it.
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
    // Objects are followed from here on, when no collection can go unseen.
    layout.table = installer.tables.take_followed()?;
    installer.jvm.layout.generations = layout;
    installer.tables.add_jvm(pid, &installer.jvm.layout)?;
    let humongous_above = layout.humongous_above();
    let (memory, counter) = (installer.jvm.memory.clone(), installer.jvm.layout.collection.count);
    let collections_at_start = memory.get(counter);
    Ok(Some(Box::new(Survivors {
        table: layout.table,
        humongous_above,
        memory,
        counter,
        collections_at_start,
        by_slot: HashMap::default(),
    })))
}

struct Survivors {
    table: u32,
    /// In bytes.
    humongous_above: u64,
    memory: Remote,
    /// The address of the JVM's count of collections. Its first value is kept until a probe has told of one.
    counter: u64,
    collections_at_start: Option<u32>,
    by_slot: HashMap<u64, Object>,
}

struct Object {
    sample: Held,
    birthplace: u64,
    collections: u32,
}

impl Tracker for Survivors {
    fn hold(&mut self, header: &SampleHeader, mut sample: Held, verdicts: &mut Verdicts) {
        let is_humongous = |bytes: u32| u64::from(bytes) > self.humongous_above;
        if is_humongous(header.object_bytes) {
            // G1 can free a humongous object between young collections, and give out its place again.
            self.by_slot.retain(|_, it| {
                it.birthplace != header.object || !is_humongous(it.sample.measure.object_bytes)
            });
        }
        match header.slot {
            NO_SLOT => verdicts.untracked += 1,
            // Those that found a slot stand for it.
            0 => {}
            slot => {
                let weight = header.weight.saturating_mul(SLOTS as u64)
                    / u64::from(header.free_slots.max(1));
                sample.measure = Measure::of_objects(weight, header.object_bytes);
                self.by_slot.insert(
                    slot.into(),
                    Object { sample, birthplace: header.object, collections: 0 },
                );
            }
        }
    }

    fn learn(&mut self, record: &FateRecord, verdicts: &mut Verdicts) {
        self.collections_at_start
            .take_if(|_| [Fate::DIED, Fate::SURVIVED, Fate::TENURED].contains(&record.fate));
        match record.fate {
            Fate::SURVIVED => {
                self.by_slot.get_mut(&record.subject).into_iter().for_each(|it| it.collections += 1)
            }
            Fate::DIED => drop(self.by_slot.remove(&record.subject)),
            Fate::TENURED => {
                verdicts.kept.extend(self.by_slot.remove(&record.subject).map(|it| it.sample))
            }
            Fate::LOST_TRACK => match self.by_slot.remove(&record.subject) {
                Some(object) if object.collections >= ENOUGH_COLLECTIONS => {
                    verdicts.kept.push(object.sample)
                }
                other => verdicts.untracked += u64::from(other.is_some()),
            },
            _ => {}
        }
    }

    fn finish(self: Box<Self>, tables: &mut Tables, verdicts: &mut Verdicts) {
        tables.give_back_followed(self.table);
        // In a build whose compiler has inlined the probed function, no collection would show.
        let unseen = self.collections_at_start.zip(self.memory.get::<u32>(self.counter));
        if unseen.is_some_and(|(first, last)| last.wrapping_sub(first) >= ENOUGH_COLLECTIONS) {
            verdicts.untracked += self.by_slot.len() as u64;
        }
        let old_enough =
            self.by_slot.into_values().filter(|it| it.collections >= ENOUGH_COLLECTIONS);
        verdicts.kept.extend(old_enough.map(|it| it.sample));
    }
}
