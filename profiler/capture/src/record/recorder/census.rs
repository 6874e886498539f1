//! Counts the objects in some of the TLABs that a JVM has just filled, before a collection ends them.

use std::time::Duration;

use foldhash::HashMap;
use jprof_common::{
    heap,
    method::symbol_hash,
    record::{Frame, FrameKind},
    tlab::FullTlab,
};

use super::{Shared, allocations::Window, profiled::Profiled, reweighting::ObjectKind};
use crate::{
    hotspot::TlabReader,
    target::budget::{CpuBudget, cpu_time},
    unwind::symbolize::StackNamer,
};

/// The census of all JVMs takes one part in so many of a core.
const TIME_SHARE: u32 = 400;
/// No census keeps jprof from its samples for longer.
const BURST: Duration = Duration::from_millis(10);
/// While weights seem unfair and the census is still small, it may take so many times as long.
const HASTE: u32 = 16;

/// The bytes in a TLAB, by the `Symbol*` of the objects' class and their rounded size.
type Contents = HashMap<(u64, u32), u64>;

pub fn budget() -> CpuBudget {
    CpuBudget::one_in(TIME_SHARE).with_burst(BURST)
}

impl Profiled {
    pub fn take_census(&mut self, shared: &mut Shared) {
        let allocations = &mut shared.round.builder(&self.labels).allocations;
        let Some(mut window) = allocations.take_window(self.process.pid()) else { return };
        let filled = count_by_group(&window.tlabs);
        let is_urgent = filled.keys().any(|group| allocations.tally(*group).needs_more());
        let (began, haste) = (cpu_time(), if is_urgent { HASTE } else { 1 });
        // Where collections are frequent, each look finds only the few TLABs since the last one.
        shared.is_watchful |=
            is_urgent || filled.keys().any(|group| allocations.tally(*group).has_barely_begun());
        // One window gets a third of what is available, so that the census is spread over many.
        let allowance = (shared.census_budget.available() / 3 * haste).min(BURST);
        fastrand::shuffle(&mut window.tlabs);
        let read = self.read_tlabs(&window, began + allowance).unwrap_or_default();

        let (counted, mut classes) =
            (count_by_group(&window.tlabs[..read.len()]), HashMap::default());
        let builder = shared.round.builder(&self.labels);
        for ((group, tlab), contents) in window.tlabs.iter().zip(read) {
            let kinds = contents.map(|it| self.kinds(it, &mut classes, &mut builder.namer));
            builder.allocations.tally(*group).add_tlab(tlab.weight as f64, kinds.as_ref());
        }
        // Samples and census must cover the same times, since a program has phases. So a window's
        // samples count for the part of its TLABs that was read.
        for sample in window.samples.iter().filter(|it| counted.contains_key(&it.group)) {
            let tally = builder.allocations.tally(sample.group);
            let part = f64::from(counted[&sample.group]) / f64::from(filled[&sample.group]);
            tally.cover_sample(sample.kind, sample.weight * part, sample.outside * part);
        }
        shared.census_budget.charge((cpu_time() - began) / haste);
    }

    /// Reads the first of the window's TLABs, until this thread's CPU time is `deadline`. Fails if a
    /// collection has come since they were filled.
    fn read_tlabs(&self, window: &Window, deadline: Duration) -> Option<Vec<Option<Contents>>> {
        let (memory, layout) = (&self.code.jvm.memory, &self.code.jvm.layout);
        let is_current = || u64::from(heap::epoch(memory, layout)) == window.epoch;
        if layout.allocation.layout_helper == 0 || !is_current() {
            return None;
        }
        let mut reader = TlabReader::new(memory, layout);
        let in_time = window.tlabs.iter().take_while(|_| cpu_time() < deadline);
        let read = in_time.map(|(_, tlab)| contents(&mut reader, tlab)).collect();
        is_current().then_some(read)
    }

    /// `classes` keeps the index of each name's location.
    fn kinds(
        &mut self,
        contents: Contents,
        classes: &mut HashMap<u64, Option<u32>>,
        namer: &mut StackNamer,
    ) -> HashMap<ObjectKind, u64> {
        let (jvm, mut kinds) = (&self.code.jvm, HashMap::default());
        for ((name, bytes), total) in contents {
            let class = classes.entry(name).or_insert_with(|| {
                let hash = symbol_hash(&jvm.memory, &jvm.layout.method, name)?;
                namer.class(
                    &self.code,
                    &mut self.symbols,
                    Frame::new(FrameKind::Class, name, hash, 0),
                )
            });
            if let Some(class) = *class {
                *kinds.entry(ObjectKind { class, bytes }).or_default() += total;
            }
        }
        kinds
    }
}

fn count_by_group(tlabs: &[(usize, FullTlab)]) -> HashMap<usize, u32> {
    let mut counts = HashMap::default();
    tlabs.iter().for_each(|(group, _)| *counts.entry(*group).or_default() += 1);
    counts
}

fn contents(reader: &mut TlabReader<'_>, tlab: &FullTlab) -> Option<Contents> {
    let mut contents = Contents::default();
    reader.each_object(tlab.start, tlab.bytes, |name, bytes| {
        *contents.entry((name, ObjectKind::rounded(bytes as u32))).or_default() += bytes;
    })?;
    Some(contents)
}
