//! Plays the looks at one thread, whose true waits the tests plant. Times are in milliseconds.

use std::ops::Range;

use jprof_common::{
    lock::Lock,
    record::{Frame, FrameKind, Outcome},
};
use jprof_model::{frames::Thread, request::Request};

use super::track::{Call, Inspector, Journal, Sight, Track, WaitStack};
use crate::hotspot::{Fingerprint, State, context::Context};

const MILLI: u64 = 1_000_000;

/// The truth about a thread, and how often it has been read.
#[derive(Default)]
struct Planted {
    /// The number of the thread's request, or zero if it has none.
    call: u64,
    start: Option<u64>,
    place: u64,
    content: u64,
    epoch: u16,
    lock: Option<Lock>,
    is_disturbed: bool,
    reads: u32,
    walks: u32,
}

impl Planted {
    fn collect(&mut self) {
        self.epoch += 1;
        self.content += 1;
    }
}

impl Inspector for Planted {
    fn call(&mut self) -> Option<Call> {
        self.reads += 1;
        let request = Some(Request { call: self.call, ..Request::default() });
        let context = Context { request, ..Context::default() };
        (self.call != 0).then(|| Call { context, start: self.start.map(|it| it * MILLI) })
    }

    fn stack(&mut self) -> WaitStack {
        self.walks += 1;
        WaitStack {
            blocker: None,
            thread: Thread::named("worker"),
            frames: [Frame::new(FrameKind::Compiled, self.place, 1, 0)].into(),
            outcome: Outcome::Whole,
            is_runnable: false,
        }
    }

    fn is_intact(&mut self) -> bool {
        !self.is_disturbed
    }
}

struct Fixture {
    thread: Planted,
    track: Track,
    journal: Journal,
}

impl Fixture {
    /// Makes a thread that begins its first request, and a wait in the place 1, at the time zero.
    fn new() -> Self {
        let thread = Planted { call: 1, start: Some(0), place: 1, ..Planted::default() };
        Self { thread, track: Track::new(7, 0, true), journal: Journal::default() }
    }

    fn look(&mut self, times: &[u64]) {
        let Planted { place, content, epoch, lock, .. } = self.thread;
        let state = State::Parked { is_timed: false };
        let sight = Sight { fingerprint: Fingerprint { state, place, content, epoch }, lock };
        for time in times {
            self.track.look(time * MILLI, sight, &mut self.thread, &mut self.journal);
        }
    }

    fn flush(&mut self, time: u64) {
        self.track.flush(time * MILLI, &mut self.journal);
        self.journal.logged_to = time * MILLI;
    }

    /// Returns the request, the place and the range of each logged wait.
    fn waits(&self) -> Vec<(u64, u64, Range<u64>)> {
        let waits = self.journal.waits.iter().map(|(_, wait)| {
            let call = wait.context.request.as_ref().unwrap().call;
            (call, wait.stack.frames[0].address, wait.range.start / MILLI..wait.range.end / MILLI)
        });
        waits.collect()
    }

    /// Ends the thread between two times.
    fn end(&mut self, between: Range<u64>) {
        self.track.note_alive(between.start * MILLI);
        let track = std::mem::replace(&mut self.track, Track::new(8, 0, true));
        track.end(between.end * MILLI, &mut self.journal);
    }
}

#[test]
fn a_long_wait_is_walked_once_and_runs_from_the_first_look_to_the_threads_end() {
    let mut fixture = Fixture::new();
    fixture.look(&[30, 130, 230, 900]);
    fixture.end(1190..1210);
    assert_eq!(fixture.waits(), [(1, 1, 30..1200)]);
    assert_eq!((fixture.thread.reads, fixture.thread.walks), (1, 1));
    // The wait was last seen at 900 ms, and so can have ended at any time after that.
    assert_eq!(fixture.journal.waits[0].1.error, 300 * MILLI);
}

#[test]
fn a_quick_request_is_never_read() {
    let mut fixture = Fixture::new();
    fixture.look(&[30]);
    fixture.end(60..80);
    assert_eq!((fixture.waits(), fixture.thread.reads), (vec![], 0));
}

#[test]
fn a_thread_without_a_request_is_read_once_and_followed_when_it_gets_one() {
    let mut fixture = Fixture::new();
    fixture.thread.call = 0;
    fixture.look(&[30, 130, 230, 330]);
    assert!(fixture.track.is_idle());
    assert_eq!((fixture.thread.reads, fixture.thread.walks), (1, 0));
    fixture.thread = Planted { call: 1, start: Some(400), place: 2, ..Planted::default() };
    fixture.look(&[430, 530]);
    fixture.flush(600);
    assert_eq!(fixture.waits(), [(1, 2, 430..600)]);
}

