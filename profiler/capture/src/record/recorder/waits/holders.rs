//! Logs who holds the locks that one JVM's threads wait for.
//!
//! A holder mostly shows itself by waking a waiter when it releases the lock. A holder that keeps
//! the lock for long is found by reading the lock's owner from the JVM.

use foldhash::HashSet;
use jprof_common::{
    heap::epoch,
    lock::Lock,
    record::{EVENT_RELEASE, SampleHeader},
};
use jprof_model::Pid;

use super::{PlatformWaits, threads::ThreadTracker, unmounted::OwnerSearch};
use crate::{
    hotspot::{Objects, Owner, VirtualThreads, owner, reentered_lock},
    record::{
        recorder::{
            clock::monotonic_nanos,
            round::Output,
            stacks::{JvmReader, Unwinder},
        },
        waits::{Holder, LockHold, LockSighting},
    },
    unwind::symbolize::WalkedStack,
};

/// Takes the sample of a release, or a tick whose thread may later turn out to have held a lock.
pub fn take_possible_holder(
    header: &SampleHeader,
    stack: &WalkedStack<'_>,
    threads: &mut ThreadTracker,
    reader: &mut JvmReader,
    output: &mut Output<'_>,
) {
    threads.see(stack, header.thread);
    let time = header.time;
    let batch = output.batch();
    let named = reader.name_stack(stack, batch);
    let log = &mut batch.waits;
    if header.event != EVENT_RELEASE {
        return log.ticks.push((time, named));
    }
    let lock = reader.lock_id(&header.lock);
    log.holds.push(LockHold { lock, time, holder: Holder::Walked(named), is_release: true });
    if header.lock.is_monitor == 0 {
        log.sightings.push(LockSighting { waiter: Pid(header.woken_thread as u32), time, lock });
    }
}

/// Reads and logs the owners of the locks that open waits are for, since the release that would
/// show them may never come.
pub fn log_for_open_waits(
    time: u64,
    PlatformWaits { threads, reentries, .. }: &mut PlatformWaits,
    virtual_threads: Option<&VirtualThreads>,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
    output: &mut Output<'_>,
) {
    let waiters = Vec::from_iter(threads.by_id.iter().filter_map(|(id, tracked)| {
        let (wait, _) = tracked.open.as_ref()?;
        let lock = wait.lock.or_else(|| reentries.current_lock(*id))?;
        Some((*id, tracked.address, lock.class_name))
    }));
    if waiters.is_empty() {
        return;
    }
    // A collector may have moved a lock and put another in its place, so each is found again.
    let read = |objects: &Objects<'_>| {
        let awaited = Vec::from_iter(waiters.iter().filter_map(|&(id, address, class_name)| {
            let lock = Lock::awaited_by(&objects.memory, &objects.jvm.layout, address)
                .or_else(|| reentered_lock(objects, address))?;
            (lock.class_name == class_name).then(|| (id, lock, monotonic_nanos()))
        }));
        let owners = read_owners(objects, awaited.iter().map(|(_, lock, _)| *lock), threads);
        (awaited, owners)
    };
    let Some((awaited, owners)) = Objects::between_collections(reader.jvm(), read) else { return };
    for (id, lock, time) in awaited {
        let sighting = LockSighting { waiter: Pid(id), time, lock: reader.lock_id(&lock) };
        output.batch().waits.sightings.push(sighting);
        reentries.relocate(id, lock);
        let open = threads.by_id.get_mut(&id).and_then(|it| it.open.as_mut());
        if let Some(known) = open.and_then(|(wait, _)| wait.lock.as_mut()) {
            *known = lock;
        }
    }
    log_owners(owners, time, threads, virtual_threads, reader, unwinder, output);
}

/// Reads the owner of each distinct lock. Leaves out the locks that a collection may have moved
/// since their addresses were read.
pub(super) fn read_owners(
    objects: &Objects<'_>,
    locks: impl IntoIterator<Item = Lock>,
    threads: &ThreadTracker,
) -> Vec<(Lock, Owner)> {
    let addresses = threads.addresses();
    let mut seen = HashSet::default();
    let distinct = locks.into_iter().filter(|lock| seen.insert((lock.address, lock.epoch)));
    let mut owners =
        Vec::from_iter(distinct.filter_map(|it| Some((it, owner(objects, &it, &addresses)?))));
    let now = (!owners.is_empty()).then(|| epoch(&objects.jvm.memory, &objects.jvm.layout));
    owners.retain(|(lock, _)| lock.is_monitor != 0 || Some(lock.epoch) == now);
    owners
}

/// Logs that each owner held its lock at `time`. An unmounted virtual thread is walked for this.
pub(super) fn log_owners(
    owners: Vec<(Lock, Owner)>,
    time: u64,
    threads: &ThreadTracker,
    virtual_threads: Option<&VirtualThreads>,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
    output: &mut Output<'_>,
) {
    let mut search = virtual_threads.map(|it| OwnerSearch::new(it, threads));
    for (lock, owner) in owners {
        let batch = output.batch();
        let holder = match owner {
            Owner::Platform(thread) => {
                let tracked = threads.by_id.values().find(|it| it.address == thread);
                tracked.map(|it| Holder::Thread(batch.namer.thread(&it.thread)))
            }
            Owner::Unmounted(hint) => {
                let walked = search.as_mut().and_then(|it| it.walk(hint, reader, unwinder, batch));
                walked.map(Holder::Walked)
            }
        };
        let lock = reader.lock_id(&lock);
        let hold = holder.map(|holder| LockHold { lock, time, holder, is_release: false });
        batch.waits.holds.extend(hold);
    }
}
