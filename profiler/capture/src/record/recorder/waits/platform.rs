//! Logs the waits of one JVM's platform threads.
//!
//! The kernel sends a record when a wait ends. A scan catches a long wait before that, and the
//! wait is then *open*: its thread is walked in place, and each round logs its part of the time.

use jprof_common::{
    arch::NATIVE,
    details::{Details, MAX_PATH_BYTES},
    heap,
    lock::{Lock, blocker_of},
    memory::Memory,
    record::{
        EVENT_SWITCH, FLAG_CARRIER, FLAG_PREEMPTED, FLAG_SIGNALLED, FLAG_UTF16_NAME,
        FLAG_VIRTUAL_NAME, MAX_THREAD_NAME_BYTES, SampleHeader,
    },
    switch::{IdlePlace, ScanEntry, UnwalkedWait, WaitSnapshot},
    system_call::Subject,
    unwind::Start,
    wait::{LONG_WAIT_NANOS, ThreadState, WaitTimes},
};
use jprof_model::{
    Pid,
    frames::{NOT_SAMPLED, Thread, UNKNOWN_THREAD},
    wait_facts::WaitFacts,
};

use super::{
    joining::{Joining, is_idle},
    reentries::{Reentries, is_worth_watching},
    rivals::Rivals,
    threads::{ThreadTracker, Unlogged, Wait},
};
use crate::{
    hotspot::Objects,
    record::{
        kernel::{RecordSource, ScannedThread},
        recorder::{
            clock::monotonic_nanos,
            early_end::EarlyEnd,
            endpoints,
            round::{BatchBuilder, Output, RecordKind},
            stacks::{JvmReader, Unwinder},
        },
        waits::{Blocked, KernelWait, Phase, WaitSegment},
    },
    unwind::{
        raw_sample::RawSample,
        symbolize::{NamedStack, WalkedStack},
    },
};

/// For this long, the stack of one idle wait stands for all that follow at the same place.
const IDLE_PLACE_NANOS: u64 = 4_000_000_000;
/// The waits for a CPU that follow those idle waits get one sample for this much of their time.
const READY_PERIOD_NANOS: u64 = 4_000_000;

#[derive(Default)]
pub struct PlatformWaits {
    pub threads: ThreadTracker,
    pub reentries: Reentries,
    /// This is `None` unless the kernel joins waits.
    pub joining: Option<Joining>,
}

impl PlatformWaits {
    /// Takes the sample of a thread that is back from a wait. Returns the wait's place if the kernel
    /// need not walk the next ones there.
    pub fn take_walked(
        &mut self,
        RawSample { header, details, .. }: &RawSample<'_>,
        stack: WalkedStack<'_>,
        rivals: &mut Rivals,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) -> Option<IdlePlace> {
        let lock = Some(header.lock).filter(|lock| lock.address != 0);
        let facts = details.as_ref().map(|it| self.facts_of(it, rivals)).unwrap_or_default();
        let blocker = details.as_ref().map(|it| it.blocker);
        let tracked = self.threads.see(&stack, header.thread);
        // The frames of an open wait are preferred. They have been named already, which may no
        // longer be possible if the JVM is exiting.
        let stack = match tracked.take_open_wait(header.wait.since) {
            Some(open) if stack.context.is_missed => open.stack,
            Some(open) => WalkedStack { context: stack.context, ..open.stack },
            None => stack,
        };
        let unlogged = tracked.take_unlogged(header.wait);
        let wait = Wait {
            stack,
            lock,
            flags: header.flags,
            blocking: Some(header.blocking),
            facts,
            blocker,
        };
        let named = log_wait(&wait, unlogged, &mut self.reentries, reader, output);
        // Reports for a place can still be on their way until its time is over.
        let has_place = tracked.idle.as_ref().is_some_and(|(it, _)| header.time < it.until);
        if header.place == 0 || has_place || !is_idle(&wait, named, output.batch()) {
            return None;
        }
        let place = IdlePlace { hash: header.place, until: header.time + IDLE_PLACE_NANOS };
        let (stack, facts) = (wait.stack.into_owned(), WaitFacts::default());
        tracked.idle = Some((place, Wait { stack, facts, ..wait }));
        Some(place)
    }

