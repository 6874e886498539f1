use std::{collections::BTreeMap, sync::Arc};

use jprof_model::{
    examples::{START, add, empty},
    frames::{Kind, Location, Module, Thread, UNKNOWN_HOLDER},
    samples::{CpuLimit, Pause, Stall},
};

use super::*;

const MILLI: u64 = 1_000_000;
const LOCK: LockId = LockId { process: Pid(0), address: 64, epoch: 0 };

struct Fixture {
    batch: Batch,
    log: WaitLog,
}

impl Fixture {
    fn new() -> Self {
        let mut batch = empty(&[Event::WALL, Event::OFF_CPU, Event::LOCK, Event::LOCK_HOLDER]);
        batch.table.locations.push(Location::named("shop.Inventory", Kind::Class));
        Self { batch, log: WaitLog::default() }
    }

    /// Adds a stack to the table. Frames with `::` belong to libjvm, and frames with a star to a
    /// library without symbols. Methods that end in a zero are native.
    fn named(&mut self, thread: &str, frames: &str) -> NamedStack {
        let sample = *add(&mut self.batch, Event::CPU, thread, frames, 0);
        self.batch.samples.clear();
        let table = &mut self.batch.table;
        for location in &mut table.locations {
            let name = location.lines[0].function.name.clone();
            if name.contains("::") || name.contains('*') {
                let path = if name.starts_with("libc") { "libc.so" } else { "libjvm.so" }.into();
                location.native = Some((Arc::new(Module { path, build_id: String::new() }), 0));
                location.lines[0].kind = Kind::Native;
            } else if name.ends_with('0') {
                location.lines[0].kind = Kind::NativeMethod;
            }
        }
        NamedStack::plain(sample.thread, sample.stack)
    }

    fn wait(&mut self, frames: &str, millis: TimeRange, phase: Phase) {
        let named = self.named("waiter", frames);
        let range = START + millis.start * MILLI..START + millis.end * MILLI;
        let is_first = !matches!(phase, Phase::Woken);
        self.log.segments.push(WaitSegment {
            named,
            weight: range.end - range.start,
            range,
            is_first,
            phase,
            facts: None,
        });
    }

    fn wait_for_monitor(&mut self, millis: TimeRange, is_signalled: bool) {
        let lock = Some(AwaitedLock { id: LOCK, class: Some(0), is_monitor: true });
        self.wait(
            "shop.Cart.add ObjectMonitor::enter futex_wait",
            millis,
            Phase::Blocked(Blocked { lock, is_signalled, ..Blocked::default() }),
        );
    }

    /// Logs a wait for a `ReentrantLock`, by the thread with this id.
    fn wait_for_object(&mut self, thread: u32, millis: TimeRange, address: u64, epoch: u16) {
        let class = "java.util.concurrent.locks.ReentrantLock$NonfairSync";
        self.batch.table.locations[0] = Location::named(class, Kind::Class);
        let id = LockId { address, epoch, ..LOCK };
        let lock = Some(AwaitedLock { id, class: Some(0), is_monitor: false });
        self.wait("shop.Cart.add", millis, Phase::Blocked(Blocked { lock, ..Blocked::default() }));
        let threads = &mut self.batch.table.threads;
        let thread = Pid(thread);
        let known = threads.iter().position(|it| it.id == thread).unwrap_or_else(|| {
            threads.push(Thread { id: thread, ..Thread::named("waiter") });
            threads.len() - 1
        });
        self.log.segments.last_mut().unwrap().named.thread = known as u32;
    }

    fn release_object(&mut self, method: &str, woken: u32, millis: u64, address: u64, epoch: u16) {
        self.release(method, millis);
        let lock = LockId { address, epoch, ..LOCK };
        let hold = self.log.holds.last_mut().unwrap();
        hold.lock = lock;
        self.log.sightings.push(LockSighting { waiter: Pid(woken), time: hold.time, lock });
    }

