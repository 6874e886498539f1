use jprof_common::{
    loss::{Unsent, UnsentKey},
    record::{EVENT_NATIVE, EVENT_SWITCH, EVENT_TIMER, Frame},
};
use jprof_model::{
    events::Event,
    loss::{LossKind, STACK_LOST},
    samples::Batch,
};

use super::{MILLI, Recording, a_second_ago, leaf, playback::Stored, totals, wait_times};
use crate::record::events::leak_tracker;

fn losses(batch: &Batch) -> Vec<(Event, LossKind, u64)> {
    batch.losses.iter().map(|loss| (loss.event.unwrap(), loss.kind, loss.samples)).collect()
}

/// Has the kernel report that `count` records of the first JVM found the ring buffer full.
fn overflow(recording: &mut Recording, event: u8, count: u64, weights: [u64; 2]) {
    let jvm = recording.jvm.0;
    let key = UnsentKey { slice: 0, jvm, event: event.into(), is_preempted: 0, has_lock: 0 };
    let start = a_second_ago();
    let total = Unsent { count, weights, start, end: start + 200 * MILLI };
    recording.intake.maps.unsent.push((key, total));
    recording.intake.source.lost += count;
}

#[test]
fn samples_that_came_without_frames_keep_their_time_and_are_reported_as_lost_stacks() {
    let mut recording = Recording::of(&[Event::CPU, Event::OFF_CPU]);
    let since = a_second_ago();
    let wait = wait_times(since, since + 8 * MILLI, since + 8 * MILLI);
    recording.send(Stored::Sample(recording.tick(7, since), Frame::LOST));
    recording.send(Stored::Sample(recording.switch(7, wait), Frame::LOST));
    let batch = recording.end_round();
    assert_eq!(totals(&batch, Event::CPU), (1, MILLI));
    assert_eq!(totals(&batch, Event::OFF_CPU), (1, 8 * MILLI));
    assert_eq!(
        losses(&batch),
        [(Event::CPU, LossKind::Stacks, 1), (Event::OFF_CPU, LossKind::Stacks, 1)]
    );
    assert!(batch.events.values().all(|it| it.quality.samples() == 0));
    assert_eq!(recording.intake.shared.round.lost_stacks(), 2);
}

#[test]
fn records_that_found_the_ring_buffer_full_keep_their_time_and_are_reported_once() {
    let mut recording = Recording::of(&[Event::CPU, Event::WALL]);
    overflow(&mut recording, EVENT_TIMER, 10, [10 * MILLI, 0]);
    overflow(&mut recording, EVENT_SWITCH, 4, [70 * MILLI, 5 * MILLI]);
    let batch = recording.end_round();
    assert_eq!(totals(&batch, Event::CPU), (10, 10 * MILLI));
    assert_eq!(totals(&batch, Event::WALL).1, 85 * MILLI);
    assert!(batch.samples.iter().all(|sample| leaf(&batch, sample) == STACK_LOST));
    assert_eq!(
        losses(&batch),
        [(Event::CPU, LossKind::Stacks, 10), (Event::WALL, LossKind::Stacks, 14)]
    );
    assert_eq!(losses(&recording.end_round()), []);
}

#[test]
fn unsent_samples_of_a_tracked_event_are_lost_while_other_events_keep_their_bytes() {
    let mut recording = Recording::of(&[Event::NATIVE_ALLOC, Event::NATIVE_LEAK]);
    recording.enable(Event::NATIVE_ALLOC, None);
    recording.enable(Event::NATIVE_LEAK, Some(leak_tracker(recording.jvm.0)));
    overflow(&mut recording, EVENT_NATIVE, 3, [3000, 0]);
    let batch = recording.end_round();
    assert_eq!(totals(&batch, Event::NATIVE_ALLOC).1, 3000);
    assert_eq!(totals(&batch, Event::NATIVE_LEAK), (0, 0));
    assert_eq!(
        losses(&batch),
        [(Event::NATIVE_ALLOC, LossKind::Stacks, 3), (Event::NATIVE_LEAK, LossKind::Samples, 3)]
    );
}

#[test]
fn lost_records_of_unknown_origin_are_divided_among_services_by_their_samples() {
    let mut recording = Recording::of(&[Event::CPU]);
    let other = recording.add_jvm("warehouse").unwrap();
    for jvm in [recording.jvm, recording.jvm, recording.jvm, other] {
        let mut tick = recording.tick(7, a_second_ago());
        tick.jvm = jvm.0;
        recording.send_sample(tick);
    }
    recording.intake.source.lost = 100;
    let lost = Vec::from_iter(recording.end_round_of_all().iter().map(|(_, batch)| losses(batch)));
    assert_eq!(
        lost,
        [[(Event::CPU, LossKind::Samples, 75)], [(Event::CPU, LossKind::Samples, 25)]]
    );
}
