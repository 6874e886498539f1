//! Tests the header of collapsed stacks, and the reading of other tools' files.

use std::time::Duration;

use jprof_model::{
    events::Event,
    examples::{SECOND, START, add, empty},
    frames::Kind,
    samples::Sampling,
};

use crate::{
    examples::profiles,
    formats::tests::{collapsed, error, only, read, read_as, written},
    profile::Profile,
};

#[test]
fn every_event_reads_back_with_its_unit_rate_and_length() {
    for event in Event::ALL.into_iter().chain(Event::named("perf:page-faults")) {
        let mut batch = empty(&[]);
        batch.events.insert(event, Sampling::every(Duration::from_millis(1)));
        add(&mut batch, event, "main", "a.B.run a.B.work", 0).weight = 1_000_000;
        let (back, notices) = read_as(&[], &written("collapsed", &[batch])).unwrap();
        let [profile] = &profiles(&back)[..] else { panic!("{event:?} gave {back:?}") };
        assert_eq!((profile.event, profile.total.weight, &*notices), (event, 1_000_000, ""));
        assert_eq!(back[0].range, START..START + 2 * SECOND);
    }
}

#[test]
fn the_header_is_both_a_comment_and_a_stack_without_weight() {
    let text = String::from_utf8(written("collapsed", &[only(Event::WALL)])).unwrap();
    assert_eq!(
        text.lines().next().unwrap(),
        "# jprof event=wall unit=microseconds start_ns=1772000000000000000 duration_ns=2000000000 0"
    );
}

#[test]
fn joined_files_keep_their_events_whatever_is_asked_for() {
    let joined = [Event::CPU, Event::ALLOC].map(|it| written("collapsed", &[only(it)])).concat();
    let back = profiles(&read_as(&[Event::WALL], &joined).unwrap().0);
    let totals = Vec::from_iter(back.iter().map(|it| (it.event, it.total.weight)));
    assert_eq!(totals, [(Event::CPU, 90_000_000), (Event::ALLOC, 512 << 10)]);
}

#[test]
fn stacks_without_a_header_have_no_unit_unless_their_event_is_named() {
    let text = "a.B.run;a.B.sleep 2000000\n";
    let (back, notices) = read_as(&[], text.as_bytes()).unwrap();
    let Profile { event, total, coverage, .. } = profiles(&back).remove(0);
    assert_eq!(
        (event.words.total, total.weight),
        ("samples, or amounts in another unit", 2_000_000)
    );
    assert_eq!(coverage.duration(), Duration::ZERO);
    assert!(notices.contains("does not say what it measures"), "{notices}");
    for format in ["collapsed", "pprof", "jfr", "html"] {
        let through = read(&written(format, &back));
        assert_eq!((profiles(&through)[0].event, &*collapsed(&through)), (Event::UNKNOWN, text));
    }
    let as_wall = profiles(&read_as(&[Event::WALL], text.as_bytes()).unwrap().0);
    assert_eq!((as_wall[0].event, as_wall[0].total.weight), (Event::WALL, 2 * SECOND));
    for header in ["event=later unit=bytes", "event=wall unit=nanoseconds"] {
        let back = read(format!("# jprof {header} 0\n{text}").as_bytes());
        assert_eq!(profiles(&back)[0].event, Event::UNKNOWN);
    }
}

#[test]
fn lines_with_two_amounts_are_refused_as_a_difference() {
    for text in ["a;b 10 20\na;c 0 5\n 0 0\n", "# jprof event=cpu unit=samples 0 0\na;b 1 2\n"] {
        let message = error(text.as_bytes());
        assert!(
            message.contains("two amounts") && message.contains("give the profiles"),
            "{message}"
        );
    }
    for text in ["a;b 3\na;worker 1 20\n", "# jprof event=cpu unit=samples 0\na;worker 1 20\n"] {
        assert!(collapsed(&read(text.as_bytes())).ends_with("a;worker 1 20\n"));
    }
}

#[test]
fn kind_suffixes_set_the_frame_kind_and_are_removed_from_the_name() {
    let back = read(
        b"a/B.run_[0];a/B.price_[j] 30\na/B.run_[1];a/B.price_[i] 30\na/B.run;vfs_read_[k] 5\n\
          a/B.run;vfs_read 5\na/B.run;byte[]_[k] 1\na/B.run;odd_[x] 1\n",
    );
    assert_eq!(
        collapsed(&back),
        "a/B.run;a/B.price 60\na/B.run;byte[] 1\na/B.run;odd_[x] 1\na/B.run;vfs_read 10\n"
    );
    let kinds = |stack| Vec::from_iter(back[0].table.lines(stack).rev().map(|line| line.kind));
    assert_eq!(
        [0, 1, 2, 4].map(kinds),
        [
            [Kind::Interpreted, Kind::Java],
            [Kind::C1, Kind::Inlined],
            [Kind::Java, Kind::Kernel],
            [Kind::Java, Kind::Class]
        ]
    );
}

#[test]
fn thread_marks_become_threads() {
    let back = read(b"[http 1 tid=11];a.B.run 70\n[tid=12];a.B.run 30\n[idle tid=13] 1\n");
    let table = &back[0].table;
    let samples = back[0].samples.iter().map(|sample| {
        let thread = &table.threads[sample.thread as usize];
        (&*thread.name, thread.id.0, table.lines(sample.stack).count(), sample.weight)
    });
    assert_eq!(
        Vec::from_iter(samples),
        [("http 1", 11, 1, 70), ("tid=12", 12, 1, 30), ("idle", 13, 1, 1)]
    );
}
