use jprof_common::record::{Outcome, SampleHeader};
use jprof_model::events::Event;

use super::{MILLI, Recording, a_second_ago, totals};

#[test]
fn a_jvm_that_leaves_keeps_its_last_samples_and_its_open_waits() {
    let mut recording = Recording::of(&[Event::CPU, Event::OFF_CPU]);
    recording.send_sample(recording.tick(7, a_second_ago()));
    recording.block_thread(8, a_second_ago());
    recording.intake.remove(recording.jvm);
    assert!(recording.intake.jvms.is_empty() && recording.intake.maps.jvms.is_empty());

    // A record that comes after the removal has no JVM to go to.
    recording.send_sample(recording.tick(7, a_second_ago()));
    let batch = recording.end_round();
    assert_eq!(totals(&batch, Event::CPU), (1, MILLI));
    let (waits, waited) = totals(&batch, Event::OFF_CPU);
    assert!(waits == 1 && waited >= 1000 * MILLI, "{waits} waits of {waited} ns");
    assert!(recording.end_round_of_all().is_empty());
}

#[test]
fn a_broken_stack_shows_an_exec_and_is_dropped_only_if_the_jvms_memory_is_gone() {
    for has_called_exec in [false, true] {
        let mut recording = Recording::of(&[Event::CPU]);
        if has_called_exec {
            let jvm = recording.intake.jvms.get_mut(&recording.jvm).unwrap();
            jvm.reader.code.jvm.layout.interpreter.start = 0;
        }
        let outcome = Outcome::UnreadableStack as u8;
        recording.send_sample(SampleHeader { outcome, ..recording.tick(7, a_second_ago()) });
        assert_eq!(recording.end_round().samples.is_empty(), has_called_exec);
        assert_eq!(recording.intake.jvms[&recording.jvm].reader.is_replaced(), has_called_exec);
    }
}

#[test]
fn only_the_rules_of_the_remaining_jvms_are_kept_after_one_has_left() {
    let mut recording = Recording::of(&[Event::CPU]);
    let other = recording.add_jvm("warehouse").unwrap();
    assert_eq!(recording.intake.take_remaining_rule_owners(), None);
    recording.intake.remove(recording.jvm);
    let owners = recording.intake.take_remaining_rule_owners().unwrap();
    assert!(owners.contains(&other.0) && !owners.contains(&recording.jvm.0), "{owners:?}");
    assert_eq!(recording.intake.take_remaining_rule_owners(), None);
}

#[test]
fn a_jvm_for_which_the_kernel_has_no_room_is_not_kept() {
    let mut recording = Recording::of(&[Event::CPU]);
    recording.intake.maps.is_full = true;
    assert!(recording.add_jvm("warehouse").is_err());
    assert_eq!(Vec::from_iter(recording.intake.jvms.keys().copied()), [recording.jvm]);
}

#[test]
fn jvms_of_one_service_share_a_batch_and_an_idle_service_gets_an_empty_one() {
    let mut recording = Recording::of(&[Event::CPU]);
    let second = recording.add_jvm("shop").unwrap();
    recording.add_jvm("warehouse").unwrap();
    for jvm in [recording.jvm, second] {
        let mut tick = recording.tick(7, a_second_ago());
        tick.jvm = jvm.0;
        recording.send_sample(tick);
    }
    let batches = recording.end_round_of_all();
    let sizes =
        batches.iter().map(|(name, it)| (&**name, it.samples.len(), it.table.threads.len()));
    assert_eq!(Vec::from_iter(sizes), [("shop", 2, 2), ("warehouse", 0, 0)]);
}
