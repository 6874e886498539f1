//! Logs the waits of one JVM's platform threads.

use jprof_common::{
    heap,
    lock::Lock,
    method::symbol_hash,
    record::{
        EVENT_SWITCH, FLAG_CARRIER, FLAG_PREEMPTED, FLAG_SIGNALLED, FLAG_UTF16_NAME,
        FLAG_VIRTUAL_NAME, Frame, FrameKind, MAX_THREAD_NAME_BYTES, SampleHeader,
    },
    switch::{LONG_WAIT_NANOS, ThreadState, UnwalkedWait, WaitTimes, Whereabouts},
    unwind::Start,
};
use jprof_model::{
    Pid,
    frames::{NOT_SAMPLED, Thread, UNKNOWN_THREAD},
};

use super::{
    Shared,
    losses::RecordKind,
    monotonic_nanos,
    profiled::Profiled,
    reentries::is_worth_watching,
    wait_tracker::{Rest, Wait},
};
use crate::{
    hotspot::Objects,
    record::waits::{AwaitedLock, Blocked, KernelWait, Phase, Stretch},
    unwind::symbolize::{NamedStack, WalkedStack},
};

impl Profiled {
    /// For a thread that is back from a wait.
    pub fn take_wait(
        &mut self,
        header: &SampleHeader,
        stack: WalkedStack<'_>,
        shared: &mut Shared,
    ) {
        let lock = Some(header.lock).filter(|lock| lock.address != 0);
        let tracked = self.waits.see(&stack, header.thread);
        // Those frames have their names, even if the JVM is on its way out.
        let caught = tracked.open.take().filter(|(_, state)| state.away_since == header.wait.since);
        let stack = match caught {
            Some((wait, _)) if stack.context.is_missed => wait.stack,
            Some((wait, _)) => WalkedStack { context: stack.context, ..wait.stack },
            None => stack,
        };
        let rest = tracked.rest_of(header.wait);
        let wait = Wait { stack, lock, flags: header.flags, blocking: Some(header.blocking) };
        self.log_wait(&wait, rest, shared);
    }

    pub fn take_unwalked_wait(&mut self, record: &UnwalkedWait, shared: &mut Shared) {
        if !self.waits.threads.contains_key(&record.thread_id) {
            let (process, id) = (self.process.pid(), Pid(record.thread_id));
            let thread = Thread { process, id, ..Thread::named(UNKNOWN_THREAD) };
            self.waits.see(&WalkedStack { thread, ..WalkedStack::empty() }, 0);
        }
        let Some(tracked) = self.waits.threads.get_mut(&record.thread_id) else { return };
        let caught =
            tracked.open.take().filter(|(_, state)| state.away_since == record.times.since);
        let rest = tracked.rest_of(record.times);
        if let Some((wait, _)) = caught {
            return self.log_wait(&wait, rest, shared);
        }
        let builder = shared.round.builder(&self.labels);
        let named = builder.namer.marker_stack(&tracked.thread, NOT_SAMPLED);
        builder.waits.stretches.extend(stretches(
            named,
            rest.times,
            false,
            record.flags as u8,
            Blocked::default(),
        ));
    }