    fn facts_of(&self, details: &Details, rivals: &mut Rivals) -> WaitFacts {
        let waker = details.waker as u32;
        let mut facts = WaitFacts {
            waker: self.threads.by_id.get(&waker).map(|it| it.thread.name.clone()),
            waker_id: (waker != 0).then_some(Pid(waker)),
            ..endpoints::facts(&details.endpoint)
        };
        rivals.name(details, &mut facts);
        facts
    }

    /// Takes the record of a wait that has ended without a walk.
    pub fn take_unwalked(
        &mut self,
        record: &UnwalkedWait,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
        early_end: &mut EarlyEnd,
    ) {
        if !self.threads.by_id.contains_key(&record.thread_id) {
            let id = Pid(record.thread_id);
            let thread = Thread { process: reader.pid(), id, ..Thread::named(UNKNOWN_THREAD) };
            self.threads.see(&WalkedStack { thread, ..WalkedStack::empty() }, 0);
        }
        let Some(tracked) = self.threads.by_id.get_mut(&record.thread_id) else { return };
        let open = tracked.take_open_wait(record.times.since);
        let unlogged = tracked.take_unlogged(record.times);
        if let Some(wait) = open {
            if wait.stack.context.request.is_some() {
                early_end.note_duration(
                    record.times.end.saturating_sub(record.times.since),
                    record.times.end,
                );
            }
            log_wait(&wait, unlogged, &mut self.reentries, reader, output);
            return;
        }
        if let Some((_, wait)) = tracked.idle.as_mut().filter(|(it, _)| it.hash == record.place) {
            (wait.stack.time, wait.flags) = (record.times.end, record.flags as u8);
            let times = with_sampled_readiness(unlogged.times);
            log_wait(wait, Unlogged { times, ..unlogged }, &mut self.reentries, reader, output);
            return;
        }
        let batch = output.batch();
        let named = batch.namer.marker_stack(&tracked.thread, NOT_SAMPLED);
        let flags = record.flags as u8;
        batch.waits.segments.extend(segments(
            named,
            unlogged.times,
            false,
            flags,
            Blocked::default(),
        ));
    }

    /// Takes the JVM's threads from a scan that began at `time`. Ends the open waits whose last
    /// record was lost, and opens the waits that the scan has caught.
    pub fn take_scan(
        &mut self,
        threads: &[&ScannedThread],
        time: u64,
        source: &impl RecordSource,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        let states = threads.iter().map(|(entry, _)| &entry.state);
        for (wait, unlogged) in self.threads.reconcile(states, time) {
            log_wait(&wait, unlogged, &mut self.reentries, reader, output);
        }
        let caught = threads.iter().filter_map(|(it, place)| Some((it, place.as_ref()?)));
        for (entry, place) in caught.filter(|(it, _)| source.is_still_away(it)) {
            let (mut wait, address) = walk_in_place(&entry.state, place, reader, unwinder);
            wait.facts = subject_of(entry, place, source, reader).unwrap_or_default();
            // A thread that has run meanwhile may have changed its stack during the walk.
            if source.is_still_away(entry) {
                self.open(wait, address, &entry.state, reader, output.batch());
            }
        }
    }

    fn open(
        &mut self,
        wait: Wait<'static>,
        address: u64,
        state: &ThreadState,
        reader: &mut JvmReader,
        batch: &mut BatchBuilder,
    ) {
        // The names are read and cached now, since the JVM may be gone when the wait ends.
        let named = reader.name_stack(&wait.stack, batch);
        if let Some(lock) = &wait.lock {
            reader.name_lock(lock, batch);
        }
        watch_for_reentry(&wait, named, &mut self.reentries, batch);
        if let Some(joining) = &mut self.joining {
            joining.note_open(&wait, state, is_idle(&wait, named, batch));
        }
        let tracked = self.threads.see(&wait.stack, address);
        tracked.open = Some((wait, *state));
    }

