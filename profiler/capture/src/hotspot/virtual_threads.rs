//! Finds the virtual threads that are on no carrier, in the sets that the JDK keeps for its own
//! thread dumps.

use std::iter::successors;

use jprof_common::{
    heap,
    lock::Lock,
    memory::{Memory, slot},
};

use super::{
    Jvm, OwnerHint, State,
    concurrent_set::ConcurrentSet,
    locks::{locked_object, signalled_lock},
    objects::Objects,
};

const CONTAINERS: &str = "jdk/internal/vm/ThreadContainers";
/// The constants of `VirtualThread` for a thread that is unmounted. Their values differ between JDKs.
const STATES: [(&str, State); 10] = [
    ("STARTED", State::Runnable),
    ("RUNNABLE", State::Runnable),
    ("UNPARKED", State::Runnable),
    ("UNBLOCKED", State::Runnable),
    ("YIELDED", State::Runnable),
    ("PARKED", State::Parked { is_timed: false }),
    ("TIMED_PARKED", State::Parked { is_timed: true }),
    ("BLOCKED", State::Blocked),
    ("WAIT", State::InObjectWait { is_timed: false }),
    ("TIMED_WAIT", State::InObjectWait { is_timed: true }),
];
/// A debugger adds this to any state.
const SUSPENDED: i32 = 1 << 8;
/// The indices of words in an `ObjectWaiter`, whose layout no JDK exports.
const WAITER_THREAD: i32 = 3;
const WAITER_MONITOR: i32 = 4;
/// How deep structured scopes are followed, within one thread and from thread to thread.
const MAX_SCOPE_DEPTH: usize = 8;
/// At most this many blocks of a set's table are read for each thread that is wanted in a sample.
const BLOCKS_PER_THREAD: usize = 16;

pub struct VirtualThreads {
    class: u64,
    containers: u64,
    states: Vec<(i32, State)>,
    /// Why some or all virtual threads cannot be found, with the fix.
    pub limitation: Option<&'static str>,
}

pub struct Unmounted {
    /// The thread's `java.lang.Thread`.
    pub object: u64,
    pub id: i64,
    pub state: State,
    /// The thread's continuation, or `None` until the thread has first run.
    pub continuation: Option<u64>,
    /// The `ObjectMonitor` that the thread enters or waits on.
    pub monitor: Option<u64>,
}

impl Unmounted {
    /// Returns every way in which a lock that this thread owns could refer to it.
    pub fn owner_hints(&self, objects: &Objects<'_>) -> Vec<OwnerHint> {
        let layout = &objects.jvm.layout;
        let mut owner_hints = vec![OwnerHint::Object(self.object), OwnerHint::Id(self.id)];
        let Some(chunk) = self.continuation.and_then(|it| objects.reference(it, "tail")) else {
            return owner_hints;
        };
        // The objects that the thread has locked lie in the chunk, before its frames. The collector
        // can compress those references.
        for index in 0..objects.value::<u8>(chunk, "lockStackSize").unwrap_or(0) {
            let offset = layout.continuation.chunk_stack + 8 * u32::from(index);
            let [plain, wide] = locked_object(objects, chunk.wrapping_add(offset.into()));
            owner_hints.extend(
                [plain, wide, objects.reference_at(chunk, offset)]
                    .into_iter()
                    .flatten()
                    .map(OwnerHint::HasLocked),
            );
        }
        owner_hints
    }

    pub fn lock(&self, objects: &Objects<'_>) -> Option<Lock> {
        let (memory, layout) = (&objects.memory, &objects.jvm.layout);
        match self.state {
            State::Blocked => Some(Lock::of_monitor(memory, layout, self.monitor?)),
            State::Parked { .. } => Lock::parked_for(memory, layout, self.object)
                .or_else(|| signalled_lock(objects, self.object)),
            _ => None,
        }
    }
}

/// A sampled `java.lang.Thread` or set of threads, and the number of them that it stands for.
pub type Weighted<T = u64> = (T, f64);

impl VirtualThreads {
    /// Returns `None` as long as the JVM has made no virtual thread, which is cheap to tell.
    pub fn find(jvm: &Jvm) -> Option<Self> {
        let (class, objects) = (jvm.virtual_thread_class?, Objects::new(jvm));
        objects.static_reference(class, "DEFAULT_SCHEDULER")?;
        let value = |(name, state)| Some((objects.static_value(class, name)?, state));
        let states = Vec::from_iter(STATES.into_iter().filter_map(value));
        let containers = objects.class_beside(class, CONTAINERS).unwrap_or(0);
        let mut found = Self { class, containers, states, limitation: None };
        if found.states.is_empty() || jvm.layout.continuation.tail == 0 || !found.has_root(&objects)
        {
            found.limitation =
                Some("jprof cannot find them in this JDK; report this, with its version");
        } else if found.root_set(&objects).is_none() {
            found.limitation = Some(
                "the JVM keeps track only of those that an executor has started; start it without -Djdk.trackAllThreads=false",
            );
        }
        Some(found)
    }

    fn has_root(&self, objects: &Objects<'_>) -> bool {
        objects.static_reference(self.containers, "ROOT_CONTAINER").is_some()
    }

