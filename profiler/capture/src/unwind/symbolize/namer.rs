//! Gives each walked stack a number in a table. Java frames are named at once, since their code
//! can go at any time. Native and kernel frames are named at the end.

use std::{borrow::Cow, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use jprof_common::record::{Frame, FrameKind, Outcome};
use jprof_model::{
    frames::{
        FRAMES_LEFT_OUT, Kind, Location, OWN_WORK, STALE_CODE, StackTable, TRUNCATED, Thread,
        UNKNOWN_CODE, UNKNOWN_FROZEN_FRAMES, UNKNOWN_NATIVE_FRAMES, intern,
    },
    loss::STACK_LOST,
    request::{Request, use_last_names},
    samples::Quality,
};

use super::{JavaSymbols, NativeNames, View, native::NativeAddress};
use crate::{
    hotspot::context::Context,
    unwind::{
        native::Library,
        walker::{Code, Stack},
    },
};

/// The cache of frames is emptied at this size, since recompiled code brings new frames for as long
/// as the JVM runs.
const MAX_INTERNED_FRAMES: usize = 400_000;
/// About what a stack or a frame takes in the table, beside its content.
const ENTRY_BYTES: usize = 64;
const RECENT_STACKS: usize = 8;
const REQUEST_BYTES: usize = 192;
/// The most frames that lie between the scheduler and the helper that takes the kernel's stack.
const MAX_TRACING_FRAMES: usize = 14;
/// The prefixes of the names of those frames.
const TRACING_FRAMES: [&str; 5] =
    ["bpf_", "__bpf_", "__traceiter_", "asm_sysvec_irq_work", "finish_task_switch"];

#[derive(PartialEq, Eq, Hash)]
enum Entry {
    Named(Location),
    Native(NativeAddress),
}

#[derive(Clone, Copy)]
struct Interned {
    index: u32,
    is_stale: bool,
    is_approximate: bool,
}

/// The frames of a recent sample, root first. The next sample of its thread mostly begins with the
/// same frames, which then need no lookup.
#[derive(Default)]
struct Recent {
    jvm: u32,
    frames: Vec<Frame>,
    interned: Vec<Interned>,
}

impl Recent {
    /// Keeps only the root end that this stack shares with `frames`, which are leaf first, and
    /// returns its length.
    fn keep_shared(&mut self, jvm: u32, frames: &[Frame]) -> usize {
        let pairs = self.frames.iter().zip(frames.iter().rev());
        let shared = if self.jvm == jvm { pairs.take_while(|(a, b)| a == b).count() } else { 0 };
        self.jvm = jvm;
        self.frames.truncate(shared);
        self.interned.truncate(shared);
        shared
    }
}

/// One sample's stack, leaf first.
#[derive(Clone)]
pub struct WalkedStack<'a> {
    pub thread: Thread,
    /// The time of the sample, on the monotonic clock.
    pub time: u64,
    pub kernel_frames: Cow<'a, [u64]>,
    pub frames: Cow<'a, [Frame]>,
    pub outcome: Outcome,
    pub has_guessed: bool,
    /// Whether the stack was walked in the scheduler, so that its kernel frames begin with jprof's
    /// own hook.
    pub is_at_switch: bool,
    pub context: Context,
}

impl WalkedStack<'_> {
    pub fn empty() -> Self {
        Self {
            thread: Thread::named(""),
            time: 0,
            kernel_frames: Cow::default(),
            frames: Cow::default(),
            outcome: Outcome::Whole,
            has_guessed: false,
            is_at_switch: false,
            context: Context::default(),
        }
    }

    /// Wraps the result of a walk in userspace.
    pub fn of(thread: Thread, time: u64, walked: Stack) -> WalkedStack<'static> {
        WalkedStack {
            thread,
            time,
            kernel_frames: Cow::default(),
            frames: walked.frames.into(),
            outcome: walked.outcome.unwrap_or(Outcome::Truncated),
            has_guessed: walked.has_guessed,
            is_at_switch: false,
            context: Context::default(),
        }
    }

    /// Returns whether the ring buffer had no room for the frames.
    pub fn is_lost(&self) -> bool {
        self.frames.last() == Some(&Frame::LOST)
    }

    pub fn borrowed(&self) -> WalkedStack<'_> {
        let (kernel_frames, frames) = (Cow::from(&*self.kernel_frames), Cow::from(&*self.frames));
        WalkedStack {
            thread: self.thread.clone(),
            context: self.context.clone(),
            kernel_frames,
            frames,
            ..*self
        }
    }

    pub fn into_owned(self) -> WalkedStack<'static> {
        let (kernel_frames, frames) = (self.kernel_frames.into_owned(), self.frames.into_owned());
        WalkedStack { kernel_frames: kernel_frames.into(), frames: frames.into(), ..self }
    }
}

