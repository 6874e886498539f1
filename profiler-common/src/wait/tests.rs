extern crate std;

use std::vec::Vec;

use super::*;
use crate::method::mix;

const MILLI: u64 = 1_000_000;
const START: u64 = 1000 * MILLI;
/// The kernel's `TASK_INTERRUPTIBLE`.
const ASLEEP: u32 = 1;

#[derive(Default)]
struct TestCpu {
    budgets: Budgets,
    prices: Prices,
    seed: u64,
}

impl TestCpu {
    /// Ends a wait as the hooks do: at the switch if possible, and otherwise at the return.
    fn end_wait(&mut self, thread: &mut ThreadState) -> Option<WaitTimes> {
        let random = || {
            self.seed = mix(self.seed ^ self.seed >> 29).wrapping_add(1);
            (self.seed >> 32) as u32
        };
        (!thread.pass_over_wait())
            .then(|| thread.end_wait(&mut self.budgets, self.prices, random))?
    }
}

fn blocked_at(time: u64) -> ThreadState {
    let mut thread = ThreadState::default();
    thread.leave(time, ASLEEP);
    thread
}

/// Returns a thread that is so deep in debt that chance picks next to none of its short waits.
fn in_debt() -> ThreadState {
    let mut thread = ThreadState::default();
    (0..1000).for_each(|_| thread.budget.pay(START, START as u32));
    thread
}

fn return_at(thread: &mut ThreadState, time: u64) -> Option<WaitTimes> {
    thread.arrive(time);
    TestCpu { seed: 7, ..TestCpu::default() }.end_wait(thread)
}

#[test]
fn a_wait_is_blocked_until_its_first_wake_up_and_then_ready() {
    let mut thread = blocked_at(START);
    assert!(thread.is_away() && thread.can_be_woken());
    thread.wake(START + 30 * MILLI);
    assert!(thread.may_be_walked() && !thread.can_be_woken());
    let times = return_at(&mut thread, START + 32 * MILLI).unwrap();
    assert_eq!((times.since, times.weights), (START, [30 * MILLI, 2 * MILLI]));
    assert!(!thread.is_away() && thread.can_be_woken());
}

#[test]
fn a_preempted_thread_is_ready_throughout() {
    let mut thread = ThreadState::default();
    thread.leave(START, TASK_RUNNING);
    assert!(!thread.can_be_woken());
    assert_eq!(return_at(&mut thread, START + 20 * MILLI).unwrap().weights, [0, 20 * MILLI]);
    assert_eq!(thread.flags, FLAG_PREEMPTED);
}

#[test]
fn a_wake_up_just_before_the_switch_ends_the_wait_unless_another_follows() {
    let weights = |first_wake_up, second: Option<u64>| {
        let mut thread = ThreadState::default();
        thread.wake(first_wake_up);
        thread.leave(START, ASLEEP);
        second.into_iter().for_each(|time| thread.wake(time));
        return_at(&mut thread, START + 10 * MILLI).unwrap().weights
    };
    assert_eq!(weights(START - 1000, None), [0, 10 * MILLI]);
    assert_eq!(weights(START - 1000, Some(START + 4 * MILLI)), [4 * MILLI, 6 * MILLI]);
    assert_eq!(weights(START - MILLI, None), [10 * MILLI, 0]);
}

#[test]
fn an_unseen_wake_up_is_inferred_from_the_kernels_count_but_a_seen_one_stands() {
    let parts = |woken, run_delay| {
        let mut thread =
            ThreadState { woken, run_delay: 1000, back: START + 400, ..blocked_at(START) };
        thread.infer_wake(run_delay);
        thread.wait_until(thread.back).weights
    };
    assert_eq!(
        [parts(0, 1030), parts(0, 9000), parts(START + 200, 1030)],
        [[370, 30], [0, 400], [200, 200]]
    );
}