    fn release(&mut self, method: &str, millis: u64) {
        let holder = Holder::Walked(self.named("holder", &format!("{method} ObjectMonitor::exit")));
        let time = START + millis * MILLI;
        self.log.holds.push(LockHold { lock: LOCK, time, holder, is_release: true });
    }

    fn read_owner(&mut self, method: &str, millis: u64) {
        self.release(method, millis);
        self.log.holds.last_mut().unwrap().is_release = false;
    }

    fn explained(mut self) -> Batch {
        self.log.explain(&mut self.batch);
        self.batch
    }
}

/// Returns an event's milliseconds by the state of its samples, or by their root frame if they have
/// no state.
fn totals(batch: &Batch, event: Event) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::new();
    for sample in batch.samples.iter().filter(|sample| sample.event == event) {
        let root = &batch.table.lines(sample.stack).next_back().unwrap().function.name;
        *totals.entry(sample.state.map_or(&**root, |it| it.name())).or_default() +=
            sample.weight / MILLI;
    }
    totals
}

#[test]
fn each_moment_of_a_wait_goes_to_the_next_release_or_else_to_an_unknown_holder() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..100, true);
    fixture.wait_for_monitor(200..250, false);
    [("a.First.run", 30), ("a.Second.run", 100), ("a.Later.run", 900)]
        .into_iter()
        .for_each(|(name, time)| fixture.release(name, time));
    let batch = fixture.explained();
    assert_eq!(totals(&batch, Event::LOCK), [("shop.Cart.add", 150)].into());
    assert_eq!(
        totals(&batch, Event::LOCK_HOLDER),
        [("a.First.run", 30), ("a.Second.run", 70), (UNKNOWN_HOLDER, 50)].into()
    );
}

#[test]
fn the_end_of_a_wait_with_no_release_goes_to_its_last_owner_unless_that_has_let_go() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..900, true);
    fixture.read_owner("a.Owner.run", 680);
    fixture.wait_for_monitor(2000..2100, true);
    fixture.read_owner("a.Leaver.run", 2010);
    fixture.release("a.Leaver.run", 2030);
    assert_eq!(
        totals(&fixture.explained(), Event::LOCK_HOLDER),
        [("a.Owner.run", 900), ("a.Leaver.run", 30), (UNKNOWN_HOLDER, 70)].into()
    );
}

#[test]
fn a_long_hold_is_where_its_holder_was_read_and_not_where_it_let_go() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..1320, true);
    fixture.read_owner("a.Stock.fetch", 900);
    fixture.release("a.Stock.refresh", 1300);
    fixture.release("a.Stock.count", 1320);
    assert_eq!(
        totals(&fixture.explained(), Event::LOCK_HOLDER),
        [("a.Stock.fetch", 1300), ("a.Stock.count", 20)].into()
    );
}

#[test]
fn a_lock_that_had_the_same_address_before_a_collection_is_another_lock() {
    let mut fixture = Fixture::new();
    fixture.wait_for_object(1, 0..30, 0x100, 2);
    fixture.release_object("a.Stranger.run", 1, 30, 0x100, 2);
    fixture.wait_for_object(2, 0..100, 0x100, 6);
    fixture.release_object("a.Holder.run", 2, 100, 0x100, 6);
    assert_eq!(
        totals(&fixture.explained(), Event::LOCK_HOLDER),
        [("a.Holder.run", 100), ("a.Stranger.run", 30)].into()
    );
}

#[test]
fn a_lock_that_moves_between_its_release_and_the_return_of_its_waiter_keeps_its_holder() {
    let mut fixture = Fixture::new();
    fixture.wait_for_object(1, 0..50, 0x900, 4);
    fixture.release_object("a.Holder.run", 1, 50, 0x100, 2);
    assert_eq!(totals(&fixture.explained(), Event::LOCK_HOLDER), [("a.Holder.run", 50)].into());
}

