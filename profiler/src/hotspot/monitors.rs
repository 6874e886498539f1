//! The monitor that a thread waits at, and its owner. HotSpot has named owners in four ways.

use std::{cell::RefCell, collections::HashMap};

use jprof_common::memory::{Memory, slot};

use super::{Attached, JavaThread, LayoutError, objects::Objects};

/// The owner locked the object before it had a monitor, and has not noticed the monitor yet.
const ANONYMOUS_OWNER: u64 = 1;
const LOCK_STACK_CAPACITY: u32 = 8;

pub struct Monitors<'a> {
    attached: &'a Attached,
    objects: &'a Objects<'a>,
    threads: &'a [JavaThread],
    /// The thread's fields for the monitor that it enters, and for the one that it waits on.
    awaited: [u32; 2],
    object: u32,
    owner: u32,
    /// Thousands of threads can wait for one monitor.
    owners: RefCell<HashMap<u64, Option<u64>>>,
}

impl<'a> Monitors<'a> {
    pub fn new(
        attached: &'a Attached,
        objects: &'a Objects<'a>,
        threads: &'a [JavaThread],
    ) -> Result<Self, LayoutError> {
        let structs = &attached.structs;
        let of_thread =
            |name| structs.offset(&[&format!("JavaThread::{name}"), &format!("Thread::{name}")]);
        Ok(Self {
            attached,
            objects,
            threads,
            awaited: [
                of_thread("_current_pending_monitor")?,
                of_thread("_current_waiting_monitor")?,
            ],
            object: structs.offset(&["ObjectMonitor::_object"])?,
            owner: structs.offset(&["ObjectMonitor::_owner"])?,
            owners: RefCell::default(),
        })
    }

    /// The object, and the `JavaThread` that has locked it.
    pub fn awaited(&self, thread: &JavaThread) -> Option<(u64, Option<u64>)> {
        let jvm = &self.attached.jvm;
        let mut monitors =
            self.awaited.iter().filter_map(|it| jvm.memory.field(thread.address, *it));
        let monitor: u64 = monitors.find(|monitor| *monitor != 0)?;
        let mut reference = monitor.wrapping_add(self.object.into());
        // It became a handle, and no table gives the field's type.
        if jvm.version >= 16 {
            reference = jvm.memory.get(reference)?;
        }
        let object = self.objects.root(reference)?;
        let find = || self.owner(monitor, object).map(|owner| owner.address);
        Some((object, *self.owners.borrow_mut().entry(monitor).or_insert_with(find)))
    }

    fn owner(&self, monitor: u64, object: u64) -> Option<&JavaThread> {
        let Attached { jvm, structs, .. } = self.attached;
        let field = |base, name: &str| jvm.memory.field::<u64>(base, structs.offset(&[name]).ok()?);
        let mut threads = self.threads.iter();
        let mut owner: u64 = jvm.memory.field(monitor, self.owner).filter(|owner| *owner != 0)?;
        if owner == ANONYMOUS_OWNER {
            match field(monitor, "ObjectMonitor::_stack_locker").filter(|lock| *lock != 0) {
                Some(lock) => owner = lock,
                None => return threads.find(|it| self.has_on_lock_stack(it, object) == Some(true)),
            }
        }
        threads.find(|thread| {
            thread.address == owner
                || thread.stack.contains(&owner)
                || field(thread.address, "JavaThread::_monitor_owner_id") == Some(owner)
        })
    }

    fn has_on_lock_stack(&self, thread: &JavaThread, object: u64) -> Option<bool> {
        let Attached { jvm, structs, .. } = self.attached;
        let offset = |name| structs.offset(&[name]).ok();
        let stack = offset("JavaThread::_lock_stack")?;
        let base = stack + offset("LockStack::_base[0]")?;
        // An offset in the thread.
        let top: u32 = jvm.memory.field(thread.address, stack + offset("LockStack::_top")?)?;
        let mut entries = 0..(top.checked_sub(base)? / 8).min(LOCK_STACK_CAPACITY) as i32;
        Some(
            entries
                .any(|index| jvm.memory.field(slot(thread.address, index), base) == Some(object)),
        )
    }
}
