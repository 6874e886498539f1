//! Tests of following objects through collections, and of thinning perf events.

use std::collections::BTreeMap;

use jprof_common::{
    layout::{AddressRange, GenerationLayout},
    memory::Memory,
    probe::MemoryStatus,
    survivor::Followed,
    thinning::Thinning,
};

const EDEN: u64 = 0x10_0000;
const REGIONS: u64 = 0x1000;
const LAYOUT: GenerationLayout = GenerationLayout {
    young: AddressRange { start: EDEN, length: 8 << 20 },
    regions: REGIONS,
    region_shift: 20,
    region_top: 16,
    age_shift: 3,
    table: 1,
};

struct Words(BTreeMap<u64, u64>);

impl Memory for Words {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.get(&address).map(|word| into.copy_from_slice(&word.to_le_bytes()[..into.len()]))
    }
}

fn unlocked(age: u64) -> u64 {
    0xabcd << 8 | age << 3 | 1
}

#[test]
fn an_object_is_followed_for_as_long_as_its_age_grows() {
    let copies = [EDEN + 0x100, EDEN + 0x200, EDEN + 0x300];
    let (mut object, mut last) = (Followed::new(&LAYOUT, EDEN, 24).unwrap(), EDEN);
    for (copy, (age, status)) in copies.into_iter().zip([
        (1, MemoryStatus::SURVIVED),
        (2, MemoryStatus::SURVIVED),
        (2, MemoryStatus::TENURED),
    ]) {
        let memory = Words([(last, copy | 3), (copy, unlocked(age))].into());
        assert_eq!(object.follow(&memory, &LAYOUT, false), status);
        last = copy;
    }
    assert_eq!(Followed::new(&LAYOUT, EDEN - 8, 24), None);
}

#[test]
fn an_object_is_dead_only_if_it_is_not_forwarded_and_no_evacuation_failed() {
    let status = |words: &[(u64, u64)], has_failed| {
        let memory = Words(words.iter().copied().collect());
        Followed::new(&LAYOUT, EDEN, 24).unwrap().follow(&memory, &LAYOUT, has_failed)
    };
    let copy = EDEN + 0x100;
    assert_eq!(status(&[(EDEN, unlocked(0))], false), MemoryStatus::DIED);
    assert_eq!(status(&[(EDEN, unlocked(0))], true), MemoryStatus::LOST_TRACK);
    assert_eq!(status(&[(EDEN, copy | 3), (copy, unlocked(1))], true), MemoryStatus::SURVIVED);
    assert_eq!(status(&[(EDEN, copy | 3), (copy, 0x7000 | 2)], false), MemoryStatus::LOST_TRACK);
    assert_eq!(status(&[], false), MemoryStatus::LOST_TRACK);
}

#[test]
fn a_humongous_object_lives_until_its_region_is_emptied_or_reused() {
    let region = 0x5000;
    let with_top =
        |top| Words([(REGIONS + 8, region), (region + 16, top), (EDEN + 8, 0x1234)].into());
    let mut object = Followed::new(&LAYOUT, EDEN, 600_000).unwrap();
    assert_eq!({ object }.follow(&with_top(EDEN), &LAYOUT, false), MemoryStatus::DIED);
    let (mut replaced, mut refilled) = (object, with_top(EDEN + 900_000));
    refilled.0.insert(EDEN + 8, 0x5678);
    replaced.follow(&with_top(EDEN + 600_000), &LAYOUT, false);
    assert_eq!(replaced.follow(&refilled, &LAYOUT, false), MemoryStatus::DIED);
    let statuses =
        Vec::from_iter((0..16).map(|_| object.follow(&with_top(EDEN + 600_000), &LAYOUT, true)));
    assert_eq!(statuses, [&[MemoryStatus::SURVIVED; 15][..], &[MemoryStatus::TENURED]].concat());
}

#[test]
fn thinning_keeps_the_total_and_the_share_of_rare_events_that_follow_each_burst() {
    let (mut thinning, mut seed, mut now) = (Thinning::default(), 1_u64, 0);
    let (mut weights, mut walks) = ([0; 2], 0);
    for _ in 0..4000 {
        for (kind, count, gap) in [(0, 1000, 2_000), (1, 20, 100_000)] {
            for _ in 0..count {
                (now, seed) =
                    (now + gap, seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
                let weight = thinning.next(|| now, || (seed >> 32) as u32);
                weights[kind] += weight;
                walks += u64::from(weight != 0);
            }
        }
    }
    assert!((weights[0] + weights[1]).abs_diff(4_080_000) < 500, "{weights:?}");
    assert!(weights[1].abs_diff(80_000) < 16_000 && walks < now / 500_000, "{weights:?} {walks}");
}
