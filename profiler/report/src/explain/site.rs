//! What one stack says about the work of its thread, in a form that outlives the stack's batch.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use jprof_model::{
    frames::{ASYNCHRONOUS_CALL, IN_FLIGHT},
    libraries::{
        idle::{has_any, is_awaiting_work},
        jdk,
        origin::{Origin, origin},
        role,
    },
    samples::Batch,
    text::short_name,
};

use super::{CauseKind, Place};

#[derive(Debug)]
pub(super) struct Site {
    pub place: Place,
    /// The application's methods under which a task can be listed. The first is the outermost one
    /// with a telling name, and the second is the outermost of all, which may be just `run`.
    pub entries: Option<[Arc<str>; 2]>,
    /// A hash of the Java methods and their lines, which tells one call of a query from another.
    pub path: u64,
    /// The kind of a wait for I/O with this stack.
    pub io: CauseKind,
    pub wait: WaitKind,
    pub is_between_tasks: bool,
    pub is_virtual: bool,
    pub is_serving: bool,
    pub is_event_loop: bool,
    pub is_scheduled: bool,
    pub is_consumer: bool,
    pub is_in_task: bool,
    /// Whether it only notes that a server still has the request, which has no thread.
    pub is_in_flight: bool,
}

/// What a thread in the state `waiting` waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitKind {
    /// The thread sleeps, and no other thread can be the reason.
    Time,
    /// The thread waits for a future, a latch or the like.
    Result,
    /// The thread waits for a socket, which another thread watches for it.
    Socket,
    Unknown,
}

impl Site {
    pub fn of_stack(batch: &Batch, stack: u32) -> Self {
        let lines = batch.table.lines(stack).filter(|line| line.kind.is_java());
        let (methods, numbers): (Vec<&str>, Vec<u32>) =
            lines.map(|line| (&*line.function.name, line.number)).unzip();
        let depth = methods.iter().take_while(|name| origin(name) == Origin::Runtime).count();
        let in_runtime = &methods[..depth];
        let awaits_socket = role::awaits_socket(&methods);
        let leaf = batch.table.lines(stack).next().map_or("", |it| &it.function.name);
        let is_in_flight = leaf == IN_FLIGHT;
        let io = match [&jdk::SOCKETS, &jdk::FILES].map(|it| has_any(in_runtime, it)) {
            _ if awaits_socket || leaf == ASYNCHRONOUS_CALL => CauseKind::Network,
            [true, false] => CauseKind::Network,
            [false, true] => CauseKind::File,
            _ => CauseKind::OtherIo,
        };
        let wait = if awaits_socket {
            WaitKind::Socket
        } else if has_any(in_runtime, &[jdk::SLEEP]) {
            WaitKind::Time
        } else if has_any(in_runtime, &jdk::RESULT_WAITS) {
            WaitKind::Result
        } else {
            WaitKind::Unknown
        };
        Self {
            place: Place::of_stack(batch, stack),
            entries: entries(batch, &methods),
            path: FixedState::default().hash_one((&methods, numbers)),
            io,
            wait,
            is_between_tasks: is_awaiting_work(&methods),
            is_virtual: methods.iter().any(|it| it.starts_with(jdk::VIRTUAL_THREAD_ENTRY)),
            is_serving: is_in_flight || role::is_serving(&methods),
            is_event_loop: role::is_event_loop(&methods),
            is_scheduled: role::is_scheduled(&methods),
            is_consumer: role::is_consumer(&methods),
            is_in_task: role::is_in_task(&methods),
            is_in_flight,
        }
    }
}

fn entries(batch: &Batch, methods: &[&str]) -> Option<[Arc<str>; 2]> {
    let own = || methods.iter().rev().filter(|name| batch.application.owns(name));
    let only_passes_on = |name: &str| {
        has_any(&[name], &["$$", ".lambda$", ".doFilter"])
            || [".run", ".call", ".main"].iter().any(|end| name.ends_with(end))
    };
    let outermost = own().next()?;
    let telling = own().find(|name| !only_passes_on(name)).unwrap_or(outermost);
    Some([telling, outermost].map(|name| short_name(name).into()))
}
