//! Logs who holds the locks that one JVM's threads wait for.

use foldhash::HashSet;
use jprof_common::{
    heap::epoch,
    lock::Lock,
    record::{EVENT_RELEASE, SampleHeader},
};
use jprof_model::{Pid, events::Event};

use super::{Shared, monotonic_nanos, profiled::Profiled};
use crate::{
    hotspot::{Objects, Owner, owner, reentered_lock},
    record::waits::{Hold, Holder, LockId, LockSighting},
    unwind::symbolize::WalkedStack,
};

impl Profiled {
    pub fn lock_id(&self, lock: &Lock) -> LockId {
        LockId { process: self.process.pid(), address: lock.address, epoch: lock.epoch }
    }

    /// Takes a release, or a tick that may later turn out to be of a holder.
    pub fn take_possible_holder(
        &mut self,
        header: &SampleHeader,
        stack: &WalkedStack<'_>,
        shared: &mut Shared,
    ) {
        self.waits.see(stack, header.thread);
        let (named, time) = (self.name(stack, shared), header.time);
        let log = &mut shared.round.builder(&self.labels).waits;
        if header.event != EVENT_RELEASE {
            return log.ticks.push((time, named));
        }
        let lock = self.lock_id(&header.lock);
        log.wakers.push(Hold { lock, time, holder: Holder::Walked(named) });
        if header.lock.is_monitor == 0 {
            log.sightings.push(LockSighting {
                waiter: Pid(header.woken_thread as u32),
                time,
                lock,
            });
        }
    }

    /// Looks who has the locks that threads have long been waiting for. No release may ever tell.
    pub fn note_holders(&mut self, time: u64, shared: &mut Shared) {
        if !shared.events.contains(&Event::LOCK_HOLDER) {
            return;
        }
        let waiters = Vec::from_iter(self.waits.threads.iter().filter_map(|(id, tracked)| {
            let (wait, _) = tracked.open.as_ref()?;
            let lock = wait.lock.or_else(|| self.reentries.current_lock(*id))?;
            Some((*id, tracked.address, lock.class_name))
        }));
        if waiters.is_empty() {
            return;
        }
        // A collector may have moved a lock, and put another in its place. So each is found anew.
        let look = |objects: &Objects<'_>| {
            let awaited =
                Vec::from_iter(waiters.iter().filter_map(|&(id, address, class_name)| {
                    let lock = Lock::awaited_by(&objects.memory, &objects.jvm.layout, address)
                        .or_else(|| reentered_lock(objects, address))?;
                    (lock.class_name == class_name).then(|| (id, lock, monotonic_nanos()))
                }));
            let owners = self.owners(objects, awaited.iter().map(|it| it.1));
            (awaited, owners)
        };
        let Some((awaited, owners)) = Objects::between_collections(&self.code.jvm, look) else {
            return;
        };
        for (id, lock, time) in awaited {
            let sighting = LockSighting { waiter: Pid(id), time, lock: self.lock_id(&lock) };
            shared.round.builder(&self.labels).waits.sightings.push(sighting);
            self.reentries.relocate(id, lock);
            let open = self.waits.threads.get_mut(&id).and_then(|it| it.open.as_mut());
            open.and_then(|(wait, _)| wait.lock.as_mut()).into_iter().for_each(|it| *it = lock);
        }
        self.log_holders(owners, time, shared);
    }

    /// Leaves out the locks that may have moved since their addresses were read.
    pub(super) fn owners(
        &self,
        objects: &Objects<'_>,
        locks: impl IntoIterator<Item = Lock>,
    ) -> Vec<(Lock, Owner)> {
        let (mut seen, threads) = (HashSet::default(), self.waits.addresses());
        let distinct = locks.into_iter().filter(|lock| seen.insert((lock.address, lock.epoch)));
        let mut owners =
            Vec::from_iter(distinct.filter_map(|it| Some((it, owner(objects, &it, &threads)?))));
        let now = (!owners.is_empty()).then(|| epoch(&objects.jvm.memory, &objects.jvm.layout));
        owners.retain(|(lock, _)| lock.is_monitor != 0 || Some(lock.epoch) == now);
        owners
    }

    pub(super) fn log_holders(
        &mut self,
        owners: Vec<(Lock, Owner)>,
        time: u64,
        shared: &mut Shared,
    ) {
        let mut searched = None;
        for (lock, owner) in owners {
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
            let hold = holder.map(|holder| Hold { lock: self.lock_id(&lock), time, holder });
            shared.round.builder(&self.labels).waits.holds.extend(hold);
        }
    }
}
