use jprof_common::{
    connection::WriteDetails,
    loss::{Unsent, UnsentKey},
    record::{EVENT_RESPONSE, SampleHeader},
};
use jprof_model::events::Event;

use super::{MILLI, Recording, a_second_ago, monotonic_nanos, thread_id, wait_times};

const WRITER: u32 = 7;

impl Recording {
    /// Returns a write of a request that was queued for 300 ms, and answered 5 ms after that.
    fn write(&self, is_first: bool) -> SampleHeader {
        let now = monotonic_nanos();
        SampleHeader {
            wait: wait_times(now - 305 * MILLI, now - 5 * MILLI, now),
            write: WriteDetails { is_first: is_first.into(), ..WriteDetails::default() },
            ..self.header(EVENT_RESPONSE, WRITER, now)
        }
    }
}

#[test]
fn a_slow_response_has_its_thread_and_its_times_on_the_batchs_clock() {
    let mut recording = Recording::of(&[Event::WALL]);
    recording.send_sample(recording.write(true));
    let batch = recording.end_round();
    let [response] = batch.responses[..] else { panic!("{:?}", batch.responses) };
    assert_eq!(thread_id(&batch, response.thread), WRITER);
    assert_eq!(response.read - response.arrived, 300 * MILLI);
    assert_eq!(response.written - response.read, 5 * MILLI);
    assert!(batch.range.contains(&response.written) && batch.samples.is_empty());
}

#[test]
fn only_the_service_with_a_slow_response_has_its_batch_end_early_and_no_time_counts_twice() {
    let mut recording = Recording::of(&[Event::WALL]);
    recording.add_jvm("cart").unwrap();
    assert!(recording.end_early_batches().is_empty());
    let written = monotonic_nanos() - 3000 * MILLI;
    let wait = wait_times(written - 305 * MILLI, written, written);
    recording.send_sample(SampleHeader { wait, ..recording.write(true) });
    recording.intake.take_waiting_records();
    let [(service, early)] = &recording.end_early_batches()[..] else { panic!() };
    assert_eq!((&**service, early.responses.len()), ("shop", 1));
    assert!(recording.end_early_batches().is_empty());
    let [(_, cart), (_, shop)] = &recording.end_round_of_all()[..] else { panic!() };
    assert_eq!((cart.range.start, shop.range.start), (early.range.start, early.range.end));
    assert_eq!((shop.range.end, shop.responses.len()), (cart.range.end, 0));
}

#[test]
fn a_later_write_that_belongs_to_no_request_is_dropped() {
    let mut recording = Recording::of(&[Event::WALL]);
    recording.send_sample(recording.write(false));
    assert_eq!(recording.end_round().responses, []);
}

#[test]
fn responses_that_the_kernel_has_dropped_give_a_note_and_no_sample() {
    let mut recording = Recording::of(&[Event::WALL]);
    let (jvm, time) = (recording.jvm.0, a_second_ago());
    let key =
        UnsentKey { slice: 0, jvm, event: EVENT_RESPONSE.into(), is_preempted: 0, has_lock: 0 };
    recording.intake.maps.unsent =
        vec![(key, Unsent { count: 3, weights: [0; 2], start: time, end: time })];
    recording.intake.source.lost = 3;
    let batch = recording.end_round();
    assert!(batch.notes.iter().any(|it| it.contains("slow responses faster")), "{:?}", batch.notes);
    assert!(batch.samples.is_empty() && batch.losses.is_empty());
}
