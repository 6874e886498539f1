//! Bytes of native memory that are not freed by the end of the recording.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use jprof_common::{
    probe::{Fate, FateRecord, MAX_BLOCKS},
    record::SampleHeader,
};

use super::{Held, Source, Tracker, Verdicts, native_alloc};
use crate::bpf::{Tables, Trigger};

/// Freed blocks are looked for once so many more samples are held.
const SAMPLES_BETWEEN_LOOKS: usize = 16_384;
/// A sample that is this much older than another is of a call that has returned.
const LONGEST_CALL_NANOS: u64 = 1_000_000_000;

pub const SOURCE: Source = Source {
    instants: native_alloc::INSTANTS,
    other_triggers: &[Trigger::Allocation, Trigger::Free],
    set_up: Some(|installer| {
        native_alloc::set_probes(installer)?;
        let page_bytes = rustix::param::page_size() as u64;
        Ok(Some(Box::new(Leaks { jvm: installer.jvm.layout.id, page_bytes, ..Leaks::default() })))
    }),
};

/// The kernel knows which blocks from `malloc` are live. Mappings are kept here.
#[derive(Default)]
struct Leaks {
    jvm: u32,
    page_bytes: u64,
    /// By their times. Freed ones stay until the next look.
    samples: HashMap<u64, Held>,
    held_after_last_look: usize,
    /// What is left of the sampled mappings: by its start, the end of each piece and the time of its sample.
    pieces: BTreeMap<u64, (u64, u64)>,
    /// The length that each had, by that time. What is left weighs in proportion.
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

    /// By the time of the sample.
    fn mapped_bytes(&self) -> HashMap<u64, u64> {
        let mut bytes = HashMap::default();
        self.pieces
            .iter()
            .for_each(|(start, (end, time))| *bytes.entry(*time).or_default() += end - start);
        bytes
    }
}

impl Tracker for Leaks {
    fn hold(&mut self, header: &SampleHeader, sample: Held, _: &mut Verdicts) {
        self.samples.insert(header.time, sample);
    }

    fn learn(
        &mut self,
        &FateRecord { fate, subject, address, length, .. }: &FateRecord,
        verdicts: &mut Verdicts,
    ) {
        let pages = address
            ..address
                .saturating_add(length.div_ceil(self.page_bytes).saturating_mul(self.page_bytes));
        if [Fate::MAPPED, Fate::UNMAPPED].contains(&fate) && !pages.is_empty() {
            self.unmap(pages);
        }
        match fate {
            Fate::MAPPED if self.pieces.len() < MAX_BLOCKS as usize => {
                self.pieces.insert(address, (address.saturating_add(length), subject));
                self.lengths.insert(subject, length);
            }
            Fate::MAPPED | Fate::NO_ROOM => {
                verdicts.untracked += u64::from(self.samples.remove(&subject).is_some())
            }
            _ => {}
        }
    }

    fn tidy(&mut self, tables: &mut Tables) {
        if self.samples.len() < self.held_after_last_look + SAMPLES_BETWEEN_LOOKS {
            return;
        }
        let (blocks, mapped) = (tables.live_blocks(self.jvm, false), self.mapped_bytes());
        let returned =
            self.samples.keys().max().map_or(0, |it| it.saturating_sub(LONGEST_CALL_NANOS));
        self.samples.retain(|time, _| {
            *time > returned || blocks.contains(time) || mapped.contains_key(time)
        });
        self.lengths.retain(|time, _| mapped.contains_key(time));
        self.held_after_last_look = self.samples.len();
    }

    fn finish(self: Box<Self>, tables: &mut Tables, verdicts: &mut Verdicts) {
        let (blocks, mapped) = (tables.live_blocks(self.jvm, true), self.mapped_bytes());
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