    /// Walks a thread in place. The result holds only if the thread has not run meanwhile.
    pub fn walk_waiting(
        &mut self,
        state: &ThreadState,
        place: &Whereabouts,
        shared: &mut Shared,
    ) -> (Wait<'static>, u64) {
        let (jvm, time) = (&self.code.jvm, monotonic_nanos());
        let (memory, thread) =
            (jvm.memory.cached(), jvm.thread_at(place.thread_pointer).unwrap_or(0));
        let mut start = Start {
            registers: place.registers,
            probed_caller: place.probed_caller,
            ..Start::default()
        };
        start.read_thread(&memory, &jvm.layout, thread);
        let lock = Lock::awaited_by(&memory, &jvm.layout, thread);
        let (is_carrier, mut name) = (start.continuation_entry != 0, [0; MAX_THREAD_NAME_BYTES]);
        let text = is_carrier
            .then(|| heap::virtual_thread_name(&memory, &jvm.layout, thread, &mut name))
            .flatten();
        let walked =
            shared.walker.walk(&mut self.code, &mut shared.libraries, &memory, &start, None);
        let object = |it: &Objects<'_>| {
            heap::running_thread_object(&it.memory, &it.jvm.layout, thread, is_carrier)
        };
        let context = self.contexts.read(&self.code.jvm, object);
        let header = SampleHeader {
            thread,
            thread_id: state.thread_id,
            command: place.command,
            flags: text
                .map_or(0, |it| FLAG_VIRTUAL_NAME | (u8::from(it.is_utf16) * FLAG_UTF16_NAME)),
            ..SampleHeader::default()
        };
        let stack = WalkedStack {
            kernel_frames: place
                .kernel_frames
                .iter()
                .take(place.kernel_depth as usize)
                .copied()
                .collect(),
            is_at_switch: true,
            context,
            ..WalkedStack::of(
                self.thread(&header, &name[..text.map_or(0, |it| it.bytes)]),
                time,
                walked,
            )
        };
        let flags = state.flags | (u8::from(is_carrier) * FLAG_CARRIER);
        (Wait { stack, lock, flags, blocking: Some(place.blocking) }, thread)
    }

    pub fn open_wait(
        &mut self,
        (wait, address): (Wait<'static>, u64),
        state: &ThreadState,
        shared: &mut Shared,
    ) {
        // The JVM may be gone when it ends.
        let named = self.name(&wait.stack, shared);
        wait.lock.map(|lock| self.name_lock(&lock, shared));
        self.watch_for_reentry(&wait, named, shared);
        let tracked = self.waits.see(&wait.stack, address);
        tracked.open = Some((wait, *state));
    }

    /// Logs the waits that still go on, up to `time`, which must be that of the last scan.
    pub fn flush_waits(&mut self, time: u64, shared: &mut Shared) {
        let mut threads = std::mem::take(&mut self.waits.threads);
        for tracked in threads.values_mut() {
            let Some((_, state)) = tracked.open else { continue };
            let rest = tracked.rest_of(state.wait_until(time));
            if let Some((wait, _)) = &tracked.open {
                self.log_wait(wait, rest, shared);
            }
        }
        self.waits.threads = threads;
    }

    pub(super) fn log_wait(&mut self, wait: &Wait<'_>, rest: Rest, shared: &mut Shared) {
        let Rest { times, since } = rest;
        let named = self.name(&wait.stack, shared);
        let blocked = Blocked {
            lock: wait.lock.map(|it| self.name_lock(&it, shared)),
            kernel: wait.blocking.map(KernelWait::of).unwrap_or_default(),
            ..Blocked::default()
        };
        if times.woken - since >= LONG_WAIT_NANOS {
            self.watch_for_reentry(wait, named, shared);
        }
        let reentry = self.reentries.within(wait.stack.thread.id.0, since..times.woken);
        let reentry = reentry.map(|(start, lock)| (start, self.name_lock(&lock, shared)));
        if named.is_lost {
            let kind = RecordKind {
                code: EVENT_SWITCH,
                is_preempted: wait.flags & FLAG_PREEMPTED != 0,
                has_lock: wait.lock.is_some() || reentry.is_some(),
            };
            self.note_lost_stack(kind, times.since..times.end, shared);
        }
        let log = &mut shared.round.builder(&self.labels).waits;
        for stretch in stretches(named, times, times.since == since, wait.flags, blocked) {
            match reentry {
                Some((start, lock)) => log.stretches.extend(stretch.reentering(start, lock)),
                None => log.stretches.push(stretch),
            }
        }
    }

    fn watch_for_reentry(&mut self, wait: &Wait<'_>, named: NamedStack, shared: &mut Shared) {
        let namer = &shared.round.builder(&self.labels).namer;
        if wait.lock.is_none() && is_worth_watching(namer.java_names(named.stack)) {
            self.reentries.watch(wait.stack.thread.id.0, wait.stack.time);
        }
    }

    pub(super) fn name_lock(&mut self, lock: &Lock, shared: &mut Shared) -> AwaitedLock {
        let jvm = &self.code.jvm;
        // The kernel cannot read a name that is not resident.
        let hash = match lock.class_hash {
            0 => symbol_hash(&jvm.memory, &jvm.layout.method, lock.class_name).unwrap_or(0),
            hash => hash,
        };
        let class = Frame::new(FrameKind::Class, lock.class_name, hash, 0);
        AwaitedLock {
            id: self.lock_id(lock),
            class: shared.round.builder(&self.labels).namer.class(
                &self.code,
                &mut self.symbols,
                class,
            ),
            is_monitor: lock.is_monitor != 0,
        }
    }
}

/// Those of a wait's two parts that have any weight.
fn stretches(
    named: NamedStack,
    times: WaitTimes,
    is_first: bool,
    flags: u8,
    blocked: Blocked,
) -> impl Iterator<Item = Stretch> {
    let WaitTimes { since, woken, end, weights } = times;
    let has = |flag: u8| flags & flag != 0;
    let blocked =
        Blocked { is_signalled: has(FLAG_SIGNALLED), is_carrier: has(FLAG_CARRIER), ..blocked };
    let ready = if has(FLAG_PREEMPTED) { Phase::Preempted } else { Phase::Woken };
    let parts =
        [(since..woken, Phase::Blocked(blocked)), (woken..end, ready)].into_iter().zip(weights);
    let parts = parts.filter(|((range, _), weight)| *weight != 0 && !range.is_empty()).enumerate();
    parts.map(move |(index, ((range, phase), weight))| Stretch {
        named,
        range,
        weight,
        is_first: is_first && index == 0,
        phase,
    })
}
