use bytemuck::Zeroable;
use jprof_common::{
    probe::{MemoryStatus, MemoryStatusRecord},
    record::{EVENT_ALLOCATION, EVENT_NATIVE, SampleHeader},
    survivor::{NO_SLOT, SLOTS},
};
use jprof_model::{events::Event, samples::Batch};

use super::{
    Recording, a_second_ago,
    playback::{Stored, running_jvm},
    thread_id,
};
use crate::record::events::{leak_tracker, survivor_tracker};

const MEBIBYTE: u64 = 1 << 20;

/// Returns the thread and the weight of each sample. Each allocation here has a thread of its own.
fn kept(batch: &Batch) -> Vec<(u32, u64)> {
    let mut kept =
        Vec::from_iter(batch.samples.iter().map(|it| (thread_id(batch, it.thread), it.weight)));
    kept.sort_unstable();
    kept
}

fn status(recording: &Recording, status: MemoryStatus, subject: u64) -> MemoryStatusRecord {
    MemoryStatusRecord { jvm: recording.jvm.0, status, subject, ..MemoryStatusRecord::zeroed() }
}

fn recording_of_survivors() -> Recording {
    let mut recording = Recording::of(&[Event::SURVIVOR]);
    recording.enable(Event::SURVIVOR, Some(survivor_tracker(&running_jvm())));
    recording
}

/// Sends a sample of 1,000 bytes from the thread whose id is `slot`, and then its object's statuses.
fn allocate_object(
    recording: &mut Recording,
    slot: u32,
    free_slots: usize,
    statuses: &[MemoryStatus],
) {
    let header = recording.header(EVENT_ALLOCATION, slot, a_second_ago());
    let free_slots = free_slots as u32;
    recording.send_sample(SampleHeader {
        weight: 1000,
        object_bytes: 100,
        slot,
        free_slots,
        ..header
    });
    for it in statuses {
        recording.send(Stored::MemoryStatus(status(recording, *it, slot.into())));
    }
}

#[test]
fn an_object_counts_as_a_survivor_once_it_is_tenured_or_has_outlived_two_collections() {
    let mut recording = recording_of_survivors();
    allocate_object(&mut recording, 1, SLOTS, &[MemoryStatus::TENURED]);
    allocate_object(
        &mut recording,
        2,
        SLOTS,
        &[MemoryStatus::SURVIVED, MemoryStatus::SURVIVED, MemoryStatus::DIED],
    );
    allocate_object(&mut recording, 3, SLOTS, &[MemoryStatus::SURVIVED, MemoryStatus::SURVIVED]);
    allocate_object(&mut recording, 4, SLOTS, &[MemoryStatus::SURVIVED]);
    assert_eq!(kept(&recording.end_round()), [(1, 1000)]);
    assert_eq!(kept(&recording.stop()), [(3, 1000)]);
    assert_eq!(recording.intake.maps.returned_tables, 1);
}

#[test]
fn a_survivor_weighs_more_when_few_slots_were_free() {
    let mut recording = recording_of_survivors();
    allocate_object(&mut recording, 1, SLOTS / 4, &[MemoryStatus::TENURED]);
    assert_eq!(kept(&recording.stop()), [(1, 4000)]);
}

#[test]
fn a_young_object_that_cannot_be_followed_is_counted_as_untracked() {
    let mut recording = recording_of_survivors();
    allocate_object(&mut recording, NO_SLOT, SLOTS, &[]);
    allocate_object(&mut recording, 1, SLOTS, &[MemoryStatus::SURVIVED, MemoryStatus::LOST_TRACK]);
    allocate_object(
        &mut recording,
        2,
        SLOTS,
        &[MemoryStatus::SURVIVED, MemoryStatus::SURVIVED, MemoryStatus::LOST_TRACK],
    );
    let batch = recording.stop();
    assert_eq!(kept(&batch), [(2, 1000)]);
    assert_eq!(batch.events[&Event::SURVIVOR].quality.untracked, 2);
}

fn recording_of_leaks() -> Recording {
    let mut recording = Recording::of(&[Event::NATIVE_LEAK]);
    recording.enable(Event::NATIVE_LEAK, Some(leak_tracker(recording.jvm.0)));
    recording
}

/// Sends a sample of 1,000 bytes of native memory from the thread whose id is its `time`.
fn allocate_block(recording: &mut Recording, time: u32) {
    let header = recording.header(EVENT_NATIVE, time, time.into());
    recording.send_sample(SampleHeader { weight: 1000, ..header });
}

#[test]
fn only_blocks_that_are_live_at_the_end_of_the_recording_have_leaked() {
    let mut recording = recording_of_leaks();
    (1..=3).for_each(|time| allocate_block(&mut recording, time));
    recording.send(Stored::MemoryStatus(status(&recording, MemoryStatus::NO_ROOM, 3)));
    recording.intake.maps.live_blocks = [2].into();
    let first = recording.end_round();
    assert_eq!(kept(&first), []);
    assert_eq!(first.events[&Event::NATIVE_LEAK].quality.untracked, 1);
    assert_eq!(kept(&recording.stop()), [(2, 1000)]);
}

#[test]
fn a_mapping_leaks_in_proportion_to_what_is_left_of_it() {
    let mut recording = recording_of_leaks();
    for (time, unmapped) in [(1, MEBIBYTE), (2, 4 * MEBIBYTE)] {
        allocate_block(&mut recording, time);
        let address = u64::from(time) << 32;
        for (kind, length) in
            [(MemoryStatus::MAPPED, 4 * MEBIBYTE), (MemoryStatus::UNMAPPED, unmapped)]
        {
            let record =
                MemoryStatusRecord { address, length, ..status(&recording, kind, time.into()) };
            recording.send(Stored::MemoryStatus(record));
        }
    }
    assert_eq!(kept(&recording.stop()), [(1, 750)]);
}

#[test]
fn the_leaks_of_a_jvm_are_decided_when_it_leaves() {
    let mut recording = recording_of_leaks();
    allocate_block(&mut recording, 1);
    recording.intake.maps.live_blocks = [1].into();
    recording.intake.remove(recording.jvm);
    assert_eq!(kept(&recording.end_round()), [(1, 1000)]);
}
