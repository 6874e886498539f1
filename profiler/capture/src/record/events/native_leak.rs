//! Records `native-leak`: the bytes of native memory that are not freed by the end of the
//! recording.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use jprof_common::{
    probe::{MAX_BLOCKS, MemoryStatus, MemoryStatusRecord},
    record::SampleHeader,
};

use super::{PendingSample, Source, Tracker, Verdicts, native_alloc};
use crate::{bpf::Trigger, record::kernel::KernelMaps};

/// The samples of freed blocks are dropped each time this many more samples have come.
const SAMPLES_BETWEEN_PRUNINGS: usize = 16_384;
/// A sample that is this much older than the newest is taken to be of a call that has returned. The
/// kernel does not know a block before that.
const LONGEST_CALL_NANOS: u64 = 1_000_000_000;

pub const SOURCE: Source = Source {
    instants: native_alloc::INSTANTS,
    other_triggers: &[Trigger::Allocation, Trigger::Free],
    set_up: Some(|installer| {
        native_alloc::set_probes(installer)?;
        Ok(Some(tracker(installer.jvm.layout.id)))
    }),
    ..Source::NONE
};

/// Returns the tracker of leaks for the JVM with this id.
pub fn tracker(jvm: u32) -> Box<dyn Tracker> {
    let page_bytes = rustix::param::page_size() as u64;
    Box::new(Leaks { jvm, page_bytes, ..Leaks::default() })
}

/// Tracks leaks. The kernel knows which blocks from `malloc` are live, and this keeps track of the
/// mappings from `mmap`.
#[derive(Default)]
struct Leaks {
    jvm: u32,
    page_bytes: u64,
    /// The pending samples, by their times. Samples of freed memory stay until the next pruning.
    samples: HashMap<u64, PendingSample>,
    samples_after_pruning: usize,
    /// The pieces of the sampled mappings that are still mapped. Each start leads to the piece's
    /// end and the time of its sample.
    pieces: BTreeMap<u64, (u64, u64)>,
    /// The original length of each mapping, by the time of its sample. A sample's weight shrinks in
    /// proportion to what has been unmapped.
    lengths: HashMap<u64, u64>,
}

impl Leaks {
    fn unmap(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&from, &(to, time))) =
            self.pieces.range(..end).next_back().filter(|it| it.1.0 > start)
        {
            self.pieces.remove(&from);
            let rest = [from..start, end..to].into_iter().filter(|rest| !rest.is_empty());
            self.pieces.extend(rest.map(|rest| (rest.start, (rest.end, time))));
        }
    }

    /// Returns how many bytes of each mapping are left, by the time of its sample.
    fn mapped_bytes(&self) -> HashMap<u64, u64> {
        let mut bytes = HashMap::default();
        self.pieces
            .iter()
            .for_each(|(start, (end, time))| *bytes.entry(*time).or_default() += end - start);
        bytes
    }
}

impl Tracker for Leaks {
    fn hold(&mut self, header: &SampleHeader, sample: PendingSample, _: &mut Verdicts) {
        self.samples.insert(header.time, sample);
    }

    fn take_status(
        &mut self,
        &MemoryStatusRecord { status, subject, address, length, .. }: &MemoryStatusRecord,
        verdicts: &mut Verdicts,
    ) {
        let pages = address
            ..address
                .saturating_add(length.div_ceil(self.page_bytes).saturating_mul(self.page_bytes));
        if [MemoryStatus::MAPPED, MemoryStatus::UNMAPPED].contains(&status) && !pages.is_empty() {
            self.unmap(pages);
        }
        match status {
            MemoryStatus::MAPPED if self.pieces.len() < MAX_BLOCKS as usize => {
                self.pieces.insert(address, (address.saturating_add(length), subject));
                self.lengths.insert(subject, length);
            }
            MemoryStatus::MAPPED | MemoryStatus::NO_ROOM => {
                verdicts.untracked += u64::from(self.samples.remove(&subject).is_some())
            }
            _ => {}
        }
    }

    fn prune(&mut self, maps: &mut dyn KernelMaps) {
        if self.samples.len() < self.samples_after_pruning + SAMPLES_BETWEEN_PRUNINGS {
            return;
        }
        let blocks = maps.live_blocks(self.jvm, false);
        let mapped = self.mapped_bytes();
        let returned =
            self.samples.keys().max().map_or(0, |it| it.saturating_sub(LONGEST_CALL_NANOS));
        self.samples.retain(|time, _| {
            *time > returned || blocks.contains(time) || mapped.contains_key(time)
        });
        self.lengths.retain(|time, _| mapped.contains_key(time));
        self.samples_after_pruning = self.samples.len();
    }

    fn finish(self: Box<Self>, maps: &mut dyn KernelMaps, verdicts: &mut Verdicts) {
        let blocks = maps.live_blocks(self.jvm, true);
        let mapped = self.mapped_bytes();
        for (time, mut sample) in self.samples {
            if let Some((left, length)) = mapped.get(&time).zip(self.lengths.get(&time)) {
                sample.measure.weight = (u128::from(sample.measure.weight) * u128::from(*left)
                    / u128::from(*length)) as u64;
            } else if !blocks.contains(&time) {
                continue;
            }
            verdicts.kept.push(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapping_cuts_the_middle_or_an_end_from_any_number_of_mappings() {
        let mut leaks = Leaks {
            pieces: [(10, (20, 1)), (20, (30, 2)), (40, (60, 3))].into(),
            ..Leaks::default()
        };
        [45..50, 15..42, 0..10, 60..70].into_iter().for_each(|range| leaks.unmap(range));
        assert_eq!(
            Vec::from_iter(leaks.pieces.clone()),
            [(10, (15, 1)), (42, (45, 3)), (50, (60, 3))]
        );
        assert_eq!(leaks.mapped_bytes(), HashMap::from_iter([(1, 5), (3, 13)]));
    }
}
