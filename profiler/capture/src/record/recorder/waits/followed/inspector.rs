//! Reads the request and the stack of a followed thread from its JVM.

use std::{sync::Arc, time::UNIX_EPOCH};

use foldhash::HashSet;
use jprof_common::{context::collection_stage, heap, record::Frame};
use jprof_model::frames::{Thread, UNNAMED_VIRTUAL_THREAD};

use super::track::{Call, Inspector, Wait, WaitStack};
use crate::{
    hotspot::{Fingerprint, Objects, State, Unmounted, VirtualThreads, context::Context},
    record::recorder::{
        clock::monotonic_nanos,
        round::BatchBuilder,
        stacks::{JvmReader, Unwinder},
    },
    target::process::Remote,
    unwind::symbolize::{NamedStack, WalkedStack, virtual_thread_name},
};

pub struct LiveInspector<'a> {
    pub thread: &'a Unmounted,
    /// What the look saw, and the stage of collection in which it did.
    pub fingerprint: Fingerprint,
    pub stage: u64,
    /// A cache of the heap, of which no page was read before the thread began its wait.
    pub heap: Remote,
    /// The request that a server lists for the thread.
    pub served: Option<&'a Context>,
    pub threads: &'a VirtualThreads,
    /// The frames of the waits so far, for sharing.
    pub known_frames: &'a mut HashSet<Arc<[Frame]>>,
    pub reader: &'a mut JvmReader,
    pub unwinder: &'a mut Unwinder,
    pub batch: &'a mut BatchBuilder,
}

impl Inspector for LiveInspector<'_> {
    fn call(&mut self) -> Option<Call> {
        let objects = Objects { jvm: &self.reader.code.jvm, memory: self.heap.clone() };
        let context = self.reader.contexts.read_from(&objects, self.thread.object);
        let context = if context.request.is_some() { context } else { self.served?.clone() };
        let start = context.request.as_ref()?.start;
        let age =
            (UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).saturating_sub(start);
        let starts = [
            (start != 0).then(|| monotonic_nanos().saturating_sub(age)),
            (context.monotonic_start != 0).then_some(context.monotonic_start),
        ];
        Some(Call { context, start: starts.into_iter().flatten().min() })
    }

    fn stack(&mut self) -> WaitStack {
        let objects = Objects { jvm: self.reader.jvm(), memory: self.heap.clone() };
        let name = virtual_thread_name(&objects, self.thread.object);
        let layout = &objects.jvm.layout;
        let blocker =
            heap::reference(&self.heap, &layout.heap, self.thread.object, layout.lock.park_blocker);
        let Unwinder { walker, libraries, .. } = &mut *self.unwinder;
        let continuation = self.thread.continuation.unwrap_or(0);
        let walked =
            walker.walk_unmounted(&mut self.reader.code, libraries, &self.heap, continuation);
        let thread = Thread {
            process: self.reader.pid(),
            ..Thread::named(name.as_deref().unwrap_or(UNNAMED_VIRTUAL_THREAD))
        };
        let walked = WalkedStack::of(thread, monotonic_nanos(), walked);
        let frames = self.known_frames.get(&*walked.frames).cloned().unwrap_or_else(|| {
            // Naming the frames caches their names, which may be unreadable once the wait is over.
            self.reader.name_stack(&walked, self.batch);
            let frames = Arc::<[Frame]>::from(&*walked.frames);
            self.known_frames.insert(frames.clone());
            frames
        });
        let is_runnable = self.thread.state == State::Runnable;
        WaitStack { thread: walked.thread, frames, outcome: walked.outcome, is_runnable, blocker }
    }

    fn is_intact(&mut self) -> bool {
        let jvm = self.reader.jvm();
        let objects = Objects::new(jvm);
        let thread = self.threads.unmounted(&objects, self.thread.object);
        thread.and_then(|it| Fingerprint::of(&objects, &it)) == Some(self.fingerprint)
            && collection_stage(&objects.memory, &jvm.layout) == self.stage
    }
}

/// Adds a wait's stack and request to the batch's table.
pub fn name(wait: &Wait, reader: &mut JvmReader, batch: &mut BatchBuilder) -> NamedStack {
    let stack = WalkedStack {
        thread: wait.stack.thread.clone(),
        time: wait.range.start,
        frames: (&*wait.stack.frames).into(),
        outcome: wait.stack.outcome,
        context: wait.context.clone(),
        ..WalkedStack::empty()
    };
    reader.name_stack(&stack, batch)
}