#[test]
fn a_thread_is_stuck_only_while_it_is_blocked_in_late_work() {
    let is_stuck = |place, run_state, millis| {
        let mut thread = blocked_at(START - MILLI);
        thread.plan_wait(9000, &Budgets::default(), || false);
        return_at(&mut thread, START);
        thread.leave(START + MILLI, run_state);
        thread.plan_wait(place, &Budgets::default(), || false);
        thread.is_stuck(START + millis * MILLI)
    };
    assert_eq!(
        [20, 40, 100_000].map(|millis| is_stuck(2000, ASLEEP, millis)),
        [false, true, false]
    );
    assert!(!is_stuck(9000, ASLEEP, 40) && !is_stuck(0, TASK_RUNNING, 40));
}

#[test]
fn a_missed_arrival_is_inferred_but_never_lies_before_the_departure() {
    let arrival = |mut thread: ThreadState, nanos| {
        thread.infer_arrival(START + 400, nanos);
        thread.back - START
    };
    assert_eq!([30, 450, u64::MAX].map(|nanos| arrival(blocked_at(START), nanos)), [370, 0, 0]);
    assert_eq!(arrival(ThreadState { back: START + 7, ..blocked_at(START) }, 30), 7);
}

#[test]
fn the_parts_of_a_wait_add_up_whenever_it_was_woken() {
    let parts = |woken| ThreadState { woken, ..blocked_at(100) }.wait_until(500).weights;
    assert_eq!([0, 90, 130, 600].map(parts), [[400, 0], [0, 400], [30, 370], [400, 0]]);
}

#[test]
fn a_scan_catches_an_old_wait_once_and_then_hears_of_its_end() {
    let mut thread = in_debt();
    assert!(!thread.is_due_for_scan(START));
    thread.leave(START, ASLEEP);
    assert_eq!([START, START + 1].map(|cutoff| thread.is_due_for_scan(cutoff)), [false, true]);
    assert!(!ThreadState { back: START + 1, ..thread }.is_due_for_scan(START + 2));

    thread.caught = thread.away_since;
    assert!(!thread.is_due_for_scan(START + 1));
    assert_eq!(return_at(&mut thread, START + 500).unwrap().weights, [500, 0]);
    assert_eq!(thread.caught_end, START + 500);

    thread.leave(START + MILLI, ASLEEP);
    assert!(thread.is_due_for_scan(2 * START));
}

#[test]
fn without_budget_only_long_waits_and_those_that_owe_a_context_are_reported() {
    let mut thread = in_debt();
    let mut now = START;
    let mut wait = |thread: &mut ThreadState, nanos| {
        thread.leave(now, ASLEEP);
        now += nanos;
        return_at(thread, now).map(|times| times.weights[0])
    };
    assert_eq!(wait(&mut thread, 10), None);
    assert_eq!(wait(&mut thread, LONG_WAIT_NANOS), Some(LONG_WAIT_NANOS));
    thread.owes_context = 1;
    assert_eq!([10, 10].map(|nanos| wait(&mut thread, nanos)), [Some(10), None]);
}

#[test]
fn a_thread_that_always_waits_has_about_one_spot_check_a_second() {
    const WAIT: u64 = 20 * MILLI;
    let waits = (1..=5000).map(|index| blocked_at(index * WAIT).wait_until((index + 1) * WAIT));
    assert_eq!(waits.filter(|times| times.is_spot_check(7)).count(), 93);
}

/// Blocks a thread for these lengths in turn, for a minute, with `work` before each wait. Returns
/// the relative error in the total of each length, and the number of walks.
fn minute_of<const KINDS: usize>(
    lengths: [u64; KINDS],
    work: u64,
    mut cpu: TestCpu,
) -> ([f64; KINDS], u64) {
    let mut thread = ThreadState::default();
    let mut now = START;
    let mut walks = 0;
    let mut sums = [(0, 0); KINDS];
    while now < START + 60_000 * MILLI {
        for (nanos, (truth, found)) in lengths.into_iter().zip(&mut sums) {
            thread.leave(now + work, ASLEEP);
            now += work + nanos;
            thread.wake(now);
            let may_be_walked = thread.may_be_walked();
            thread.arrive(now);
            *truth += nanos;
            if let Some(times) = cpu.end_wait(&mut thread) {
                assert!(may_be_walked);
                *found += times.weights[0] + times.weights[1];
                walks += 1;
            }
        }
    }
    (sums.map(|(truth, found)| (found as f64 / truth as f64 - 1.0).abs()), walks)
}

