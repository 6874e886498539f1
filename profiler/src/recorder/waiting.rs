//! Logs the waits of one JVM's platform threads, and the holders of their locks.

use foldhash::HashSet;
use jprof_common::{
    heap,
    lock::Lock,
    method::symbol_hash,
    record::{
        FLAG_CARRIER, FLAG_PREEMPTED, FLAG_SIGNALLED, FLAG_UTF16_NAME, FLAG_VIRTUAL_NAME, Frame,
        FrameKind, MAX_THREAD_NAME_BYTES, SampleHeader,
    },
    switch::{ThreadState, UnwalkedWait, WaitTimes, Whereabouts},
    unwind::Start,
};

use super::{Shared, monotonic_nanos, profiled::Profiled, wait_tracker::Wait};
use crate::{
    events::Event,
    frames::NOT_SAMPLED,
    hotspot::{Objects, Owner, owner},
    symbolize::{NamedStack, WalkedStack},
    waits::{AwaitedLock, Blocked, Hold, Holder, Phase, Stretch},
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
        let wait = Wait { stack, lock, flags: header.flags };
        self.log_wait(&wait, rest, rest.since == header.wait.since, shared);
    }

    pub fn take_unwalked_wait(&mut self, record: &UnwalkedWait, shared: &mut Shared) {
        let Some(tracked) = self.waits.threads.get_mut(&record.thread_id) else { return };
        let caught =
            tracked.open.take().filter(|(_, state)| state.away_since == record.times.since);
        let rest = tracked.rest_of(record.times);
        if let Some((wait, _)) = caught {
            return self.log_wait(&wait, rest, rest.since == record.times.since, shared);
        }
        let builder = shared.round.builder(&self.labels);
        let named = builder.namer.marker_stack(&tracked.thread, NOT_SAMPLED);
        builder.waits.stretches.extend(stretches(named, rest, false, record.flags as u8, None));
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
        (Wait { stack, lock, flags }, thread)
    }

    pub fn open_wait(
        &mut self,
        (wait, address): (Wait<'static>, u64),
        state: &ThreadState,
        shared: &mut Shared,
    ) {
        // The JVM may be gone when it ends.
        self.name(&wait.stack, shared);
        wait.lock.map(|lock| self.name_lock(&lock, shared));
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
                self.log_wait(wait, rest, rest.since == state.away_since, shared);
            }
        }
        self.waits.threads = threads;
    }

    pub(super) fn log_wait(
        &mut self,
        wait: &Wait<'_>,
        times: WaitTimes,
        is_first: bool,
        shared: &mut Shared,
    ) {
        let (named, lock) =
            (self.name(&wait.stack, shared), wait.lock.map(|it| self.name_lock(&it, shared)));
        let log = &mut shared.round.builder(&self.labels).waits;
        log.stretches.extend(stretches(named, times, is_first, wait.flags, lock));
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
            id: (self.process.pid(), lock.address),
            class: shared.round.builder(&self.labels).namer.class(
                &self.code,
                &mut self.symbols,
                class,
            ),
            is_monitor: lock.is_monitor != 0,
        }
    }

    /// Looks who has the locks that threads have long been waiting for. No release may ever tell.
    pub fn note_holders(&mut self, time: u64, shared: &mut Shared) {
        if !shared.events.contains(&Event::LOCK_HOLDER) {
            return;
        }
        let (jvm, mut locks) = (&self.code.jvm, Vec::new());
        for tracked in self.waits.threads.values_mut() {
            if let Some((Wait { lock: Some(lock), .. }, _)) = &mut tracked.open {
                // The collector may have moved it.
                let now = Lock::awaited_by(&jvm.memory, &jvm.layout, tracked.address);
                *lock = now.filter(|now| now.class_name == lock.class_name).unwrap_or(*lock);
                locks.push(*lock);
            }
        }
        self.note_holders_of(locks, time, shared);
    }

    pub(super) fn note_holders_of(&mut self, mut locks: Vec<Lock>, time: u64, shared: &mut Shared) {
        let mut seen = HashSet::default();
        locks.retain(|lock| seen.insert(lock.address));
        let (objects, addresses) = (Objects::new(&self.code.jvm), self.waits.addresses());
        let owners =
            locks.iter().filter_map(|it| Some((it.address, owner(&objects, it, &addresses)?)));
        let mut searched = None;
        for (address, owner) in Vec::from_iter(owners) {
            let holder = match owner {
                Owner::Platform(thread) => {
                    let tracked = self.waits.threads.values().find(|it| it.address == thread);
                    let namer = &mut shared.round.builder(&self.labels).namer;
                    tracked.map(|it| Holder::Thread(namer.thread(&it.thread)))
                }
                Owner::Unmounted(clue) => {
                    self.walk_unmounted_owner(clue, &mut searched, shared).map(Holder::Walked)
                }
            };
            let hold =
                holder.map(|holder| Hold { lock: (self.process.pid(), address), time, holder });
            shared.round.builder(&self.labels).waits.holds.extend(hold);
        }
    }
}

/// Those of a wait's two parts that have any weight.
fn stretches(
    named: NamedStack,
    times: WaitTimes,
    is_first: bool,
    flags: u8,
    lock: Option<AwaitedLock>,
) -> impl Iterator<Item = Stretch> {
    let WaitTimes { since, woken, end, weights } = times;
    let has = |flag: u8| flags & flag != 0;
    let blocked =
        Blocked { lock, is_signalled: has(FLAG_SIGNALLED), is_carrier: has(FLAG_CARRIER) };
    let ready = if has(FLAG_PREEMPTED) { Phase::Preempted } else { Phase::Woken };
    let parts =
        [(since..woken, Phase::Blocked(blocked)), (woken..end, ready)].into_iter().zip(weights);
    let parts = parts.filter(|((span, _), weight)| *weight != 0 && !span.is_empty()).enumerate();
    parts.map(move |(index, ((span, phase), weight))| Stretch {
        named,
        span,
        weight,
        is_first: is_first && index == 0,
        phase,
    })
}