#[test]
fn a_lock_that_stays_in_place_keeps_its_holders_from_before_a_collection() {
    let mut fixture = Fixture::new();
    fixture.wait_for_object(1, 0..30, 0x100, 2);
    fixture.release_object("a.First.run", 1, 30, 0x100, 2);
    fixture.wait_for_object(2, 10..100, 0x100, 4);
    fixture.release_object("a.Second.run", 2, 100, 0x100, 4);
    fixture.wait_for_object(1, 90..120, 0x100, 4);
    fixture.release_object("a.Second.run", 1, 120, 0x100, 4);
    assert_eq!(
        totals(&fixture.explained(), Event::LOCK_HOLDER),
        [("a.First.run", 50), ("a.Second.run", 100)].into()
    );
}

#[test]
fn a_wait_for_a_notification_becomes_a_wait_for_the_lock_once_the_thread_is_notified() {
    let mut fixture = Fixture::new();
    let frames = "shop.Cart.add java.lang.Object.wait0";
    fixture.wait(frames, 0..500, Phase::Blocked(Blocked::default()));
    let lock = AwaitedLock { id: LOCK, class: Some(0), is_monitor: true };
    let whole = fixture.log.segments.remove(0);
    fixture.log.segments.extend(whole.split_at_reentry(START + 50 * MILLI, lock));
    fixture.release("a.Holder.run", 500);
    let batch = fixture.explained();
    assert_eq!(totals(&batch, Event::WALL), [("lock", 450), ("waiting", 50)].into());
    assert_eq!(totals(&batch, Event::LOCK_HOLDER), [("a.Holder.run", 450)].into());
}

#[test]
fn waits_end_with_the_recording() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..100, true);
    fixture.wait_for_monitor(200..250, true);
    fixture.release("a.First.run", 61);
    fixture.log.cut_off_at(START + 60 * MILLI);
    assert_eq!(totals(&fixture.explained(), Event::LOCK_HOLDER), [("a.First.run", 60)].into());
}

#[test]
fn a_holder_that_waits_has_the_stack_of_that_wait_though_a_tick_fell_within_it() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..1000, false);
    let named = fixture.named("holder", "a.Stuck.run");
    let range = START..START + 1000 * MILLI;
    let time = range.end;
    let phase = Phase::Blocked(Blocked::default());
    fixture.log.segments.push(WaitSegment {
        named,
        range,
        weight: 1,
        is_first: true,
        phase,
        facts: None,
    });
    fixture.log.ticks.push((START + 300 * MILLI, named));
    let holder = Holder::Thread(named.thread);
    fixture.log.holds.push(LockHold { lock: LOCK, time, holder, is_release: false });
    assert_eq!(totals(&fixture.explained(), Event::LOCK_HOLDER), [("a.Stuck.run", 1000)].into());
}

#[test]
fn a_thread_that_only_wakes_a_waiter_is_not_blamed() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..100, true);
    fixture.release(
        "a.Other.run java.util.concurrent.locks.AbstractQueuedSynchronizer.cancelAcquire",
        20,
    );
    fixture.release("a.Other.run java.lang.Thread.interrupt0", 40);
    fixture.release("VMThread::run", 60);
    fixture.release("a.Other.run SafepointSynchronize::block", 80);
    fixture.release("a.Holder.run", 100);
    assert_eq!(totals(&fixture.explained(), Event::LOCK_HOLDER), [("a.Holder.run", 100)].into());
}

#[test]
fn a_wait_behind_many_holders_has_few_samples_and_all_its_time() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..1000, true);
    (1..=1000).for_each(|time| fixture.release(&format!("a.B.m{time}"), time));
    let batch = fixture.explained();
    let shares = totals(&batch, Event::LOCK_HOLDER);
    assert_eq!((shares.len(), shares.values().sum()), (4, 1000));
}

#[test]
fn sleeps_at_a_monitor_are_joined_after_a_timed_recheck_but_not_after_a_release() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..1, false);
    fixture.wait("shop.Cart.add", 1..3, Phase::Woken);
    fixture.wait_for_monitor(3..11, false);
    fixture.wait_for_monitor(11..40, true);
    fixture.wait_for_monitor(40..60, true);
    let samples = fixture.explained().samples.into_iter().filter(|it| it.event == Event::LOCK);
    let waits = samples.map(|it| [it.time - START, it.duration, it.weight].map(|it| it / MILLI));
    assert_eq!(Vec::from_iter(waits), [[0, 40, 40], [40, 20, 20]]);
}

