//! Tells why a thread is blocked: first by its system call, and then by its stack.
//!
//! No rule needs the symbols of libjvm or of the kernel, though some rules are more exact with
//! them.

use foldhash::HashMap;
use jprof_model::{
    frames::{Kind, StackTable},
    libraries::{
        idle::{has_any, is_awaiting_work, is_idle_loop},
        jdk,
    },
    state::State,
};

use super::KernelWait;

/// The kernel's functions in which a task of a frozen cgroup waits, whatever its system call.
const FROZEN: [&str; 2] = ["refrigerator", "do_freezer_trap"];

/// What is known of a wait beside its stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Circumstances {
    pub kernel: KernelWait,
    pub has_lock: bool,
    /// Whether the thread's JVM had a pause during the wait.
    pub meets_pause: bool,
}

/// Caches the state for each stack and its circumstances.
#[derive(Default)]
pub struct Classifier(HashMap<(u32, Circumstances), State>);

impl Classifier {
    pub fn state(&mut self, table: &StackTable, stack: u32, wait: Circumstances) -> State {
        *self.0.entry((stack, wait)).or_insert_with(|| Frames::of(table, stack).state(wait))
    }
}

/// Returns whether a thread that wakes a lock's waiter with this stack is releasing the lock.
pub fn is_release(table: &StackTable, stack: u32) -> bool {
    const DEPTH: usize = 6;
    let frames = Frames::of(table, stack);
    // The end of a pause wakes threads that still have their lock noted.
    let ends_pause = (frames.java.is_empty() && !frames.has_marker) || frames.is_at_safepoint();
    !ends_pause
        && !has_any(&frames.java[..frames.java.len().min(DEPTH)], &jdk::WAKERS_WITHOUT_RELEASE)
}

/// The names of one stack's frames, by their kind. Each list is leaf first.
#[derive(Default)]
struct Frames<'a> {
    kernel: Vec<&'a str>,
    /// The native frames on the leaf side of all Java frames.
    native: Vec<&'a str>,
    java: Vec<&'a str>,
    /// Whether a frame of libjvm is on the leaf side of all Java frames.
    is_in_vm: bool,
    /// Whether the first of `java` is a native method.
    is_in_native_method: bool,
    has_marker: bool,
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
                    kind if kind.is_java() => {
                        frames.is_in_native_method |=
                            frames.java.is_empty() && kind == Kind::NativeMethod;
                        frames.java.push(&line.function.name);
                    }
                    _ if frames.java.is_empty() => frames.native.push(&line.function.name),
                    _ => {}
                }
            }
        }
        frames
    }

    fn state(&self, wait: Circumstances) -> State {
        let kernel = if has_any(&self.kernel, &FROZEN) { KernelWait::Stopped } else { wait.kernel };
        let Some(top) = self.java.first() else {
            return self.state_without_java(kernel, wait.has_lock);
        };
        let state = match kernel {
            KernelWait::Transfer => return State::Io,
            KernelWait::Memory => return State::Waiting,
            KernelWait::Stopped => State::Waiting,
            KernelWait::Event | KernelWait::Input => State::Io,
            _ if self.is_at_safepoint() => return State::Safepoint,
            _ if wait.has_lock && !self.is_idle_at_semaphore() => return State::Lock,
            KernelWait::Unknown if self.java.contains(&jdk::SOCKET_POLLER) => State::Io,
            _ if jdk::VOLUNTARY_WAITS.iter().any(|name| top.starts_with(name)) => State::Waiting,
            _ if is_awaiting_work(&[top]) || has_any(&self.native, &["::initialize_impl"]) => {
                State::Waiting
            }
            // A method that asks the VM for something, as `Thread.start` does, waits for its answer.
            _ if self.is_in_vm && (!self.is_in_native_method || wait.meets_pause) => {
                return State::Safepoint;
            }
            KernelWait::Sleep => State::Waiting,
            KernelWait::Unknown if has_any(&self.kernel, &["futex", "nanosleep"]) => State::Waiting,
            KernelWait::Unknown => State::Io,
        };
        let is_idle = is_awaiting_work(&self.java)
            || (!self.has_marker && is_idle_loop(&self.java, state == State::Io));
        if is_idle { State::Idle } else { state }
    }

    fn is_at_safepoint(&self) -> bool {
        self.native.iter().any(|name| name.starts_with("Safepoint"))
    }

    /// Jetty's reserved threads are handed their tasks through a semaphore.
    fn is_idle_at_semaphore(&self) -> bool {
        let caller = self.java.iter().rposition(|it| it.starts_with(jdk::SEMAPHORE));
        let caller = caller.and_then(|index| self.java.get(index + 1));
        caller.is_some_and(|caller| is_awaiting_work(&[caller]))
    }

    /// Returns the state for a stack with no Java frame. Its thread belongs to the VM or to a
    /// native library, or the stack was cut or lost.
    fn state_without_java(&self, kernel: KernelWait, has_lock: bool) -> State {
        match kernel {
            _ if has_lock => State::Lock,
            KernelWait::Transfer => State::Io,
            KernelWait::Memory => State::Waiting,
            _ if !self.has_marker => State::Idle,
            KernelWait::Event | KernelWait::Input => State::Io,
            KernelWait::Unknown | KernelWait::Stopped | KernelWait::Sleep => State::Waiting,
        }
    }
}
