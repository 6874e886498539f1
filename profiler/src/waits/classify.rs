//! Tells from a blocked thread's stack why it is blocked.
//!
//! Each rule also has a way that needs no symbols, of libjvm or of the kernel. Idle time is hidden
//! from summaries, so a wait is idle only where that is plain.

use foldhash::HashMap;

use crate::{
    frames::{
        Kind, StackTable,
        origin::{Origin, origin},
    },
    state::State,
};

/// The methods in which Java code gives up its CPU of its own accord. Some have a suffix.
const PASSIVE: [&str; 5] = [
    "jdk.internal.misc.Unsafe.park",
    "sun.misc.Unsafe.park",
    "java.lang.Thread.sleep",
    "java.lang.Object.wait",
    "jdk.internal.vm.Continuation.",
];
/// A virtual thread parks here until a socket is ready.
const POLLER: &str = "sun.nio.ch.Poller.poll";
/// Parts of the names of the methods in which pools and event loops wait for work.
const AWAITING_WORK: [&str; 13] = [
    "ThreadPoolExecutor.getTask",
    "ForkJoinPool.awaitWork",
    "java.lang.ref.Reference.waitForReferencePendingList",
    "java.lang.VirtualThread.takeVirtualThreadListToUnblock",
    "sun.nio.ch.Poller.subPollerLoop",
    "org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll",
    "ReservedThread.reservedWait",
    "ReservedThread.waitForTask",
    "org.eclipse.jetty.io.ManagedSelector.select",
    "io.netty.util.concurrent.SingleThreadEventExecutor.takeTask",
    "io.netty.channel.nio.NioEventLoop.select",
    "io.netty.channel.nio.NioIoHandler.select",
    "io.netty.channel.epoll.Native.epollWait",
];
/// Parts of the names of the JDK's methods that wait for a connection or an event.
const LISTENING: [&str; 7] = [
    "Net.accept",
    "Impl.socketAccept",
    "Impl.accept0",
    "Sockets.accept0",
    "SelectorImpl.lockAndDoSelect",
    "EPoll.wait",
    "LinuxWatchService.poll",
];
const QUEUES: [&str; 4] = ["Queue.take", "Queue.poll", "Deque.take", "Deque.poll"];
/// The pools of the JDK and of Tomcat call their tasks from these.
const RUNNING_TASKS: [&str; 3] =
    ["ThreadPoolExecutor.runWorker", "ForkJoinTask.doExec", "VirtualThread.run"];
/// A library's own thread has at most so many of its frames while it has no work.
const MAX_IDLE_LIBRARY_FRAMES: usize = 8;
/// A hand-made loop has at most so many frames over its queue or selector.
const MAX_LOOP_FRAMES: usize = 2;

#[derive(Default)]
pub struct Classifier(HashMap<(u32, bool), State>);

impl Classifier {
    pub fn state(&mut self, table: &StackTable, stack: u32, has_lock: bool) -> State {
        *self.0.entry((stack, has_lock)).or_insert_with(|| Frames::of(table, stack).state(has_lock))
    }
}

/// Whether a thread that wakes a lock's waiter with this stack is letting go of the lock.
pub fn is_release(table: &StackTable, stack: u32) -> bool {
    /// A waiter that gives up wakes the next, and so does one that interrupts it.
    const OTHER_WAKERS: [&str; 4] =
        ["Synchronizer.cancelAcquire", "StampedLock.cancel", ".cleanQueue", "Thread.interrupt"];
    const DEPTH: usize = 6;
    let frames = Frames::of(table, stack);
    // The end of a pause wakes threads that still have their lock noted.
    let ends_pause = (frames.java.is_empty() && !frames.has_marker) || frames.is_at_safepoint();
    !ends_pause && !has_any(&frames.java[..frames.java.len().min(DEPTH)], &OTHER_WAKERS)
}

/// Whether this is the loop in which a pool or a poller looks for work.
pub fn is_between_tasks(table: &StackTable, stack: u32) -> bool {
    has_any(&Frames::of(table, stack).java, &AWAITING_WORK)
}

