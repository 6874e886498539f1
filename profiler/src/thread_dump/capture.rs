//! Walks the threads of a JVM that stands still.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jprof_common::{record::Outcome, unwind::Start};

use super::{Frame, Lock, Owner, Thread, ThreadDump, deadlocks};
use crate::{
    frames::{self, Kind, Location, UNKNOWN_CODE, UNKNOWN_NATIVE_FRAMES},
    hotspot::{Attached, JavaThread, Jvm, LayoutError, Wait, java_threads},
    native::Libraries,
    process::{Image, OsThread, Pid},
    symbolize::{
        JavaSymbols, KernelNames, NativeNames, Spelling, StackNamer, WalkedStack, thread_name,
    },
    walker::{Code, Walker},
};

/// All that needs the JVM's memory. It may run on once this is taken.
pub struct Capture {
    pid: Pid,
    jdk: String,
    threads: Vec<Thread>,
    namer: StackNamer,
    /// The number of each thread's stack.
    stacks: Vec<u32>,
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
        add_locks(&mut threads, &java_threads);

        let (mut libraries, mut walker) = (Libraries::default(), Walker::default());
        let (mut namer, mut stacks) = (StackNamer::default(), Vec::new());
        let mut symbols = JavaSymbols::new(Spelling::Verbatim);
        let memory = attached.jvm.memory.clone();
        let mut code = Code::new(image, attached.jvm, &mut libraries);
        for (java, os) in pairs {
            let walked = os.map(|os| {
                let mut start = Start { registers: os.registers, ..Start::default() };
                start.read_thread(&memory, &code.jvm.layout, java.map_or(0, |it| it.address));
                walker.walk(&mut code, &mut libraries, &memory, &start, None)
            });
            let stack = WalkedStack {
                thread: frames::Thread::named(""),
                time: 0,
                kernel_frames: Cow::default(),
                outcome: walked
                    .as_ref()
                    .and_then(|it| it.outcome)
                    .unwrap_or(Outcome::UnreadableStack),
                frames: walked.map_or(Cow::default(), |it| it.frames.into()),
                has_guessed: false,
                is_at_switch: false,
            };
            stacks.push(namer.add(&code, &mut symbols, &stack).stack);
        }
        Ok(Self { pid, jdk, threads, namer, stacks })
    }

    /// `is_mixed` keeps native frames and stubs.
    pub fn finish(self, is_mixed: bool) -> ThreadDump {
        let Self { pid, jdk, mut threads, namer, stacks } = self;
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
        ThreadDump { pid: pid.0, jdk, threads, deadlocks, is_mixed }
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

/// `threads` begins with those of `java_threads`.
fn add_locks(threads: &mut [Thread], java_threads: &[JavaThread]) {
    let indices: HashMap<_, _> = java_threads.iter().map(|it| it.address).zip(0..).collect();
    for (index, java) in java_threads.iter().enumerate() {
        let Some(awaited) = &java.awaited else { continue };
        let owner: Option<&Thread> =
            awaited.owner.and_then(|owner| threads.get(*indices.get(&owner)?));
        threads[index].waits_for = Some(Lock {
            how: awaited.wait,
            address: format!("{:#018x}", awaited.object),
            class: awaited.class.clone(),
            owner: owner.map(|owner| Owner { name: owner.name.clone(), java_id: owner.java_id }),
        });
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
