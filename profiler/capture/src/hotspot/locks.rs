//! Where a JVM notes the locks that threads wait for, and who owns each.

use std::iter::successors;

use jprof_common::{
    heap,
    layout::LockLayout,
    lock::{Lock, monitor_object},
    memory::{Memory, slot},
};

use super::{
    Jvm, LayoutError, State, java_fields::class_fields, java_threads::state_of, objects::Objects,
    threads, vm_structs::VmStructs,
};

/// The owner locked the object before it had a monitor, and has not noticed the monitor yet.
const ANONYMOUS_OWNER: u64 = 1;
/// From JDK 24 an owner is a thread's id, and the smaller values have other meanings.
const FIRST_THREAD_ID: u64 = 3;
const LOCK_STACK_CAPACITY: u32 = 8;
/// Only this many of the newest threads in a lock's queue are searched for one that was signalled.
const MAX_QUEUE_SEARCH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The address of a `JavaThread`, which may be carrying the virtual thread that owns it.
    Platform(u64),
    Unmounted(OwnerHint),
}

/// What a lock records of the unmounted virtual thread that owns it. The thread has to be found
/// from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnerHint {
    /// The owner's `java.lang.Thread`.
    Object(u64),
    Id(i64),
    /// The lock records no owner, but the owner has this object on its lock stack.
    HasLocked(u64),
}

pub fn layout(jvm: &Jvm, structs: &VmStructs) -> Result<LockLayout, LayoutError> {
    let Jvm { memory, methods, .. } = jvm;
    let park_blocker = class_fields(memory, structs, methods, "Thread")?.offset("parkBlocker");
    Ok(LockLayout {
        pending_monitor: threads::offset(structs, "_current_pending_monitor")?,
        monitor_object: structs.offset(&["ObjectMonitor::_object"])?,
        // No table gives this field's type, so the version decides.
        monitor_object_is_handle: (jvm.version >= 16).into(),
        park_blocker: park_blocker
            .ok_or_else(|| LayoutError::Missing("the Java field \"parkBlocker\"".into()))?,
        symbol_text: structs.offset(&["Symbol::_body"])?,
        padding: 0,
    })
}

/// The lock that a `JavaThread` is waiting to get back, after `Object.wait` or a condition's `await`.
pub fn reentered_lock(objects: &Objects<'_>, thread: u64) -> Option<Lock> {
    let (memory, layout) = (&objects.memory, &objects.jvm.layout);
    if layout.lock.pending_monitor == 0 {
        return None;
    }
    let object = heap::thread_object(memory, &layout.heap, thread)?;
    let waiting_monitor = threads::offset(&objects.jvm.structs, "_current_waiting_monitor").ok()?;
    let monitor: u64 = memory.field(thread, waiting_monitor)?;
    if monitor != 0 {
        // The notifier sets this state on the thread's behalf.
        let is_notified = state_of(objects, object)? == State::Blocked;
        return is_notified.then(|| Lock::of_monitor(memory, layout, monitor));
    }
    let may_carry = layout.continuation.virtual_thread != 0;
    signalled_lock(objects, heap::running_thread_object(memory, layout, thread, may_carry)?)
}

/// Returns the lock in whose queue a signal has put this `java.lang.Thread`. Such a thread is still
/// parked with the lock's condition as its blocker.
pub(super) fn signalled_lock(objects: &Objects<'_>, thread: u64) -> Option<Lock> {
    let condition = objects.reference(thread, "parkBlocker")?;
    objects.offset(objects.class_of(condition)?, "firstWaiter")?;
    let (lock, id) =
        (objects.reference(condition, "this$0")?, objects.value::<i64>(thread, "tid")?);
    let previous = |node: &u64| objects.reference(*node, "prev");
    let mut queue = successors(objects.reference(lock, "tail"), previous).take(MAX_QUEUE_SEARCH);
    // JDK 14 renamed the field. While a collector moves a thread, only its id is sure to be the same.
    let waiter =
        |node| objects.reference(node, "waiter").or_else(|| objects.reference(node, "thread"));
    queue.find(|node| waiter(*node).and_then(|it| objects.value(it, "tid")) == Some(id))?;
    Lock::of_blocker(&objects.memory, &objects.jvm.layout, lock)
}