/// A sample's indices in the table of stacks, and how far its stack can be trusted.
#[derive(Clone, Copy)]
pub struct NamedStack {
    pub thread: u32,
    pub stack: u32,
    pub outcome: Outcome,
    pub is_lost: bool,
    pub is_stale: bool,
    pub is_approximate: bool,
    pub is_guessed: bool,
    pub request: Option<u32>,
    pub is_context_missed: bool,
}

impl NamedStack {
    /// Counts one sample with this stack in the figures that say how far samples can be trusted.
    pub fn count_in(&self, quality: &mut Quality) {
        *quality.outcomes.entry(self.outcome).or_default() += 1;
        quality.stale += u64::from(self.is_stale);
        quality.approximate += u64::from(self.is_approximate);
        quality.guessed += u64::from(self.is_guessed);
        quality.missed_contexts += u64::from(self.is_context_missed);
    }

    /// Describes a stack that no walk has given, and that therefore has no defects.
    pub fn plain(thread: u32, stack: u32) -> Self {
        Self {
            thread,
            stack,
            outcome: Outcome::Whole,
            is_lost: false,
            is_stale: false,
            is_approximate: false,
            is_guessed: false,
            request: None,
            is_context_missed: false,
        }
    }
}

#[derive(Default)]
pub struct StackNamer {
    threads: IndexSet<Thread, RandomState>,
    /// Each request, with its start on the monotonic clock.
    requests: IndexSet<(Request, u64), RandomState>,
    entries: IndexSet<Entry, RandomState>,
    /// The frames that have been named, by the JVM's id and the frame.
    interned: HashMap<(u32, Frame), Interned>,
    /// The libraries of the native frames, by their serial numbers.
    libraries: HashMap<u32, Arc<Library>>,
    stacks: IndexSet<Box<[u32]>, RandomState>,
    /// The stacks that end in the frames that run jprof's own program.
    at_switch: Vec<u32>,
    stack_bytes: usize,
    key: Vec<u32>,
    /// The last stacks of recent threads, indexed by a remainder of the thread's id.
    recent: [Recent; RECENT_STACKS],
}

impl StackNamer {
    pub fn add(
        &mut self,
        code: &Code,
        symbols: &mut JavaSymbols,
        stack: &WalkedStack<'_>,
    ) -> NamedStack {
        let mut key = std::mem::take(&mut self.key);
        key.clear();
        // Every kernel frame but the first is a return address, which can lie just past its
        // function, so one is subtracted.
        let kernel = stack
            .kernel_frames
            .iter()
            .enumerate()
            .map(|(depth, pc)| pc - u64::from(depth > 0 && *pc > 0));
        key.extend(kernel.map(|pc| self.entry(Entry::Native((None, pc)))));
        let place = stack.thread.id.0 as usize % RECENT_STACKS;
        let mut recent = std::mem::take(&mut self.recent[place]);
        let shared = recent.keep_shared(code.jvm.layout.id, &stack.frames);
        let (view, own) = (View::new(code, stack.time), stack.frames.len() - shared);
        // The leaf end is named first, since its code is the likeliest to be freed soon.
        let interned = stack.frames[..own].iter().map(|it| self.intern(code, symbols, &view, *it));
        recent.interned.extend(interned);
        recent.interned[shared..].reverse();
        recent.frames.extend(stack.frames[..own].iter().rev());
        key.extend(recent.interned.iter().rev().map(|it| it.index));
        if let [top, caller, ..] = &mut key[stack.kernel_frames.len()..]
            && self.is_end_of_yield(*top, *caller)
        {
            let entry = Frame::new(FrameKind::ContinuationEntry, 0, 0, 0);
            *top = self.intern(code, symbols, &view, entry).index;
        }
        let is_stale = recent.interned.iter().any(|it| it.is_stale);
        let is_approximate = recent.interned.iter().any(|it| it.is_approximate);
        self.recent[place] = recent;
        // At the very end of a thread there can be nothing left to read.
        let outcome = if key.is_empty() {
            stack.outcome.max(Outcome::UnreadableStack)
        } else {
            stack.outcome
        };
        match outcome {
            Outcome::Whole => {}
            Outcome::Truncated => key.push(self.marker(TRUNCATED)),
            cut => key.push(self.marker(&format!("[unknown: {}]", cut.name()))),
        }
        let (index, is_new) = self.stack(&key);
        self.at_switch.extend((is_new && stack.is_at_switch).then_some(index));
        self.key = key;
        let has_gap = stack.frames.iter().any(|frame| frame.kind() == FrameKind::FrozenGap);
        NamedStack {
            thread: self.thread(&stack.thread),
            stack: index,
            outcome,
            is_lost: stack.is_lost(),
            is_stale,
            is_approximate,
            is_guessed: (stack.has_guessed || has_gap) && outcome == Outcome::Whole,
            request: self.request(&stack.context),
            is_context_missed: stack.context.is_missed,
        }
    }