#[test]
fn a_few_short_waits_each_stand_for_themselves() {
    assert_eq!(minute_of([1_000, 4_999_000], 10 * MILLI, TestCpu::default()), ([0.0; 2], 4800));
}

#[test]
fn many_short_waits_keep_their_shares_within_the_threads_budget() {
    for (lengths, work) in [([5_000, 15_000], 0), ([1 << 20, 3 << 20], 0), ([900, 300], 50_000)] {
        let (errors, walks) = minute_of(lengths, work, TestCpu::default());
        assert!(errors.iter().all(|error| *error < 0.07), "{lengths:?}: {errors:?}");
        assert!((5000..6400).contains(&walks), "{lengths:?}: {walks}");
    }
    assert!(minute_of([10_000], 0, TestCpu::default()).0[0] < 0.001);
}

#[test]
fn the_budget_of_the_cpu_limits_walks_too_and_keeps_the_total() {
    let cpu = TestCpu {
        prices: Prices { short_wait: 100_000_000, ..Prices::default() },
        ..TestCpu::default()
    };
    let ([error], walks) = minute_of([10_000], 0, cpu);
    assert!(error < 0.005 && (500..660).contains(&walks), "{error}, {walks}");
}

const IDLE_PLACE: u64 = 0x9000;
const DEEP_PLACE: u64 = 0x1000;

/// One thread of an always-on recording.
struct Worker {
    thread: ThreadState,
    cpu: TestCpu,
    now: u64,
}

impl Worker {
    fn new() -> Self {
        let prices = Prices { short_wait: 250_000_000, slow_work: 4_000_000, long_wait: 2_000_000 };
        let cpu = TestCpu { prices, ..TestCpu::default() };
        Self { thread: ThreadState::default(), cpu, now: 100 * START }
    }

    /// Returns the weight of the wait's sample, or zero if it has none.
    fn wait(&mut self, place: u64, nanos: u64) -> u64 {
        self.thread.leave(self.now + 10_000, ASLEEP);
        self.thread.plan_wait(place, &self.cpu.budgets, || false);
        self.now += 10_000 + nanos;
        self.thread.arrive(self.now);
        self.cpu.end_wait(&mut self.thread).map_or(0, |it| it.weights[0])
    }

    /// Returns the weights of the samples of the request's own waits.
    fn serve(&mut self, queries: u32) -> Vec<u64> {
        self.wait(IDLE_PLACE, MILLI);
        let weights = (0..queries).map(|_| self.wait(DEEP_PLACE, 200_000));
        weights.filter(|it| *it != 0).collect()
    }
}

#[test]
fn quick_work_is_sampled_seldom_and_slow_work_closely() {
    let mut worker = Worker::new();
    let quick = Vec::from_iter((0..200_000).flat_map(|_| worker.serve(5)));
    let share = quick.iter().sum::<u64>() as f64 / (200_000 * MILLI) as f64;
    assert!(quick.len() < 1000 && (0.9..1.1).contains(&share), "{}, {share}", quick.len());

    let slow = worker.serve(2000);
    let close = Vec::from_iter(slow.into_iter().filter(|it| *it <= 16 * MILLI));
    assert!((60..160).contains(&close.len()), "{close:?}");
    assert!((355..380).contains(&(close.iter().sum::<u64>() / MILLI)), "{close:?}");
    assert_eq!(worker.wait(IDLE_PLACE, 5), 5);
}

#[test]
fn the_first_idle_wait_after_a_long_one_is_walked_so_that_quick_tasks_do_not_seem_one() {
    let mut worker = Worker::new();
    (0..20_000).for_each(|_| drop(worker.serve(1)));
    assert_eq!([50 * MILLI, 5, 5].map(|it| worker.wait(IDLE_PLACE, it)), [50 * MILLI, 5, 0]);
}