#[test]
fn a_recheck_that_waits_for_a_cpu_neither_splits_the_wait_nor_loses_its_holder() {
    let mut fixture = Fixture::new();
    fixture.wait_for_monitor(0..512, false);
    fixture.wait("shop.Cart.add", 512..513, Phase::Woken);
    fixture.wait("shop.Cart.add", 514..544, Phase::Preempted);
    fixture.wait_for_monitor(548..1000, true);
    fixture.release("shop.Stock.reload", 1000);
    let batch = fixture.explained();
    assert_eq!(batch.samples.iter().filter(|it| it.event == Event::LOCK).count(), 1);
    assert_eq!(totals(&batch, Event::LOCK_HOLDER), [("shop.Stock.reload", 995)].into());
}

#[test]
fn sleeps_stay_apart_if_the_thread_can_have_had_the_monitor_between_them() {
    let count_waits = |is_wake_up_seen, next_start| {
        let mut fixture = Fixture::new();
        fixture.wait_for_monitor(0..512, false);
        if is_wake_up_seen {
            fixture.wait("shop.Cart.add", 512..513, Phase::Woken);
        }
        fixture.wait_for_monitor(next_start..1000, true);
        fixture.explained().samples.iter().filter(|it| it.event == Event::LOCK).count()
    };
    assert_eq!(
        [count_waits(true, 518), count_waits(false, 518), count_waits(true, 540)],
        [1, 2, 2]
    );
}

#[test]
fn a_cpu_limit_throttles_runnable_threads_until_the_refill_that_lets_them_run() {
    let mut fixture = Fixture::new();
    fixture.wait("a.B.run", 20..110, Phase::Preempted);
    fixture.wait("a.B.run", 130..405, Phase::Preempted);
    for (time, refill) in [(30, 100), (130, 200)] {
        fixture.log.throttles.push(Throttle {
            process: Pid(0),
            thread_id: Pid(0),
            range: START + time * MILLI..START + refill * MILLI,
            limit: CpuLimit {
                cgroup: "pod".into(),
                is_inherited: false,
                quota: MILLI,
                period: 100 * MILLI,
            },
        });
    }
    let batch = fixture.explained();
    assert_eq!(totals(&batch, Event::WALL), [("runnable", 25), ("throttled", 340)].into());
    assert_eq!((totals(&batch, Event::OFF_CPU).len(), batch.stalls.len()), (0, 2));
}

const TASK: &str = "java.util.concurrent.ThreadPoolExecutor.runWorker";
const PARK: &str = "jdk.internal.misc.Unsafe.park Parker::park";
const TAKE: &str = "java.util.concurrent.LinkedBlockingQueue.take";

fn expect_states(cases: &[(State, KernelWait, String)]) {
    for (expected, kernel, frames) in cases {
        let mut fixture = Fixture::new();
        fixture.wait(
            frames,
            0..1,
            Phase::Blocked(Blocked { kernel: *kernel, ..Blocked::default() }),
        );
        assert_eq!(fixture.explained().samples[0].state, Some(*expected), "{frames}");
    }
}

