//! What one stack says about the work of its thread, in a form that outlives the stack's batch.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use jprof_model::{
    frames::{ASYNCHRONOUS_CALL, IN_FLIGHT, Kind, NOT_SAMPLED},
    libraries::{
        idle::{has_any, is_awaiting_work},
        origin::Origin,
        pools::{self, PoolKind},
    },
    samples::Batch,
    text::short_name,
};

use super::{CauseKind, Place, ShortStack, method::Method};

/// A site keeps only this many of the application's innermost methods.
const MAX_OWN_METHODS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Site {
    pub place: Place,
    /// It is empty unless the explainer has been asked to keep stacks.
    pub stack: ShortStack,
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
    /// The kernel has reported nothing of the wait but its times.
    NotSampled,
    #[default]
    Unknown,
}

impl Site {
    /// `methods` are the stack's Java methods, leaf first.
    pub fn of_stack(batch: &Batch, stack: u32, methods: &[&Method]) -> Self {
        let depth = methods.iter().take_while(|it| it.listed_origin == Origin::Runtime).count();
        let in_runtime = |has: fn(&Method) -> bool| methods[..depth].iter().any(|it| has(it));
        let anywhere = |has: fn(&Method) -> bool| methods.iter().any(|it| has(it));
        let names = || methods.iter().map(|it| &*it.name);
        let leaf = batch.table.lines(stack).next().map_or("", |it| &it.function.name);
        let is_in_flight = leaf == IN_FLIGHT;
        let below_java = || batch.table.lines(stack).take_while(|line| !line.kind.is_java());
        let wait = if leaf == NOT_SAMPLED {
            WaitKind::NotSampled
        } else if below_java().any(|line| line.function.name.contains("::initialize_impl")) {
            WaitKind::Initializer
        } else if in_runtime(|it| it.sleeps) {
            WaitKind::Time
        } else if anywhere(|it| it.awaits_socket) {
            WaitKind::Client
        } else if leaf == ASYNCHRONOUS_CALL || anywhere(|it| it.awaits_reply) {
            WaitKind::Reply
        } else if in_runtime(|it| it.awaits_result) {
            WaitKind::Result
        } else {
            WaitKind::Unknown
        };
        let io = match [in_runtime(|it| it.uses_socket), in_runtime(|it| it.uses_file)] {
            _ if matches!(wait, WaitKind::Client | WaitKind::Reply) => CauseKind::Network,
            [true, false] => CauseKind::Network,
            [false, true] => CauseKind::File,
            _ => CauseKind::OtherIo,
        };
        let own = methods.iter().filter(|it| it.is_own());
        let own = own.filter_map(|it| Some(short_name(it.written.as_deref()?).into()));
        let for_pools =
            Vec::from_iter(methods.iter().filter(|it| it.concerns_pool).map(|it| &*it.name));
        let lines = batch.table.lines(stack).filter(|line| line.kind.is_java());
        let path =
            Vec::from_iter(methods.iter().zip(lines).map(|(it, line)| (it.hash, line.number)));
        let innermost = batch.table.lines(stack).find(|line| line.kind.is_java());
        let is_between_tasks =
            anywhere(|it| it.may_await_work) && is_awaiting_work(&Vec::from_iter(names()));
        let is_listening = in_runtime(|it| it.listens);
        Self {
            place: Place::of_stack(batch, stack, methods),
            stack: ShortStack::default(),
            entries: entries(methods),
            path: FixedState::default().hash_one(path),
            io,
            wait,
            own_methods: own.take(MAX_OWN_METHODS).collect(),
            awaited_pool: pools::awaited(&for_pools),
            used_pools: pools::used(&for_pools),
            initialized_class: names()
                .find_map(|it| it.strip_suffix(".<clinit>"))
                .map(|it| short_name(it).into()),
            has_java: innermost.is_some(),
            delays_pause: innermost.is_some_and(|line| line.kind != Kind::NativeMethod)
                || below_java().any(|line| line.function.name.starts_with("JVM_")),
            asks_for_pause: in_runtime(|it| it.asks_for_pause),
            is_spare: is_between_tasks && !is_listening,
            is_listening,
            is_between_tasks,
            is_virtual: anywhere(|it| it.enters_virtual_thread),
            is_serving: is_in_flight || anywhere(|it| it.is_serving),
            is_event_loop: anywhere(|it| it.is_event_loop),
            is_scheduled: anywhere(|it| it.is_scheduled),
            is_consumer: anywhere(|it| it.is_consumer),
            is_in_task: anywhere(|it| it.runs_task),
            is_in_flight,
        }
    }
}

fn entries(methods: &[&Method]) -> Option<[Arc<str>; 2]> {
    let own = || methods.iter().rev().filter(|it| it.is_own());
    let only_passes_on = |name: &str| {
        has_any(&[name], &["$$", ".lambda$", ".doFilter"])
            || [".run", ".call", ".main"].iter().any(|end| name.ends_with(end))
    };
    let outermost = own().next()?;
    let telling = own().find(|it| !only_passes_on(&it.name)).unwrap_or(outermost);
    Some([telling, outermost].map(|it| short_name(it.written.as_ref().unwrap_or(&it.name)).into()))
}
