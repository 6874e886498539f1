//! Walks and names virtual threads that are on no carrier. Their frames lie in the heap.

use foldhash::HashMap;
use jprof_common::{
    lock::Lock,
    record::{Frame, FrameKind},
};
use jprof_model::frames::{NOT_STARTED, Thread, UNNAMED_VIRTUAL_THREAD};

use super::threads::ThreadTracker;
use crate::{
    hotspot::{Objects, OwnerHint, Unmounted, VirtualThreads, context::Context},
    record::{
        recorder::{
            clock::monotonic_nanos,
            round::BatchBuilder,
            stacks::{JvmReader, Unwinder},
        },
        waits::{Blocked, Phase},
    },
    unwind::symbolize::{NamedStack, WalkedStack, virtual_thread_name},
};

/// A monitor does not refer to the virtual thread that owns it, so the owner is searched for among
/// at most this many threads.
const MAX_SEARCHED_THREADS: usize = 1024;

/// Walks an unmounted thread, reads its context, and adds its stack to the batch's table.
pub fn walk(
    unmounted: &Unmounted,
    threads: &VirtualThreads,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
    batch: &mut BatchBuilder,
) -> NamedStack {
    let objects = Objects::new(&reader.code.jvm);
    let time = monotonic_nanos();
    let name = virtual_thread_name(&objects, unmounted.object);
    let thread = Thread {
        process: reader.pid(),
        ..Thread::named(name.as_deref().unwrap_or(UNNAMED_VIRTUAL_THREAD))
    };
    let Some(continuation) = unmounted.continuation else {
        return batch.namer.marker_stack(&thread, NOT_STARTED);
    };
    let heap = objects.memory;
    let mut context = reader.contexts.read(&reader.code.jvm, |_| Some(unmounted.object));
    let Unwinder { walker, libraries, .. } = unwinder;
    let mut walked = walker.walk_unmounted(&mut reader.code, libraries, &heap, continuation);
    // If the thread has been mounted meanwhile, its frames were changing during the walk.
    if threads.unmounted(&Objects::new(reader.jvm()), unmounted.object).is_none() {
        walked.frames = [FrameKind::FrozenGap, FrameKind::ContinuationEntry]
            .map(|kind| Frame::new(kind, 0, 0, 0))
            .into();
    }
    // The thread can also have run, gone on to another request, and been unmounted again.
    if context.request.is_some()
        && reader.contexts.read(&reader.code.jvm, |_| Some(unmounted.object)) != context
    {
        context = Context::MISSED;
    }
    reader.name_stack(&WalkedStack { context, ..WalkedStack::of(thread, time, walked) }, batch)
}

/// Returns the phase of an unmounted thread's wait, and adds its lock's class to the batch's table.
pub fn phase(
    is_runnable: bool,
    lock: Option<Lock>,
    reader: &mut JvmReader,
    batch: &mut BatchBuilder,
) -> Phase {
    if is_runnable {
        return Phase::Preempted;
    }
    Phase::Blocked(Blocked {
        lock: lock.map(|it| reader.name_lock(&it, batch)),
        // This keeps the segment from being taken for a timed recheck of a monitor.
        is_signalled: true,
        ..Blocked::default()
    })
}

/// Finds the unmounted threads that own locks. One search serves all locks of the same moment.
pub struct OwnerSearch<'a> {
    threads: &'a VirtualThreads,
    platform_threads: &'a ThreadTracker,
    /// The object of each searched thread, by what a lock could say of it. It is filled when the
    /// first lock needs it.
    found: Option<HashMap<OwnerHint, u64>>,
}

impl<'a> OwnerSearch<'a> {
    pub fn new(threads: &'a VirtualThreads, platform_threads: &'a ThreadTracker) -> Self {
        Self { threads, platform_threads, found: None }
    }

    /// Returns the stack of the thread that `hint` describes, if it is found and still unmounted.
    pub fn walk(
        &mut self,
        hint: OwnerHint,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        batch: &mut BatchBuilder,
    ) -> Option<NamedStack> {
        let Self { threads, platform_threads, .. } = *self;
        let objects = Objects::new(reader.jvm());
        let search = || {
            let addresses = platform_threads.addresses();
            let sampled = threads.sample(&objects, &addresses, MAX_SEARCHED_THREADS).into_iter();
            let unmounted = sampled.filter_map(|(object, _)| threads.unmounted(&objects, object));
            unmounted
                .flat_map(|it| {
                    it.owner_hints(&objects).into_iter().map(move |hint| (hint, it.object))
                })
                .collect()
        };
        let object = match hint {
            OwnerHint::Object(object) => object,
            OwnerHint::Id(_) | OwnerHint::HasLocked(_) => {
                *self.found.get_or_insert_with(search).get(&hint)?
            }
        };
        let owner = threads.unmounted(&objects, object)?;
        Some(walk(&owner, threads, reader, unwinder, batch))
    }
}