#[test]
fn two_waits_of_a_request_meet_half_way_between_the_looks() {
    let mut fixture = Fixture::new();
    fixture.look(&[30, 130, 230]);
    fixture.thread.place = 2;
    fixture.look(&[330, 430]);
    fixture.track.look_without_sight(530 * MILLI, &mut fixture.journal);
    assert_eq!(fixture.waits(), [(1, 1, 30..280), (1, 2, 280..480)]);
}

#[test]
fn a_request_that_waits_briefly_in_a_loop_is_followed_too() {
    let mut fixture = Fixture::new();
    for time in (30..1000).step_by(100) {
        fixture.thread.content += 1;
        fixture.look(&[time]);
    }
    fixture.end(990..1010);
    assert_eq!(fixture.waits(), [(1, 1, 80..1000)]);
}

#[test]
fn waits_in_a_row_are_counted_as_far_as_the_looks_tell_them_apart() {
    for (millis, expected) in [(2, 9), (300, 4), (5000, 1)] {
        let mut fixture = Fixture::new();
        for time in (30..1000).step_by(100) {
            fixture.thread.content = time / millis;
            fixture.look(&[time]);
        }
        fixture.end(990..1010);
        assert_eq!(fixture.journal.waits[0].1.count, expected, "{millis} ms");
    }
}

#[test]
fn quick_requests_that_wait_in_one_place_on_one_thread_are_not_taken_for_a_slow_one() {
    for (has_start, is_collected) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut fixture = Fixture::new();
        fixture.track = Track::new(7, 0, false);
        for time in (30..2000).step_by(100) {
            fixture.thread.call += 1;
            fixture.thread.start = has_start.then_some(time - 10);
            fixture.thread.content += 1;
            fixture.thread.epoch += u16::from(is_collected);
            fixture.look(&[time]);
        }
        fixture.flush(2000);
        assert_eq!((fixture.waits(), fixture.thread.walks), (vec![], 0));
    }
}

#[test]
fn a_collection_does_not_end_a_wait_but_cannot_hide_a_new_request_in_the_same_place() {
    let mut fixture = Fixture::new();
    for time in [30, 130, 230] {
        fixture.thread.collect();
        fixture.look(&[time]);
    }
    assert_eq!(fixture.thread.walks, 1);
    (fixture.thread.call, fixture.thread.start) = (2, Some(300));
    fixture.thread.collect();
    fixture.look(&[330, 430]);
    fixture.flush(450);
    assert_eq!(fixture.waits(), [(1, 1, 30..280), (2, 1, 330..450)]);
}

#[test]
fn a_late_look_does_not_stretch_a_short_wait() {
    let mut fixture = Fixture::new();
    fixture.look(&[30, 130]);
    (fixture.thread.call, fixture.thread.start, fixture.thread.place) = (2, Some(2000), 2);
    fixture.look(&[2130]);
    assert_eq!(fixture.waits(), [(1, 1, 30..180)]);
    assert_eq!(fixture.journal.waits[0].1.error, 1950 * MILLI);
}

#[test]
fn the_end_of_a_round_does_not_stretch_a_wait_that_has_long_had_no_look() {
    let mut fixture = Fixture::new();
    fixture.look(&[30, 130]);
    fixture.flush(2000);
    assert_eq!(fixture.waits(), [(1, 1, 30..180)]);
}

#[test]
fn what_is_read_while_the_thread_changes_is_discarded_and_read_again() {
    let mut fixture = Fixture::new();
    fixture.look(&[30]);
    fixture.thread.is_disturbed = true;
    fixture.look(&[130]);
    assert!(!fixture.track.is_in_wait());
    fixture.thread.is_disturbed = false;
    fixture.look(&[150]);
    fixture.flush(200);
    assert_eq!(fixture.waits(), [(1, 1, 30..200)]);
}

#[test]
fn a_wait_has_a_part_for_each_round_and_each_address_of_its_lock_and_counts_once() {
    let mut fixture = Fixture::new();
    fixture.thread.lock = Some(Lock { address: 8, ..Lock::default() });
    fixture.look(&[30]);
    fixture.flush(50);
    fixture.look(&[130]);
    fixture.flush(200);
    fixture.look(&[230]);
    fixture.thread.lock = Some(Lock { address: 16, epoch: 2, ..Lock::default() });
    fixture.look(&[330]);
    fixture.end(390..410);
    assert_eq!(fixture.waits(), [(1, 1, 50..200), (1, 1, 200..230), (1, 1, 230..400)]);
    let parts = fixture.journal.waits.iter().map(|(_, it)| (it.lock.unwrap().address, it.is_first));
    assert_eq!(Vec::from_iter(parts), [(8, true), (8, false), (16, false)]);
}
