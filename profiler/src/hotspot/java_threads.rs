//! What each Java thread is, and what it waits for. The JVM must stand still meanwhile.

use std::ops::Range;

use jprof_common::{heap, memory::Memory};

use super::{Attached, LayoutError, monitors::Monitors, objects::Objects, threads};

/// Bits of `threadStatus`, as JVMTI defines them.
const TERMINATED: u32 = 0x2;
const RUNNABLE: u32 = 0x4;
const TIMED: u32 = 0x20;
const SLEEPING: u32 = 0x40;
const IN_OBJECT_WAIT: u32 = 0x100;
const PARKED: u32 = 0x200;
const BLOCKED: u32 = 0x400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    New,
    Runnable,
    Sleeping,
    InObjectWait { is_timed: bool },
    Parked { is_timed: bool },
    Blocked,
    Terminated,
}

impl State {
    fn from_status(status: u32) -> Self {
        let is_timed = status & TIMED != 0;
        let meanings = [
            (TERMINATED, Self::Terminated),
            (RUNNABLE, Self::Runnable),
            (BLOCKED, Self::Blocked),
            (SLEEPING, Self::Sleeping),
            (IN_OBJECT_WAIT, Self::InObjectWait { is_timed }),
            (PARKED, Self::Parked { is_timed }),
        ];
        meanings.into_iter().find(|(bit, _)| status & bit != 0).map_or(Self::New, |it| it.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// To enter a monitor, for the first time or after `Object.wait`.
    Enter,
    /// In `Object.wait`.
    Notification,
    Park,
}

#[derive(Clone, Debug)]
pub struct Awaited {
    pub wait: Wait,
    pub object: u64,
    pub class: String,
    /// The address of a `JavaThread`.
    pub owner: Option<u64>,
}

/// What its `java.lang.Thread` says.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub id: i64,
    pub is_daemon: bool,
    pub priority: i32,
    pub state: State,
}

#[derive(Clone, Debug)]
pub struct JavaThread {
    pub address: u64,
    pub stack: Range<u64>,
    pub identity: Option<Identity>,
    pub awaited: Option<Awaited>,
}

/// Oldest first.
pub fn java_threads(attached: &Attached) -> Result<Vec<JavaThread>, LayoutError> {
    let Attached { jvm, structs, .. } = attached;
    let objects = Objects::new(attached)?;
    let stack_size = structs.offset(&["JavaThread::_stack_size", "Thread::_stack_size"])?;
    let object_of = |thread| heap::thread_object(&jvm.memory, &jvm.layout.heap, thread);
    let read = |address| {
        let base: u64 = jvm.memory.field(address, jvm.layout.thread.stack_base).unwrap_or(0);
        let stack = base.saturating_sub(jvm.memory.field(address, stack_size).unwrap_or(0))..base;
        let identity = object_of(address).and_then(|object| identity(&objects, object));
        JavaThread { address, stack, identity, awaited: None }
    };
    let mut threads: Vec<_> = threads::list(&jvm.memory, structs)?.into_iter().map(read).collect();

    let monitors = Monitors::new(attached, &objects, &threads)?;
    let awaited = |thread: &JavaThread| {
        let (wait, object, owner) = match thread.identity?.state {
            State::Blocked => monitors.awaited(thread).map(|it| (Wait::Enter, it.0, it.1))?,
            State::InObjectWait { .. } => {
                monitors.awaited(thread).map(|it| (Wait::Notification, it.0, it.1))?
            }
            State::Parked { .. } => {
                let blocker = objects.reference(object_of(thread.address)?, "parkBlocker")?;
                let owner = objects.reference(blocker, "exclusiveOwnerThread");
                (Wait::Park, blocker, owner.and_then(|it| objects.value(it, "eetop")))
            }
            _ => return None,
        };
        let owner = owner.filter(|owner| *owner != 0);
        Some(Awaited { wait, object, class: objects.describe(object)?, owner })
    };
    let awaited: Vec<_> = threads.iter().map(awaited).collect();
    threads.iter_mut().zip(awaited).for_each(|(thread, awaited)| thread.awaited = awaited);
    Ok(threads)
}

fn identity(objects: &Objects<'_>, thread: u64) -> Option<Identity> {
    // JDK 19 moved what virtual threads lack into an object of its own.
    let has_own_fields = objects.value::<u32>(thread, "threadStatus").is_some();
    let holder = if has_own_fields { thread } else { objects.reference(thread, "holder")? };
    Some(Identity {
        id: objects.value(thread, "tid")?,
        is_daemon: objects.value::<u8>(holder, "daemon")? != 0,
        priority: objects.value(holder, "priority")?,
        state: State::from_status(objects.value(holder, "threadStatus")?),
    })
}