    /// Logs the open waits up to `time`, which must be the time of the last scan.
    pub fn flush(&mut self, time: u64, reader: &mut JvmReader, output: &mut Output<'_>) {
        for tracked in self.threads.by_id.values_mut() {
            let Some((_, state)) = tracked.open else { continue };
            let unlogged = tracked.take_unlogged(state.open_wait_until(time));
            if let Some((wait, _)) = &tracked.open {
                log_wait(wait, unlogged, &mut self.reentries, reader, output);
            }
        }
    }
}

/// Rounds an idle thread's short wait for a CPU to nothing or to a whole period, so that its mean stays.
fn with_sampled_readiness(mut times: WaitTimes) -> WaitTimes {
    let ready = &mut times.weights[1];
    if *ready < READY_PERIOD_NANOS {
        *ready = if fastrand::u64(..READY_PERIOD_NANOS) < *ready { READY_PERIOD_NANOS } else { 0 };
    }
    times
}

/// Walks a waiting thread in the JVM's live memory. Returns its wait and its `Thread*`, which are
/// valid only if the thread has not run meanwhile.
fn walk_in_place(
    state: &ThreadState,
    place: &WaitSnapshot,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
) -> (Wait<'static>, u64) {
    let jvm = reader.jvm();
    let time = monotonic_nanos();
    let memory = jvm.memory.cached();
    let thread = jvm.thread_at(place.thread_pointer).unwrap_or(0);
    let mut start = Start {
        registers: place.registers,
        probed_caller: place.probed_caller,
        ..Start::default()
    };
    start.read_thread(&memory, &jvm.layout, thread);
    let lock = Lock::awaited_by(&memory, &jvm.layout, thread);
    let blocker = blocker_of(&memory, &jvm.layout, thread);
    let is_carrier = start.continuation_entry != 0;
    let mut name = [0; MAX_THREAD_NAME_BYTES];
    let text = is_carrier
        .then(|| heap::virtual_thread_name(&memory, &jvm.layout, thread, &mut name))
        .flatten();
    let walked =
        unwinder.walker.walk(&mut reader.code, &mut unwinder.libraries, &memory, &start, None);
    let object = |it: &Objects<'_>| {
        heap::running_thread_object(&it.memory, &it.jvm.layout, thread, is_carrier)
    };
    let context = reader.contexts.read(&reader.code.jvm, object);
    let header = SampleHeader {
        thread,
        thread_id: state.thread_id,
        command: place.command,
        flags: text.map_or(0, |it| FLAG_VIRTUAL_NAME | (u8::from(it.is_utf16) * FLAG_UTF16_NAME)),
        ..SampleHeader::default()
    };
    let named_thread = reader.thread(&header, &name[..text.map_or(0, |it| it.bytes)]);
    let kernel_frames = place.kernel_frames.iter().take(place.kernel_depth as usize);
    let stack = WalkedStack {
        kernel_frames: kernel_frames.copied().collect(),
        is_at_switch: true,
        context,
        ..WalkedStack::of(named_thread, time, walked)
    };
    let flags = state.flags | (u8::from(is_carrier) * FLAG_CARRIER);
    let (blocking, facts) = (Some(place.blocking), WaitFacts::default());
    (Wait { stack, lock, flags, blocking, facts, blocker }, thread)
}

/// Returns the peer or the file of the system call in which a scan has caught a thread.
fn subject_of(
    entry: &ScanEntry,
    place: &WaitSnapshot,
    source: &impl RecordSource,
    reader: &JvmReader,
) -> Option<WaitFacts> {
    let memory = reader.jvm().memory.cached();
    let arguments = [0, 1].map(|it| place.registers.general[usize::from(NATIVE.arguments[it])]);
    match Subject::of(NATIVE.processor, place.blocking.system_call, arguments, &memory)? {
        Subject::Descriptor(it) => source.endpoint(entry.task, it).map(|it| endpoints::facts(&it)),
        Subject::Path(address) => {
            let bytes = (0..MAX_PATH_BYTES as u32).map_while(|it| memory.field(address, it));
            let path = Vec::from_iter(bytes.take_while(|byte: &u8| *byte != 0));
            let file = Some(String::from_utf8_lossy(&path).into());
            Some(WaitFacts { file, ..WaitFacts::default() })
        }
    }
}

