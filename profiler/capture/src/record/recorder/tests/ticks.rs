use jprof_common::record::{EVENT_ALLOCATION, SampleHeader};
use jprof_model::{events::Event, state::State};

use super::{MILLI, Recording, a_second_ago, samples, totals};

#[test]
fn one_tick_gives_a_sample_to_each_event_of_the_timer_and_to_no_other() {
    let mut recording = Recording::of(&[Event::CPU, Event::WALL, Event::OFF_CPU, Event::ALLOC]);
    recording.enable(Event::ALLOC, None);
    let late = SampleHeader { weight: 3 * MILLI, ..recording.tick(7, a_second_ago()) };
    recording.send_sample(late);
    let batch = recording.end_round();
    let taken = Vec::from_iter(batch.samples.iter().map(|it| (it.event, it.weight, it.state)));
    assert_eq!(taken, [(Event::CPU, MILLI, None), (Event::WALL, 3 * MILLI, Some(State::Running))]);
    assert_eq!(batch.samples[0].stack, batch.samples[1].stack);
    let counted = Vec::from_iter(batch.events.values().map(|it| it.quality.samples()));
    assert_eq!(counted, [1, 1, 0, 0]);
}

#[test]
fn an_event_takes_samples_only_in_a_jvm_where_it_was_set_up() {
    let mut recording = Recording::of(&[Event::ALLOC, Event::SURVIVOR]);
    recording.enable(Event::ALLOC, None);
    let header = recording.header(EVENT_ALLOCATION, 7, a_second_ago());
    recording.send_sample(SampleHeader { weight: 4096, object_bytes: 64, ..header });
    let batch = recording.end_round();
    assert_eq!(totals(&batch, Event::ALLOC), (64, 4096));
    assert_eq!(samples(&batch, Event::SURVIVOR).count(), 0);
}

#[test]
fn rounds_follow_each_other_without_a_gap_and_each_has_only_its_own_samples() {
    let mut recording = Recording::of(&[Event::CPU]);
    let [first, second] = [2, 3].map(|ticks| {
        (0..ticks).for_each(|_| recording.send_sample(recording.tick(7, a_second_ago())));
        recording.end_round()
    });
    assert_eq!(first.range.end, second.range.start);
    assert_eq!([first.samples.len(), second.samples.len()], [2, 3]);
}
