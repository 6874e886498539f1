//! Walks the threads of a JVM that stands still.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jprof_common::{record::Outcome, unwind::Start};

use super::{Frame, Lock, Owner, Thread, ThreadDump, deadlocks};
use crate::{
    frames::{self, Kind, Location, NOT_STARTED, UNKNOWN_CODE, UNKNOWN_NATIVE_FRAMES},
    hotspot::{
        self, Attached, Awaited, AwaitedLocks, JavaThread, Jvm, LayoutError, Objects,
        VirtualThreads, Wait, java_threads,
    },
    native::Libraries,
    process::{Image, OsThread, Pid},
    symbolize::{
        JavaSymbols, KernelNames, NativeNames, Spelling, StackNamer, WalkedStack, thread_name,
        virtual_thread_name,
    },
    walker::{Code, Stack, Walker},
};

/// The JVM is held while they are read, at about 10 µs each.
const MAX_VIRTUAL_THREADS: usize = 20_000;

/// All that needs the JVM's memory. It may run on once this is taken.
pub struct Capture {
    pid: Pid,
    jdk: String,
    threads: Vec<Thread>,
    namer: StackNamer,
    /// The number of each thread's stack.
    stacks: Vec<u32>,
    notes: Vec<String>,
}

impl Capture {
    pub fn take(
        image: Arc<dyn Image>,
        attached: Attached,
        os_threads: &[OsThread],
    ) -> Result<Self, LayoutError> {
        let (pid, jdk, java_threads) = (image.pid(), attached.release(), java_threads(&attached)?);
        let pairs = pair(&java_threads, os_threads);
        let mut threads: Vec<_> =
            pairs.iter().map(|(java, os)| describe(&attached.jvm, *java, *os)).collect();
        let mut awaited =
            Vec::from_iter(pairs.iter().map(|(java, _)| java.and_then(|it| it.awaited.clone())));
        let (unmounted, notes) = unmounted_threads(&attached.jvm, &java_threads);
        let mut continuations = Vec::new();
        for (thread, own, continuation) in unmounted {
            threads.push(thread);
            awaited.push(own);
            continuations.push(continuation);
        }
        add_locks(&mut threads, awaited);

        let (mut libraries, mut walker) = (Libraries::default(), Walker::default());
        let (mut namer, mut stacks) = (StackNamer::default(), Vec::new());
        let mut symbols = JavaSymbols::new(Spelling::Verbatim);
        let (memory, anyone) = (attached.jvm.memory.clone(), frames::Thread::named(""));
        let mut code = Code::new(image, attached.jvm, &mut libraries);
        for (java, os) in pairs {
            let walked = os.map(|os| {
                let mut start = Start { registers: os.registers, ..Start::default() };
                start.read_thread(&memory, &code.jvm.layout, java.map_or(0, |it| it.address));
                walker.walk(&mut code, &mut libraries, &memory, &start, None)
            });
            let unread = || Stack { outcome: Some(Outcome::UnreadableStack), ..Stack::default() };
            let stack = WalkedStack::of(anyone.clone(), 0, walked.unwrap_or_else(unread));
            stacks.push(namer.add(&code, &mut symbols, &stack).stack);
        }
        for continuation in continuations {
            let named = match continuation
                .map(|it| walker.walk_unmounted(&mut code, &mut libraries, &memory, it))
            {
                Some(walked) => {
                    namer.add(&code, &mut symbols, &WalkedStack::of(anyone.clone(), 0, walked))
                }
                None => namer.marker_stack(&anyone, NOT_STARTED),
            };
            stacks.push(named.stack);
        }
        Ok(Self { pid, jdk, threads, namer, stacks, notes })
    }

    /// `is_mixed` keeps native frames and stubs.
    pub fn finish(self, is_mixed: bool) -> ThreadDump {
        let Self { pid, jdk, mut threads, namer, stacks, notes } = self;
        let names = NativeNames::read([&namer], &mut KernelNames::default());
        let table = namer.finish(&names);
        let is_java = |frame: &Frame| match frame.kind {
            Kind::Marker => ![UNKNOWN_CODE, UNKNOWN_NATIVE_FRAMES].contains(&&*frame.name),
            kind => kind.is_java(),
        };
        for (thread, stack) in threads.iter_mut().zip(stacks) {
            let all = table.stacks[stack as usize]
                .iter()
                .flat_map(|it| frames(&table.locations[*it as usize]));
            thread.frames = all.filter(|frame| is_mixed || is_java(frame)).collect();
        }
        let wait = |thread: &Thread| {
            let lock = thread.waits_for.as_ref().filter(|lock| lock.how != Wait::Notification)?;
            thread.java_id.zip(lock.owner.as_ref()?.java_id)
        };
        let deadlocks = deadlocks::circles(threads.iter().filter_map(wait).collect());
        ThreadDump { pid: pid.0, jdk, threads, deadlocks, notes, is_mixed }
    }
}

