//! Reads each Java thread's state, and what it waits for. The JVM must be stopped meanwhile.

use std::{collections::HashMap, ops::Range};

use jprof_common::{heap, lock::monitor_object, memory::Memory};

use super::{Attached, LayoutError, Owner, locks, objects::Objects, threads};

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
    /// The thread waits to enter a monitor, for the first time or after `Object.wait`.
    Enter,
    /// The thread is in `Object.wait`, and has not been notified.
    Notification,
    Park,
}

#[derive(Clone, Debug)]
pub struct Awaited {
    pub wait: Wait,
    pub object: u64,
    pub class: String,
    pub owner: Option<Owner>,
}

/// The values in a thread's `java.lang.Thread`.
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

/// Returns the JVM's platform threads, oldest first.
pub fn java_threads(attached: &Attached) -> Result<Vec<JavaThread>, LayoutError> {
    let Attached { jvm, structs, .. } = attached;
    let objects = Objects::new(jvm);
    let addresses = threads::list(&jvm.memory, structs)?;
    let monitor_fields = [
        threads::offset(structs, "_current_pending_monitor")?,
        threads::offset(structs, "_current_waiting_monitor")?,
    ];
    let mut locks = AwaitedLocks::new(&objects, &addresses);
    let read = |&address: &u64| {
        let object = heap::thread_object(&objects.memory, &jvm.layout.heap, address);
        let identity = object.and_then(|object| identity(&objects, object));
        let mut monitors = monitor_fields.iter().filter_map(|it| jvm.memory.field(address, *it));
        let monitor = monitors.find(|monitor| *monitor != 0);
        let awaited = object.zip(identity).and_then(|(it, own)| locks.of(it, own.state, monitor));
        JavaThread { address, stack: threads::stack(jvm, &jvm.memory, address), identity, awaited }
    };
    Ok(addresses.iter().map(read).collect())
}

/// Describes what threads wait for. Thousands can wait for one monitor, so each monitor's owner is
/// cached.
pub struct AwaitedLocks<'a> {
    objects: &'a Objects<'a>,
    threads: &'a [u64],
    owners: HashMap<u64, Option<Owner>>,
}

impl<'a> AwaitedLocks<'a> {
    /// `threads` are the addresses of all of the JVM's `JavaThread`s.
    pub fn new(objects: &'a Objects<'a>, threads: &'a [u64]) -> Self {
        Self { objects, threads, owners: HashMap::new() }
    }

    /// Returns what a `java.lang.Thread` waits for. `monitor` is the one that the VM has noted for
    /// that thread.
    pub fn of(&mut self, thread: u64, state: State, monitor: Option<u64>) -> Option<Awaited> {
        let objects = self.objects;
        let wait = match state {
            State::Blocked => Wait::Enter,
            State::InObjectWait { .. } => Wait::Notification,
            State::Parked { .. } => Wait::Park,
            _ => return None,
        };
        let (object, owner) = if wait == Wait::Park {
            let blocker = objects.reference(thread, "parkBlocker")?;
            (blocker, locks::exclusive_owner(objects, blocker))
        } else {
            let monitor = monitor?;
            let find = || locks::monitor_owner(objects, monitor, self.threads);
            let owner = *self.owners.entry(monitor).or_insert_with(find);
            (monitor_object(&objects.memory, &objects.jvm.layout, monitor)?, owner)
        };
        Some(Awaited { wait, object, class: objects.describe(object)?, owner })
    }
}

/// Returns the object that has a thread's status and priority. JDK 19 moved the fields that virtual
/// threads lack out of `Thread`, into an object of their own.
fn field_holder(objects: &Objects<'_>, thread: u64) -> Option<u64> {
    let has_own_fields = objects.value::<u32>(thread, "threadStatus").is_some();
    if has_own_fields { Some(thread) } else { objects.reference(thread, "holder") }
}

/// `thread` is the `java.lang.Thread` of a platform thread.
pub(super) fn state_of(objects: &Objects<'_>, thread: u64) -> Option<State> {
    objects.value(field_holder(objects, thread)?, "threadStatus").map(State::from_status)
}

fn identity(objects: &Objects<'_>, thread: u64) -> Option<Identity> {
    let holder = field_holder(objects, thread)?;
    Some(Identity {
        id: objects.value(thread, "tid")?,
        is_daemon: objects.value::<u8>(holder, "daemon")? != 0,
        priority: objects.value(holder, "priority")?,
        state: state_of(objects, thread)?,
    })
}