    /// In its last instructions `doYield` has left the virtual thread's frames behind, and returns to
    /// the carrier in place of `enterSpecial`. Under its own name it would show a call that was never made.
    fn is_end_of_yield(&self, top: u32, caller: u32) -> bool {
        let is = |index: u32, method: &str| match &self.entries[index as usize] {
            Entry::Named(location) => location.lines[0].function.name.ends_with(method),
            Entry::Native(_) => false,
        };
        is(top, "vm.Continuation.doYield") && is(caller, "vm.Continuation.run")
    }

    /// Returns the index of a context's request.
    pub fn request(&mut self, context: &Context) -> Option<u32> {
        let entry = (context.request.clone()?, context.monotonic_start);
        Some(self.requests.insert_full(entry).0 as u32)
    }

    /// Returns the context that [`Self::request`] has given this index.
    pub fn context(&self, request: Option<u32>) -> Context {
        request.map_or_else(Context::default, |index| {
            let (request, monotonic_start) = self.requests[index as usize].clone();
            Context { request: Some(request), monotonic_start, ..Context::default() }
        })
    }

    /// Returns a stack that has only this marker.
    pub fn marker_stack(&mut self, thread: &Thread, name: &str) -> NamedStack {
        let marker = self.marker(name);
        let named = NamedStack::plain(self.thread(thread), self.stack(&[marker]).0);
        NamedStack { is_lost: name == STACK_LOST, ..named }
    }

    /// Returns the names of a stack's Java methods, leaf first.
    pub fn java_names(&self, stack: u32) -> impl Iterator<Item = &str> {
        let lines = self.stacks[stack as usize].iter().flat_map(|index| {
            match &self.entries[*index as usize] {
                Entry::Named(location) => &location.lines[..],
                Entry::Native(_) => &[],
            }
        });
        lines.filter(|line| line.kind.is_java()).map(|line| &*line.function.name)
    }

    /// Returns the index of a location that holds this class, if its name can be read.
    pub fn class(&mut self, code: &Code, symbols: &mut JavaSymbols, class: Frame) -> Option<u32> {
        let interned = self.intern(code, symbols, &View::new(code, 0), class);
        (!interned.is_stale).then_some(interned.index)
    }

    /// Estimates the memory that the table takes.
    pub fn bytes(&self) -> usize {
        self.stack_bytes
            + (self.stacks.len() + self.entries.len() + self.threads.len()) * ENTRY_BYTES
            + self.requests.len() * REQUEST_BYTES
    }

    fn stack(&mut self, locations: &[u32]) -> (u32, bool) {
        if let Some(known) = self.stacks.get_index_of(locations) {
            return (known as u32, false);
        }
        self.stack_bytes += size_of_val(locations);
        (self.stacks.insert_full(locations.into()).0 as u32, true)
    }

    pub fn thread(&mut self, thread: &Thread) -> u32 {
        intern(&mut self.threads, thread)
    }

