//! Finds the lock that a blocked thread waits for.

use bytemuck::{Pod, Zeroable};

use crate::{heap, layout::JvmLayout, memory::Memory, method::symbol_hash};

/// Identifies a monitor, or a lock of `java.util.concurrent`. A value of all zeroes means no lock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Lock {
    /// The address of the `ObjectMonitor`, or of the object that the thread parks for.
    pub address: u64,
    /// The `Symbol*` of the name of the object's class, or zero if it could not be read.
    pub class_name: u64,
    /// The [`symbol_hash`] of that name.
    pub class_hash: u32,
    pub is_monitor: u16,
    /// The [`heap::epoch`] in which the object had this address. It is zero for a monitor, which
    /// never moves.
    pub epoch: u16,
}

/// Tells the kernel that a thread was notified or signalled, and now waits to get its lock back.
/// The thread sleeps through that change, so only userspace can see it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Reentry {
    pub seen_at: u64,
    pub lock: Lock,
}

impl Lock {
    /// Returns the lock that `thread`, a `JavaThread*`, waits for. The JVM keeps its note of the
    /// lock until the thread runs Java code again, so this also works just after the wait.
    #[inline(always)]
    pub fn awaited_by(memory: &impl Memory, layout: &JvmLayout, thread: u64) -> Option<Self> {
        if layout.lock.pending_monitor == 0 {
            return None;
        }
        // Reading the thread's object also proves that this is a Java thread.
        let mut object = heap::thread_object(memory, &layout.heap, thread)?;
        let monitor: u64 = memory.field(thread, layout.lock.pending_monitor)?;
        if monitor != 0 {
            return Some(Self::of_monitor(memory, layout, monitor));
        }
        if layout.continuation.virtual_thread != 0 {
            let handle = memory.field(thread, layout.continuation.virtual_thread)?;
            object = heap::wide_reference(memory, &layout.heap, handle)?;
        }
        Self::parked_for(memory, layout, object)
    }

    #[inline(always)]
    pub fn of_monitor(memory: &impl Memory, layout: &JvmLayout, monitor: u64) -> Self {
        let object = monitor_object(memory, layout, monitor).unwrap_or(0);
        Self { address: monitor, is_monitor: 1, ..Self::of_object(memory, layout, object) }
    }

    /// Returns the lock that `thread`, a `java.lang.Thread`, has as its `parkBlocker`.
    #[inline(always)]
    pub fn parked_for(memory: &impl Memory, layout: &JvmLayout, thread: u64) -> Option<Self> {
        let blocker = heap::reference(memory, &layout.heap, thread, layout.lock.park_blocker)?;
        Self::of_blocker(memory, layout, blocker)
    }

    /// Returns the lock that a `parkBlocker` stands for, or `None` if that object is no lock.
    #[inline(always)]
    pub fn of_blocker(memory: &impl Memory, layout: &JvmLayout, blocker: u64) -> Option<Self> {
        let lock = Self::of_object(memory, layout, blocker);
        let mut name = [0; 32];
        let text = lock.class_name.wrapping_add(layout.lock.symbol_text.into());
        // The kernel cannot read a name whose page is not resident. It then takes the object for a
        // lock, and leaves the decision to userspace.
        let is_other = memory.read(text, &mut name).is_some() && !is_lock_class(&name);
        if lock.class_name == 0 || is_other {
            return None;
        }
        Some(Self { epoch: heap::epoch(memory, layout), ..lock })
    }

    #[inline(always)]
    fn of_object(memory: &impl Memory, layout: &JvmLayout, object: u64) -> Self {
        let class = heap::class_of(memory, &layout.heap, object).unwrap_or(0);
        let class_name = memory.field(class, layout.method.class_name).unwrap_or(0);
        let class_hash = symbol_hash(memory, &layout.method, class_name).unwrap_or(0);
        Self { address: object, class_name, class_hash, is_monitor: 0, epoch: 0 }
    }
}

/// Returns the `parkBlocker` of the platform thread with this `JavaThread*`.
#[inline(always)]
pub fn blocker_of(memory: &impl Memory, layout: &JvmLayout, thread: u64) -> Option<u64> {
    let object = heap::thread_object(memory, &layout.heap, thread)?;
    heap::reference(memory, &layout.heap, object, layout.lock.park_blocker)
}

/// Returns the Java object that an `ObjectMonitor` belongs to.
#[inline(always)]
pub fn monitor_object(memory: &impl Memory, layout: &JvmLayout, monitor: u64) -> Option<u64> {
    let mut reference = monitor.wrapping_add(layout.lock.monitor_object.into());
    if layout.lock.monitor_object_is_handle != 0 {
        reference = memory.get(reference)?;
    }
    heap::wide_reference(memory, &layout.heap, reference)
}

/// Whether a thread that parks for an object of this class waits for a lock, and not for work or a
/// result. `name` is the first 32 bytes of the class's name.
#[inline(always)]
pub fn is_lock_class(name: &[u8; 32]) -> bool {
    const fn words(text: &[u8; 32]) -> [u64; 4] {
        let parts = text.as_chunks::<8>().0;
        [
            u64::from_le_bytes(parts[0]),
            u64::from_le_bytes(parts[1]),
            u64::from_le_bytes(parts[2]),
            u64::from_le_bytes(parts[3]),
        ]
    }
    const REENTRANT: [u64; 4] = words(b"java/util/concurrent/locks/Reent");
    const STAMPED: [u64; 4] = words(b"java/util/concurrent/locks/Stamp");
    const SEMAPHORE: [u64; 4] = words(b"java/util/concurrent/Semaphore$.");
    let name: [u64; 4] = bytemuck::cast(*name);
    let is_in_locks = name[2] == REENTRANT[2] && (name[3] == REENTRANT[3] || name[3] == STAMPED[3]);
    let is_semaphore = name[2] == SEMAPHORE[2] && name[3] << 8 == SEMAPHORE[3] << 8;
    name[0] == REENTRANT[0] && name[1] == REENTRANT[1] && (is_in_locks || is_semaphore)
}

#[cfg(test)]
mod tests {
    #[test]
    fn conditions_latches_and_queues_are_not_lock_classes() {
        for (name, expected) in [
            ("java/util/concurrent/locks/ReentrantLock$NonfairSync", true),
            ("java/util/concurrent/locks/ReentrantReadWriteLock$FairSync", true),
            ("java/util/concurrent/locks/StampedLock", true),
            ("java/util/concurrent/Semaphore$FairSync", true),
            ("java/util/concurrent/locks/AbstractQueuedSynchronizer$ConditionObject", false),
            ("java/util/concurrent/CountDownLatch$Sync", false),
            ("java/util/concurrent/SynchronousQueue$Transferer", false),
            ("shop/util/concurrent/locks/ReentrantLock$Sync", false),
        ] {
            assert_eq!(super::is_lock_class(name.as_bytes().first_chunk().unwrap()), expected);
        }
    }
}