/// Returns a lock's owner. `threads` are the addresses of all of the JVM's `JavaThread`s.
/// Semaphores, stamped locks and read locks have no owner.
pub fn owner(objects: &Objects<'_>, lock: &Lock, threads: &[u64]) -> Option<Owner> {
    match lock.is_monitor {
        0 => exclusive_owner(objects, lock.address),
        _ => monitor_owner(objects, lock.address, threads),
    }
}

pub(super) fn exclusive_owner(objects: &Objects<'_>, blocker: u64) -> Option<Owner> {
    let thread = objects.reference(objects.newest_copy(blocker), "exclusiveOwnerThread")?;
    let is_virtual = objects.class_of(thread) == objects.jvm.virtual_thread_class;
    match if is_virtual { objects.reference(thread, "carrierThread") } else { Some(thread) } {
        Some(platform) => {
            objects.value(platform, "eetop").filter(|it| *it != 0).map(Owner::Platform)
        }
        None => Some(Owner::Unmounted(OwnerHint::Object(thread))),
    }
}

/// Returns the owner of an `ObjectMonitor`. Depending on the JDK and on how the object was first
/// locked, HotSpot records the owner's `JavaThread`, an address in its stack, its id, or only that
/// the owner is anonymous.
pub(super) fn monitor_owner(objects: &Objects<'_>, monitor: u64, threads: &[u64]) -> Option<Owner> {
    const OWNER_ID: &str = "JavaThread::_monitor_owner_id";
    let Objects { jvm, memory } = objects;
    let find = |owns: &dyn Fn(u64) -> bool| threads.iter().copied().find(|it| owns(*it));
    let in_stack = |place| find(&|thread| threads::stack(jvm, memory, thread).contains(&place));
    let thread = match objects.member(monitor, "ObjectMonitor::_owner")? {
        0 => None,
        ANONYMOUS_OWNER => match objects.member(monitor, "ObjectMonitor::_stack_locker") {
            None | Some(0) => {
                let object = monitor_object(memory, &jvm.layout, monitor)?;
                let found =
                    find(&|thread| has_on_lock_stack(objects, thread, object) == Some(true));
                if found.is_none() && jvm.structs.has(OWNER_ID) {
                    return Some(Owner::Unmounted(OwnerHint::HasLocked(object)));
                }
                found
            }
            Some(place) => in_stack(place),
        },
        id if jvm.structs.has(OWNER_ID) => {
            let carrier = find(&|thread| objects.member(thread, OWNER_ID) == Some(id));
            if carrier.is_none() && id >= FIRST_THREAD_ID {
                return Some(Owner::Unmounted(OwnerHint::Id(id as i64)));
            }
            carrier
        }
        owner => find(&|thread| thread == owner).or_else(|| in_stack(owner)),
    };
    thread.map(Owner::Platform)
}

fn has_on_lock_stack(objects: &Objects<'_>, thread: u64, object: u64) -> Option<bool> {
    let Objects { jvm, memory } = objects;
    let offset = |name| jvm.structs.offset(&[name]).ok();
    let stack = offset("JavaThread::_lock_stack")?;
    let base = stack + offset("LockStack::_base[0]")?;
    // The top of the lock stack is an offset from the start of the `JavaThread`.
    let top: u32 = memory.field(thread, stack + offset("LockStack::_top")?)?;
    let mut entries = 0..(top.checked_sub(base)? / 8).min(LOCK_STACK_CAPACITY) as i32;
    let entry = |index| slot(thread, index).wrapping_add(base.into());
    Some(entries.any(|index| locked_object(objects, entry(index)).contains(&Some(object))))
}

/// Returns both objects that an entry of a lock stack can mean: the entry as a plain address, and
/// as a reference. Generational ZGC gives the entry no colour, and the older ZGC can leave it out
/// of date.
pub(super) fn locked_object(Objects { jvm, memory }: &Objects<'_>, entry: u64) -> [Option<u64>; 2] {
    [memory.get(entry), heap::wide_reference(memory, &jvm.layout.heap, entry)]
}