    /// Returns the threads in the order of their indices.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter()
    }

    fn intern(
        &mut self,
        code: &Code,
        symbols: &mut JavaSymbols,
        view: &View<'_>,
        frame: Frame,
    ) -> Interned {
        let key = (code.jvm.layout.id, frame);
        if let Some(known) = self.interned.get(&key) {
            return *known;
        }
        let marker = |name: &str| Entry::Named(Location::named(name, Kind::Marker));
        let mut is_approximate = false;
        let entry = match frame.kind() {
            _ if frame == Frame::LEFT_OUT => Some(marker(FRAMES_LEFT_OUT)),
            _ if frame == Frame::LOST => Some(marker(STACK_LOST)),
            _ if frame == Frame::OWN_WORK => Some(marker(OWN_WORK)),
            FrameKind::Gap => Some(marker(UNKNOWN_NATIVE_FRAMES)),
            FrameKind::FrozenGap => Some(marker(UNKNOWN_FROZEN_FRAMES)),
            FrameKind::Native if frame.identity == 0 => Some(marker(UNKNOWN_CODE)),
            FrameKind::Native => code.space.library(frame.identity).map(|library| {
                self.libraries.entry(library.serial).or_insert_with(|| library.clone());
                Entry::Native((Some(library.serial), library.address_of(frame.address)))
            }),
            _ => symbols.locate(view, frame).map(|located| {
                is_approximate = located.is_approximate;
                Entry::Named(located.location)
            }),
        };
        let entry = entry.unwrap_or_else(|| marker(STALE_CODE));
        let interned = Interned {
            is_stale: matches!(&entry, Entry::Named(it) if it.lines[0].function.name == STALE_CODE),
            index: self.entry(entry),
            is_approximate,
        };
        if self.interned.len() == MAX_INTERNED_FRAMES {
            self.interned.clear();
        }
        self.interned.insert(key, interned);
        interned
    }

    fn entry(&mut self, entry: Entry) -> u32 {
        self.entries.insert_full(entry).0 as u32
    }

    fn marker(&mut self, name: &str) -> u32 {
        self.entry(Entry::Named(Location::named(name, Kind::Marker)))
    }

    pub(super) fn native_addresses(&self) -> impl Iterator<Item = (Option<&Library>, u64)> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Named(_) => None,
            Entry::Native((library, address)) => {
                Some((library.map(|id| &*self.libraries[&id]), *address))
            }
        })
    }

    /// Returns the finished table. `names` must have been read for this namer.
    /// `clock_origin` is when the monotonic clock was at zero, in nanoseconds since 1970.
    pub fn finish(self, names: &NativeNames, clock_origin: u64) -> StackTable {
        let locations = self.entries.into_iter().map(|entry| match entry {
            Entry::Named(location) => location,
            Entry::Native(address) => names.0[&address].clone(),
        });
        let (locations, mut stacks) = (Vec::from_iter(locations), Vec::from_iter(self.stacks));
        for index in self.at_switch {
            let stack = &mut stacks[index as usize];
            let mut leaf_end = stack.iter().take(MAX_TRACING_FRAMES);
            if let Some(last) = leaf_end.rposition(|it| is_tracing(&locations[*it as usize])) {
                *stack = stack[last + 1..].into();
            }
        }
        let mut requests = Vec::from_iter(self.requests.into_iter().map(|(mut request, start)| {
            if start != 0 {
                request.start_by(start.wrapping_add(clock_origin));
            }
            request
        }));
        use_last_names(&mut requests);
        let threads = self.threads.into_iter().collect();
        StackTable { threads, locations, stacks, requests, ..StackTable::default() }
    }
}

/// Returns whether the location is one of the kernel's frames that run jprof's program at a switch.
fn is_tracing(location: &Location) -> bool {
    let is_tracing = |name: &str| TRACING_FRAMES.iter().any(|it| name.starts_with(it));
    location.lines.iter().all(|line| line.kind == Kind::Kernel && is_tracing(&line.function.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_shares_only_the_root_end_of_one_from_its_own_jvm() {
        let frames = |addresses: &[u64]| {
            Vec::from_iter(addresses.iter().map(|it| Frame::new(FrameKind::Compiled, *it, 1, 0)))
        };
        let shared = |jvm, leaf_first: &[u64]| {
            let mut recent = Recent { jvm: 1, frames: frames(&[1, 2, 3]), ..Recent::default() };
            let count = recent.keep_shared(jvm, &frames(leaf_first));
            assert_eq!(recent.frames.len(), count);
            count
        };
        let stacks: [&[u64]; 5] = [&[3, 2, 1], &[4, 3, 2, 1], &[2, 1], &[3, 9, 1], &[3, 2]];
        assert_eq!(stacks.map(|it| shared(1, it)), [3, 3, 2, 1, 0]);
        assert_eq!(shared(2, stacks[0]), 0);
    }
}