#[test]
fn system_calls_and_stacks_tell_states_with_and_without_symbols() {
    use KernelWait::{Event, Input, Memory, Sleep, Transfer, Unknown};
    expect_states(&[
        (State::Waiting, Sleep, format!("{TASK} shop.Connections.borrow {TAKE} {PARK}")),
        (State::Waiting, Sleep, format!("{TASK} com.zaxxer.hikari.pool.HikariPool.getConnection {PARK}")),
        (State::Waiting, Sleep, "shop.Cart.add java.lang.Thread.sleep0 libjvm*".into()),
        (State::Waiting, Sleep, "shop.Cart.add shop.Native.call0 libc*".into()),
        (State::Waiting, Sleep, "shop.Cart.add java.lang.Thread.start0 libjvm* libc*".into()),
        (State::Waiting, Memory, "shop.Cart.add java.lang.Thread.start0 libjvm* libc*".into()),
        (State::Io, Event, "shop.Cart.add sun.nio.ch.Net.poll libc*".into()),
        (State::Io, Transfer, "shop.Cart.add".into()),
        (State::Io, Transfer, "libc*".into()),
        (State::Io, Event, "org.postgresql.Driver.query sun.nio.ch.Net.poll libc*".into()),
        (State::Io, Unknown, "shop.Cart.add sun.nio.ch.Poller.poll jdk.internal.vm.Continuation.yield0".into()),
        (State::Io, Input, "shop.Main.main java.util.stream.ReferencePipeline$7$1.accept sun.nio.ch.FileDispatcherImpl.read0".into()),
        (State::Safepoint, Sleep, "shop.Cart.add libjvm* libc*".into()),
        (State::Safepoint, Sleep, "shop.Cart.add java.lang.Thread.sleep0 SafepointMechanism::process".into()),
    ]);
}

#[test]
fn only_a_thread_that_waits_for_work_is_idle() {
    use KernelWait::{Event, Sleep};
    const SELECT: &str = "sun.nio.ch.SelectorImpl.select sun.nio.ch.SelectorImpl.lockAndDoSelect";
    const POLL: &str = "shop.Main.main shop.Orders.run shop.Orders.next org.apache.kafka.clients.consumer.KafkaConsumer.poll";
    const QUARTZ: &str = "org.quartz.simpl.SimpleThreadPool$WorkerThread.run";
    expect_states(&[
        (
            State::Idle,
            Sleep,
            format!("{TASK} java.util.concurrent.ThreadPoolExecutor.getTask {TAKE} {PARK}"),
        ),
        (State::Idle, Sleep, format!("java.lang.Thread.run shop.Mailer.run {TAKE} {PARK}")),
        (State::Idle, Event, format!("java.lang.Thread.run shop.Server.run {SELECT}")),
        (
            State::Idle,
            Event,
            "org.apache.tomcat.util.net.Acceptor.run sun.nio.ch.Net.accept libc*".into(),
        ),
        (State::Idle, Sleep, "WorkerThread::run".into()),
        (
            State::Idle,
            Event,
            format!("{POLL} org.apache.kafka.clients.NetworkClient.poll {SELECT}"),
        ),
        (State::Idle, Sleep, format!("{QUARTZ} java.lang.Object.wait0")),
        (State::Waiting, Sleep, format!("{POLL} shop.Orders.onPartitionsRevoked {PARK}")),
        (
            State::Waiting,
            Sleep,
            format!(
                "{QUARTZ} org.quartz.core.JobRunShell.run shop.Job.execute java.lang.Object.wait0"
            ),
        ),
        (
            State::Waiting,
            Sleep,
            format!(
                "shop.Main.main jdk.internal.net.http.ResponseSubscribers$HttpResponseInputStream.read {TAKE} {PARK}"
            ),
        ),
    ]);
}

#[test]
fn a_native_method_that_waits_in_the_vm_through_a_pause_is_at_a_safepoint() {
    let mut fixture = Fixture::new();
    let blocked = Phase::Blocked(Blocked { kernel: KernelWait::Sleep, ..Blocked::default() });
    for millis in [0..10, 20..60, 70..75] {
        fixture.wait("shop.Cart.add java.lang.Runtime.gc0 libjvm*", millis, blocked);
    }
    let range = START + 21 * MILLI..START + 59 * MILLI;
    let cause = StallCause::Pause(Pause::default());
    let process = fixture.batch.table.threads[0].process;
    fixture.batch.stalls.push(Stall { process, range, cause });
    assert_eq!(
        totals(&fixture.explained(), Event::WALL),
        [("safepoint", 40), ("waiting", 15)].into()
    );
}