fn log_wait(
    wait: &Wait<'_>,
    Unlogged { times, wait_start }: Unlogged,
    reentries: &mut Reentries,
    reader: &mut JvmReader,
    output: &mut Output<'_>,
) -> NamedStack {
    let batch = output.batch();
    let named = reader.name_stack(&wait.stack, batch);
    let blocked = Blocked {
        lock: wait.lock.map(|it| reader.name_lock(&it, batch)),
        kernel: wait.blocking.map(KernelWait::of).unwrap_or_default(),
        ..Blocked::default()
    };
    let parts = [times.woken - times.since, times.end - times.woken];
    if parts
        .into_iter()
        .zip(times.weights)
        .any(|(nanos, weight)| nanos >= LONG_WAIT_NANOS && weight != nanos)
    {
        batch.notes.insert(format!(
            "process {} has more long waits than the agent's budget allows, so those of up to a second are sampled; totals hold, but a slow request can lack its wait; record it by hand to keep them all",
            reader.pid()
        ));
    }
    let client_span = wait.stack.context.client_span.clone();
    let mut facts = WaitFacts { client_span, ..wait.facts.clone() };
    if times.woken - wait_start >= LONG_WAIT_NANOS {
        watch_for_reentry(wait, named, reentries, batch);
        reader.name_pool(named.stack, wait.blocker, batch, &mut facts);
    }
    let reentry = reentries.within(wait.stack.thread.id.0, wait_start..times.woken);
    let reentry = reentry.map(|(start, lock)| (start, reader.name_lock(&lock, batch)));
    if named.is_lost {
        let kind = RecordKind {
            code: EVENT_SWITCH,
            is_preempted: wait.flags & FLAG_PREEMPTED != 0,
            has_lock: wait.lock.is_some() || reentry.is_some(),
        };
        output.note_lost_stack(kind, times.since..times.end);
    }
    let log = &mut output.batch().waits;
    let facts = log.add_facts(facts);
    for segment in segments(named, times, times.since == wait_start, wait.flags, blocked) {
        let segment = WaitSegment { facts, ..segment };
        match reentry {
            Some((start, lock)) => log.segments.extend(segment.split_at_reentry(start, lock)),
            None => log.segments.push(segment),
        }
    }
    named
}

fn watch_for_reentry(
    wait: &Wait<'_>,
    named: NamedStack,
    reentries: &mut Reentries,
    batch: &BatchBuilder,
) {
    if wait.lock.is_none() && is_worth_watching(batch.namer.java_names(named.stack)) {
        reentries.watch(wait.stack.thread.id.0, wait.stack.time);
    }
}

/// Returns a segment for the time that a thread was blocked, and one for its wait for a CPU. A
/// segment with no weight or no length is left out. If `is_first`, the first one counts the wait.
fn segments(
    named: NamedStack,
    times: WaitTimes,
    is_first: bool,
    flags: u8,
    blocked: Blocked,
) -> impl Iterator<Item = WaitSegment> {
    let WaitTimes { since, woken, end, weights } = times;
    let has = |flag: u8| flags & flag != 0;
    let blocked =
        Blocked { is_signalled: has(FLAG_SIGNALLED), is_carrier: has(FLAG_CARRIER), ..blocked };
    let ready = if has(FLAG_PREEMPTED) { Phase::Preempted } else { Phase::Woken };
    let parts =
        [(since..woken, Phase::Blocked(blocked)), (woken..end, ready)].into_iter().zip(weights);
    let parts = parts.filter(|((range, _), weight)| *weight != 0 && !range.is_empty()).enumerate();
    parts.map(move |(index, ((range, phase), weight))| WaitSegment {
        named,
        range,
        weight,
        is_first: is_first && index == 0,
        phase,
        facts: None,
    })
}