/// Each list is leaf first.
#[derive(Default)]
struct Frames<'a> {
    kernel: Vec<&'a str>,
    /// Those past the last Java frame.
    native: Vec<&'a str>,
    java: Vec<&'a str>,
    is_in_vm: bool,
    has_marker: bool,
}

fn has_any(names: &[&str], parts: &[&str]) -> bool {
    names.iter().any(|name| parts.iter().any(|part| name.contains(part)))
}

impl<'a> Frames<'a> {
    fn of(table: &'a StackTable, stack: u32) -> Self {
        let mut frames = Self::default();
        for location in table.stacks[stack as usize].iter().map(|it| &table.locations[*it as usize])
        {
            let library = location.native.as_ref().map(|(module, _)| module.file_name());
            frames.is_in_vm |=
                frames.java.is_empty() && library.is_some_and(|it| it.starts_with("libjvm"));
            for line in &location.lines {
                match line.kind {
                    Kind::Kernel => frames.kernel.push(&line.function.name),
                    Kind::Marker => frames.has_marker = true,
                    kind if kind.is_java() => frames.java.push(&line.function.name),
                    _ if frames.java.is_empty() => frames.native.push(&line.function.name),
                    _ => {}
                }
            }
        }
        frames
    }

    fn state(&self, has_lock: bool) -> State {
        let Some(top) = self.java.first() else {
            return self.state_without_java(has_lock);
        };
        let state = if has_any(&self.kernel, &["do_signal_stop", "ptrace_stop", "refrigerator"]) {
            State::Waiting
        } else if self.is_asleep_in_kernel() == Some(false) {
            State::Io
        } else if self.is_at_safepoint() {
            return State::Safepoint;
        } else if has_lock {
            return State::Lock;
        } else if PASSIVE.iter().any(|name| top.starts_with(name)) {
            if self.java.contains(&POLLER) && self.kernel.is_empty() {
                State::Io
            } else {
                State::Waiting
            }
        } else if has_any(&[top], &AWAITING_WORK) || has_any(&self.native, &["::initialize_impl"]) {
            State::Waiting
        } else if self.is_in_vm {
            return State::Safepoint;
        } else if self.is_asleep_in_kernel() == Some(true) {
            State::Waiting
        } else {
            State::Io
        };
        if self.is_idle(state) { State::Idle } else { state }
    }

    fn is_at_safepoint(&self) -> bool {
        self.native.iter().any(|name| name.starts_with("Safepoint"))
    }

    /// That of one of the VM's own threads, or of a stack that was cut.
    fn state_without_java(&self, has_lock: bool) -> State {
        if has_lock {
            State::Lock
        } else if has_any(&self.kernel, &["io_schedule"]) {
            State::Io
        } else if self.has_marker {
            State::Waiting
        } else {
            State::Idle
        }
    }

    /// Whether it waits for another thread or a time, and for no device. `None` with no names.
    fn is_asleep_in_kernel(&self) -> Option<bool> {
        has_any(&self.kernel, &["schedule"]).then(|| has_any(&self.kernel, &["futex", "nanosleep"]))
    }

    fn is_idle(&self, state: State) -> bool {
        if has_any(&self.java, &AWAITING_WORK) {
            return true;
        }
        let depth = self.java.iter().take_while(|name| origin(name) == Origin::Runtime).count();
        let (of_jdk, callers) = self.java.split_at(depth);
        let callers =
            Vec::from_iter(callers.iter().map(|it| origin(it)).filter(|it| *it != Origin::Runtime));
        let is_listening = has_any(of_jdk, &LISTENING) && state == State::Io;
        if self.has_marker || (state == State::Io && !is_listening) {
            return false;
        }
        let is_loop =
            (is_listening || has_any(of_jdk, &QUEUES)) && callers.len() <= MAX_LOOP_FRAMES;
        let is_housekeeping =
            !callers.contains(&Origin::Application) && callers.len() <= MAX_IDLE_LIBRARY_FRAMES;
        // A task that waits for a queue may be after a connection, and not after work.
        let is_task = has_any(&self.java, &RUNNING_TASKS);
        (is_housekeeping && is_listening) || (!is_task && (is_housekeeping || is_loop))
    }
}