/// Java threads first. They are matched by their stacks, since HotSpot and whoever made a core
/// dump can have different ids for them.
fn pair<'a>(
    java_threads: &'a [JavaThread],
    os_threads: &'a [OsThread],
) -> Vec<(Option<&'a JavaThread>, Option<&'a OsThread>)> {
    let located = os_threads.iter().filter(|os| os.registers.sp() != 0);
    let mut by_sp: BTreeMap<_, _> = located.map(|os| (os.registers.sp(), os)).collect();
    let with_os_thread = |java: &'a JavaThread| {
        let sp = by_sp.range(java.stack.clone()).next().map(|found| *found.0);
        (Some(java), sp.and_then(|sp| by_sp.remove(&sp)))
    };
    let mut pairs: Vec<_> = java_threads.iter().map(with_os_thread).collect();
    let mut others = Vec::from_iter(by_sp.into_values());
    others.sort_by_key(|os| os.id);
    pairs.extend(others.into_iter().map(|os| (None, Some(os))));
    pairs
}

fn describe(jvm: &Jvm, java: Option<&JavaThread>, os: Option<&OsThread>) -> Thread {
    let by_pointer = || jvm.thread_at(os?.thread_pointer);
    let address = java.map(|it| it.address).or_else(by_pointer).unwrap_or(0);
    let command = os.and_then(|os| os.command.as_deref());
    let name = thread_name(jvm, address, command.map(str::as_bytes));
    let identity = java.and_then(|it| it.identity);
    Thread {
        name: name.unwrap_or_else(|| command.unwrap_or("unnamed").into()),
        thread_id: os.map(|os| os.id),
        java_id: identity.map(|it| it.id),
        daemon: identity.map(|it| it.is_daemon),
        priority: identity.map(|it| it.priority),
        state: identity.map(|it| it.state),
        address,
        ..Thread::default()
    }
}

/// Each with what it waits for, and its continuation once it has run.
type UnmountedThread = (Thread, Option<Awaited>, Option<u64>);

/// Oldest first. Also returns what is left out.
fn unmounted_threads(
    jvm: &Jvm,
    java_threads: &[JavaThread],
) -> (Vec<UnmountedThread>, Vec<String>) {
    let Some(all) = VirtualThreads::find(jvm) else { return Default::default() };
    let (objects, addresses) =
        (Objects::new(jvm), Vec::from_iter(java_threads.iter().map(|it| it.address)));
    let drawn = all.draw(&objects, &addresses, MAX_VIRTUAL_THREADS);
    let (listed, total) = (drawn.len(), drawn.iter().map(|it| it.1).sum::<f64>().round() as usize);
    let notes = [
        all.lack.map(|lack| format!("unmounted virtual threads are left out: {lack}")),
        (listed < total).then(|| {
            format!("only {listed} of {total} virtual threads are listed, drawn at random")
        }),
    ];
    let mut unmounted = Vec::from_iter(drawn.iter().filter_map(|it| all.unmounted(&objects, it.0)));
    unmounted.sort_by_key(|thread| thread.id);
    let mut locks = AwaitedLocks::new(&objects, &addresses);
    let described = unmounted.into_iter().map(|it| {
        let thread = Thread {
            name: virtual_thread_name(&objects, it.object).unwrap_or_default(),
            java_id: Some(it.id),
            unmounted: true,
            state: Some(it.state),
            ..Thread::default()
        };
        (thread, locks.of(it.object, it.state, it.monitor), it.continuation)
    });
    (described.collect(), notes.into_iter().flatten().collect())
}

/// `awaited` has an entry for each thread.
fn add_locks(threads: &mut [Thread], awaited: Vec<Option<Awaited>>) {
    let as_owner = |thread: &Thread| match thread.java_id.filter(|_| thread.unmounted) {
        Some(id) => (0, id),
        None => (thread.address, 0),
    };
    let indices: HashMap<_, usize> = threads.iter().map(as_owner).zip(0..).collect();
    for (index, awaited) in awaited.into_iter().enumerate() {
        let Some(Awaited { wait, object, class, owner }) = awaited else { continue };
        let listed = |key| {
            indices
                .get(&key)
                .map(|it| &threads[*it])
                .map(|it| Owner { name: it.name.clone(), java_id: it.java_id })
        };
        let owner = owner.and_then(|owner| match owner {
            hotspot::Owner::Platform(address) => listed((address, 0)),
            hotspot::Owner::Unmounted { id, .. } => {
                listed((0, id)).or(Some(Owner { name: String::new(), java_id: Some(id) }))
            }
        });
        threads[index].waits_for =
            Some(Lock { how: wait, address: format!("{object:#018x}"), class, owner });
    }
}

fn frames(location: &Location) -> impl Iterator<Item = Frame> {
    let library = location.native.as_ref().map(|(module, _)| &module.path);
    location.lines.iter().map(move |line| Frame {
        name: line.function.name.clone(),
        file: Some(library.unwrap_or(&line.function.file).clone()).filter(|it| !it.is_empty()),
        line: Some(line.number).filter(|number| *number != 0),
        kind: line.kind,
    })
}