    /// Returns the set of the threads that no executor or scope has started.
    pub(super) fn root_set(&self, objects: &Objects<'_>) -> Option<u64> {
        let root = objects.static_reference(self.containers, "ROOT_CONTAINER")?;
        objects.static_reference(objects.class_of(root)?, "VTHREADS")
    }

    /// Returns the set of weak references to the containers of all executors.
    pub(super) fn registry(&self, objects: &Objects<'_>) -> Option<u64> {
        objects.static_reference(self.containers, "CONTAINER_REGISTRY")
    }

    /// Returns all virtual threads if there are few. Otherwise returns a random sample of about
    /// `count`, and as many again for each level of structured scopes. `platform` has the addresses
    /// of the JVM's platform threads.
    pub fn sample(&self, objects: &Objects<'_>, platform: &[u64], count: usize) -> Vec<Weighted> {
        let max_blocks = count * BLOCKS_PER_THREAD;
        let read = |set: Option<u64>, weight| Some((ConcurrentSet::read(objects, set?)?, weight));
        let scopes_of = |&(thread, weight): &Weighted| {
            let previous = |scope: &u64| objects.reference(*scope, "previous");
            let scopes = successors(objects.reference(thread, "headStackableScopes"), previous);
            scopes.take(MAX_SCOPE_DEPTH).filter_map(move |it| read(threads_of(objects, it), weight))
        };

        let mut sets = Vec::from_iter(read(self.root_set(objects), 1.0));
        if let Some((registry, _)) = read(self.registry(objects), 1.0) {
            let (references, weight) = registry.sample(objects, 2 * count, max_blocks);
            let containers = references.iter().filter_map(|it| objects.reference(*it, "referent"));
            sets.extend(containers.filter_map(|it| read(threads_of(objects, it), weight)));
        }
        let step = platform.len().div_ceil(count).max(1);
        for thread in platform.iter().skip(fastrand::usize(..step)).step_by(step) {
            let object = heap::thread_object(&objects.memory, &objects.jvm.layout.heap, *thread);
            sets.extend(object.iter().flat_map(|object| scopes_of(&(*object, step as f64))));
        }

        let mut threads = Vec::new();
        for _ in 0..MAX_SCOPE_DEPTH {
            let mut level = sample_sets(objects, &sets, count, max_blocks);
            // Only corrupt sets give more threads than this.
            level.truncate(BLOCKS_PER_THREAD * count);
            level.retain(|(thread, _)| objects.class_of(*thread) == Some(self.class));
            sets = level.iter().flat_map(scopes_of).collect();
            threads.extend(level);
        }
        threads
    }

    /// Reads a virtual thread. Returns `None` if it is mounted or has ended.
    pub fn unmounted(&self, objects: &Objects<'_>, object: u64) -> Option<Unmounted> {
        objects.class_of(object).filter(|class| *class == self.class)?;
        let value = objects.value::<i32>(object, "state")? & !SUSPENDED;
        let state = self.states.iter().find(|state| state.0 == value)?.1;
        let has_run =
            |it: &u64| state != State::Runnable || objects.reference(*it, "tail").is_some();
        Some(Unmounted {
            object,
            id: objects.value(object, "tid")?,
            state,
            continuation: objects.reference(object, ".cont").filter(has_run),
            monitor: awaited_monitor(objects, object),
        })
    }
}

/// Returns the set of threads in any kind of thread container.
pub(super) fn threads_of(objects: &Objects<'_>, container: u64) -> Option<u64> {
    let holder = objects.reference(container, "flock").unwrap_or(container);
    objects.reference(holder, "threads").or_else(|| objects.reference(holder, "virtualThreads"))
}

/// Samples about `count` threads, taking from each set in proportion to the number of threads that
/// it stands for.
fn sample_sets(
    objects: &Objects<'_>,
    sets: &[Weighted<ConcurrentSet>],
    count: usize,
    max_blocks: usize,
) -> Vec<Weighted> {
    let total: f64 = sets.iter().map(|(set, weight)| set.size as f64 * weight).sum();
    let mut threads = Vec::new();
    for (set, weight) in sets {
        let part = count as f64 * set.size as f64 * weight / total;
        if fastrand::f64() < part {
            let wanted = (part.ceil() as usize).min(set.size as usize);
            let (members, stands_for) = set.sample(objects, wanted, max_blocks);
            threads.extend(members.into_iter().map(|it| (it, weight * stands_for / part.min(1.0))));
        }
    }
    threads
}

fn awaited_monitor(objects: &Objects<'_>, thread: u64) -> Option<u64> {
    let Objects { jvm, memory } = objects;
    let waiter = objects.value(thread, "objectWaiter").filter(|waiter| *waiter != 0)?;
    let own =
        heap::wide_reference(memory, &jvm.layout.heap, memory.get(slot(waiter, WAITER_THREAD))?)?;
    let is_this = objects.value::<i64>(own, "tid")? == objects.value::<i64>(thread, "tid")?;
    memory.get(slot(waiter, WAITER_MONITOR)).filter(|_| is_this)
}
