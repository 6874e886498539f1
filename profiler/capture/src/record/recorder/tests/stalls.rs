use bytemuck::Zeroable;
use jprof_common::stall::{PauseCounters, PauseRecord, ThrottleRecord};
use jprof_model::{events::Event, samples::StallCause};

use super::{MILLI, Recording, a_second_ago, monotonic_nanos, playback::Stored};

/// Sends the JVM's totals: its pauses so far, and its milliseconds between them and in them.
fn send_totals(recording: &mut Recording, time: u64, pauses: u64, between: u64, paused: u64) {
    let counters = PauseCounters {
        pauses,
        between_pauses: between * MILLI,
        stopping: 0,
        paused: paused * MILLI,
    };
    let record = PauseRecord { time, jvm: recording.jvm.0, counters, ..PauseRecord::zeroed() };
    recording.send(Stored::Pause(record));
}

#[test]
fn a_pause_that_crosses_rounds_is_reported_whole_in_the_round_of_its_end() {
    let mut recording = Recording::of(&[Event::WALL]);
    let start = a_second_ago();
    send_totals(&mut recording, start, 0, 0, 0);
    send_totals(&mut recording, start + 100 * MILLI, 1, 100, 0);
    assert_eq!(recording.end_round().stalls, []);
    send_totals(&mut recording, start + 130 * MILLI, 1, 100, 30);
    let batch = recording.end_round();
    let [stall] = &batch.stalls[..] else { panic!("{:?}", batch.stalls) };
    assert!(matches!(&stall.cause, StallCause::Pause(pause) if pause.count == 1), "{stall:?}");
    assert_eq!(stall.range.end - stall.range.start, 30 * MILLI);
}

#[test]
fn a_pause_that_outlasts_the_recording_ends_with_it() {
    let mut recording = Recording::of(&[Event::WALL]);
    let start = a_second_ago();
    send_totals(&mut recording, start, 0, 0, 0);
    send_totals(&mut recording, start + 100 * MILLI, 1, 100, 0);
    let batch = recording.stop();
    assert_eq!(Vec::from_iter(batch.stalls.iter().map(|it| it.range.end)), [batch.range.end]);
}

#[test]
fn throttling_that_crosses_the_end_of_a_round_goes_on_in_the_next() {
    const HOUR: u64 = 3_600_000 * MILLI;
    let mut recording = Recording::of(&[Event::WALL]);
    let time = monotonic_nanos();
    recording.send(Stored::Throttle(ThrottleRecord {
        time,
        jvm: recording.jvm.0,
        refill: time + HOUR,
        period: HOUR,
        ..ThrottleRecord::zeroed()
    }));
    let first = recording.end_round();
    assert_eq!(Vec::from_iter(first.stalls.iter().map(|it| it.range.end)), [first.range.end]);
    for _ in 0..2 {
        let later = recording.end_round();
        assert_eq!(Vec::from_iter(later.stalls.iter().map(|it| &it.range)), [&later.range]);
    }
}
