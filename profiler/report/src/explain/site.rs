//! What one stack says about the work of its thread, in a form that outlives the stack's batch.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use jprof_model::{
    frames::{ASYNCHRONOUS_CALL, IN_FLIGHT, Kind},
    libraries::{
        generated::written_method,
        idle::{has_any, is_awaiting_work},
        jdk,
        origin::{Origin, origin},
        pools::{self, PoolKind},
        role,
    },
    samples::Batch,
    text::short_name,
};

use super::{CauseKind, Place};

/// A site keeps only this many of the application's innermost methods.
const MAX_OWN_METHODS: usize = 8;

#[derive(Debug, Default)]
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
    pub own_methods: Box<[Arc<str>]>,
    pub awaited_pool: Option<&'static PoolKind>,
    /// The kinds of pool of which the thread has a member.
    pub used_pools: Vec<&'static PoolKind>,
    /// The class whose static initialiser the thread is running.
    pub initialized_class: Option<Arc<str>>,
    pub has_java: bool,
    /// Whether the thread is in Java code or in the JVM's own, so that a pause has to wait for it.
    pub delays_pause: bool,
    pub asks_for_pause: bool,
    /// Whether the thread waits for its pool's next task.
    pub is_spare: bool,
    pub is_between_tasks: bool,
    /// Whether the thread waits for a new connection, or for any of a selector's.
    pub is_listening: bool,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum WaitKind {
    /// The thread sleeps, and no other thread can be the reason.
    Time,
    /// The thread waits for a future, a latch or the like.
    Result,
    /// The thread waits for its client's socket, which another thread watches for it.
    Client,
    /// The thread waits for another server, whose reply another thread reads.
    Reply,
    /// The thread waits for a class that another thread is initialising.
    Initializer,
    #[default]
    Unknown,
}

impl Site {
    pub fn of_stack(batch: &Batch, stack: u32) -> Self {
        let lines = batch.table.lines(stack).filter(|line| line.kind.is_java());
        let (methods, numbers): (Vec<&str>, Vec<u32>) =
            lines.map(|line| (&*line.function.name, line.number)).unzip();
        let depth = methods.iter().take_while(|name| origin(name) == Origin::Runtime).count();
        let in_runtime = &methods[..depth];
        let leaf = batch.table.lines(stack).next().map_or("", |it| &it.function.name);
        let is_in_flight = leaf == IN_FLIGHT;
        let below_java = || batch.table.lines(stack).take_while(|line| !line.kind.is_java());
        let wait = if below_java().any(|line| line.function.name.contains("::initialize_impl")) {
            WaitKind::Initializer
        } else if has_any(in_runtime, &[jdk::SLEEP]) {
            WaitKind::Time
        } else if role::awaits_socket(&methods) {
            WaitKind::Client
        } else if leaf == ASYNCHRONOUS_CALL || role::awaits_reply(&methods) {
            WaitKind::Reply
        } else if has_any(in_runtime, &jdk::RESULT_WAITS) {
            WaitKind::Result
        } else {
            WaitKind::Unknown
        };
        let io = match [&jdk::SOCKETS, &jdk::FILES].map(|it| has_any(in_runtime, it)) {
            _ if matches!(wait, WaitKind::Client | WaitKind::Reply) => CauseKind::Network,
            [true, false] => CauseKind::Network,
            [false, true] => CauseKind::File,
            _ => CauseKind::OtherIo,
        };
        let own = methods.iter().filter(|name| batch.application.owns(name));
        let own = own.filter_map(|name| Some(short_name(&written_method(name)?).into()));
        let innermost = batch.table.lines(stack).find(|line| line.kind.is_java());
        let is_between_tasks = is_awaiting_work(&methods);
        let is_listening = has_any(in_runtime, &jdk::LISTENING);
        Self {
            place: Place::of_stack(batch, stack),
            entries: entries(batch, &methods),
            path: FixedState::default().hash_one((&methods, numbers)),
            io,
            wait,
            own_methods: own.take(MAX_OWN_METHODS).collect(),
            awaited_pool: pools::awaited(&methods),
            used_pools: pools::used(&methods),
            initialized_class: methods
                .iter()
                .find_map(|it| it.strip_suffix(".<clinit>"))
                .map(|it| short_name(it).into()),
            has_java: innermost.is_some(),
            delays_pause: innermost.is_some_and(|line| line.kind != Kind::NativeMethod)
                || below_java().any(|line| line.function.name.starts_with("JVM_")),
            asks_for_pause: has_any(in_runtime, &jdk::PAUSE_REQUESTS),
            is_spare: is_between_tasks && !is_listening,
            is_listening,
            is_between_tasks,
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
    Some(
        [telling, outermost]
            .map(|name| short_name(&written_method(name).unwrap_or((*name).into())).into()),
    )
}