#[test]
fn a_thread_is_stuck_at_its_idle_place_only_in_a_long_wait_for_a_lock() {
    let mut thread = ThreadState::default();
    let is_stuck =
        [(9000, false), (9200, true), (9200, true), (9000, false)].map(|(place, is_lock)| {
            thread.leave(START, ASLEEP);
            thread.plan_wait(place, &Budgets::default(), || is_lock);
            assert!(thread.is_at_idle_place() && !thread.is_stuck(START + MILLI));
            thread.is_stuck(START + 50 * MILLI)
        });
    assert_eq!(is_stuck, [false, true, true, false]);
}

#[test]
fn a_shallow_wait_at_a_threads_start_is_soon_forgotten() {
    let mut worker = Worker::new();
    worker.wait(2 * IDLE_PLACE, MILLI);
    (0..10_000).for_each(|_| drop(worker.serve(5)));
    assert!(worker.serve(2000).len() > 60);
}

#[test]
fn too_many_long_waits_are_sampled_within_their_budget_and_keep_their_total() {
    const WAIT: u64 = 20 * MILLI;
    let mut worker = Worker::new();
    let mut threads = [ThreadState::default(); 200];
    let mut weights = Vec::new();
    for round in 0..3000 {
        for thread in &mut threads {
            (worker.thread, worker.now) = (*thread, 100 * START + round * WAIT);
            weights.extend(Some(worker.wait(IDLE_PLACE, WAIT)).filter(|it| *it != 0));
            *thread = worker.thread;
        }
    }
    let share = weights.iter().sum::<u64>() as f64 / (200 * 3000 * WAIT) as f64;
    assert!(
        weights.len() < 60 * 800 && (0.99..1.01).contains(&share),
        "{}, {share}",
        weights.len()
    );
}

/// Returns a worker that is back from an idle wait of 50 ms, which has become a rest.
fn interrupted_in_its_rest() -> Worker {
    let mut worker = Worker::new();
    let thread = &mut worker.thread;
    thread.leave(worker.now, ASLEEP);
    thread.plan_wait(IDLE_PLACE, &worker.cpu.budgets, || false);
    thread.caught = worker.now;
    worker.now += 50 * MILLI;
    thread.arrive(worker.now);
    assert!(thread.may_rest());
    thread.interrupt_rest();
    worker
}

impl Worker {
    /// Works, and then sleeps for 50 ms. Returns the rest if that has ended it.
    fn work_in_rest(&mut self, nanos: u64, place: u64) -> Option<WaitTimes> {
        self.now += nanos;
        let ended = self.thread.end_rest_if_over(place, self.now);
        if ended.is_none() {
            self.thread.leave(self.now, ASLEEP);
            self.thread.resume_rest();
            self.now += 50 * MILLI;
            self.thread.wake(self.now);
            assert!(!self.thread.may_be_walked() && !self.thread.is_due_for_scan(u64::MAX));
            self.thread.arrive(self.now);
            assert!(self.thread.pass_over_wait());
        }
        ended
    }
}

#[test]
fn an_idle_thread_that_wakes_only_for_moments_has_one_wait_until_it_has_work() {
    let mut worker = interrupted_in_its_rest();
    assert!((0..1000).all(|_| worker.work_in_rest(MILLI / 10, IDLE_PLACE).is_none()));
    let whole = WaitTimes::whole(100 * START, worker.now, worker.now);
    assert_eq!(worker.thread.open_wait_until(u64::MAX), whole);
    assert_eq!(worker.work_in_rest(LONG_WAIT_NANOS, IDLE_PLACE), Some(whole));
}

#[test]
fn a_rest_ends_at_another_place_at_a_request_and_when_the_moments_add_up() {
    assert!(interrupted_in_its_rest().work_in_rest(1, IDLE_PLACE - 16).is_some());
    let mut worker = interrupted_in_its_rest();
    worker.thread.rest.forfeit();
    assert!(worker.work_in_rest(1, IDLE_PLACE).is_some());

    let mut worker = interrupted_in_its_rest();
    (0..1000).for_each(|_| assert_eq!(worker.work_in_rest(1, IDLE_PLACE), None));
    assert_eq!(
        (0..1000).position(|_| worker.work_in_rest(2 * MILLI, IDLE_PLACE).is_some()),
        Some(6)
    );
}
