//! Gathers samples into a profile. Java frames are named at once, since their code can go at any
//! time. Native and kernel frames are named at the end.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use jprof_common::record::{Frame, FrameKind, Outcome};

use super::{
    JavaSymbols, NativeNames, View,
    native::NativeAddress,
    stacks::Stacks,
    unsampled::{PoolId, Share, Unsampled},
};
use crate::{
    native::Library,
    profile::{
        Event, Kind, Location, NOT_SAMPLED, Profile, Quality, STALE_CODE, Sample, TRUNCATED,
        Thread, UNKNOWN_CODE, UNKNOWN_FROZEN_FRAMES, UNKNOWN_NATIVE_FRAMES,
    },
    walker::Code,
};

/// Code that is compiled again brings new frames, for as long as the JVM runs.
const MAX_INTERNED_FRAMES: usize = 400_000;
/// From the scheduler to the helper that takes the kernel's stack.
const MAX_TRACING_FRAMES: usize = 6;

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

/// One sample's stack, leaf first.
#[derive(Clone)]
pub struct WalkedStack<'a> {
    pub thread: Thread,
    /// On the monotonic clock.
    pub time: u64,
    pub kernel_frames: Cow<'a, [u64]>,
    pub frames: Cow<'a, [Frame]>,
    pub outcome: Outcome,
    pub has_guessed: bool,
}

impl WalkedStack<'_> {
    pub fn into_owned(self) -> WalkedStack<'static> {
        let (kernel_frames, frames) = (self.kernel_frames.into_owned(), self.frames.into_owned());
        WalkedStack { kernel_frames: kernel_frames.into(), frames: frames.into(), ..self }
    }
}

#[derive(Default)]
pub struct ProfileBuilder {
    threads: IndexSet<Thread, RandomState>,
    entries: IndexSet<Entry, RandomState>,
    /// By the JVM's id and the frame.
    interned: HashMap<(u32, Frame), Interned>,
    /// By their serial numbers.
    libraries: HashMap<u32, Arc<Library>>,
    /// Each is the thread, then the frames.
    stacks: Stacks,
    key: Vec<u32>,
    unsampled: Unsampled,
    pub quality: Quality,
}

impl ProfileBuilder {
    /// `count` is zero to add weight to a sample that has been counted, here or in an earlier
    /// profile. Returns the stack's index, if it was kept.
    pub fn add(
        &mut self,
        code: &Code,
        symbols: &mut JavaSymbols,
        stack: &WalkedStack<'_>,
        count: u64,
        weight: u64,
    ) -> Option<usize> {
        let mut key = std::mem::take(&mut self.key);
        key.clear();
        let known_threads = self.threads.len();
        key.push(self.thread(&stack.thread));
        // All but the first are return addresses, which can lie just past their function.
        let kernel = stack
            .kernel_frames
            .iter()
            .enumerate()
            .map(|(depth, pc)| pc - u64::from(depth > 0 && *pc > 0));
        key.extend(kernel.map(|pc| self.entry(Entry::Native((None, pc)))));
        let (mut is_stale, mut is_approximate) = (false, false);
        let view = View::new(&code.jvm, stack.time);
        for (depth, frame) in stack.frames.iter().enumerate() {
            let interned = self.intern(code, symbols, &view, *frame);
            is_stale |= interned.is_stale;
            is_approximate |= interned.is_approximate && depth == 0;
            key.push(interned.index);
        }
        // At the very end of a thread there can be nothing left to read.
        let outcome =
            if key.len() > 1 { stack.outcome } else { stack.outcome.max(Outcome::UnreadableStack) };
        match outcome {
            Outcome::Whole => {}
            Outcome::Truncated => key.push(self.marker(TRUNCATED)),
            cut => key.push(self.marker(&format!("[unknown: {}]", cut.name()))),
        }
        let index = self.stacks.add(&key, (count, weight));
        if index.is_none() {
            self.threads.truncate(known_threads);
        }
        self.key = key;

        if count != 0 {
            let has_gap = stack.frames.iter().any(|frame| frame.kind() == FrameKind::FrozenGap);
            *self.quality.outcomes.entry(outcome).or_default() += 1;
            self.quality.stale += u64::from(is_stale);
            self.quality.approximate += u64::from(is_approximate);
            self.quality.guessed +=
                u64::from((stack.has_guessed || has_gap) && outcome == Outcome::Whole);
        }
        index
    }

    /// Adds time that a thread was away with no walk.
    pub fn add_unsampled(&mut self, pool: PoolId, thread: &Thread, nanos: u64) {
        self.unsampled.add_time(pool, thread, nanos);
    }

    /// Notes that about `nanos` of such time belongs to the stack with this index.
    pub fn claim_unsampled(&mut self, pool: PoolId, stack: usize, nanos: f64) {
        self.unsampled.add_claim(pool, stack, nanos);
    }

    fn thread(&mut self, thread: &Thread) -> u32 {
        let known = self.threads.get_index_of(thread);
        known.unwrap_or_else(|| self.threads.insert_full(thread.clone()).0) as u32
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
        let entry = match frame.kind() {
            FrameKind::Gap => Some(marker(UNKNOWN_NATIVE_FRAMES)),
            FrameKind::FrozenGap => Some(marker(UNKNOWN_FROZEN_FRAMES)),
            FrameKind::Native if frame.identity == 0 => Some(marker(UNKNOWN_CODE)),
            FrameKind::Native => code.space.library(frame.identity).map(|library| {
                self.libraries.entry(library.serial).or_insert_with(|| library.clone());
                Entry::Native((Some(library.serial), library.address_of(frame.address)))
            }),
            _ => symbols.locate(view, frame).map(Entry::Named),
        };
        let entry = entry.unwrap_or_else(|| marker(STALE_CODE));
        let interned = Interned {
            is_stale: matches!(&entry, Entry::Named(it) if it.lines[0].function.name == STALE_CODE),
            index: self.entry(entry),
            is_approximate: symbols.is_approximate(&frame),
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

    /// `names` must have been read for this builder.
    pub fn finish(
        mut self,
        names: &NativeNames,
        event: Event,
        start: SystemTime,
        duration: Duration,
        period: Duration,
    ) -> Profile {
        for (share, nanos) in std::mem::take(&mut self.unsampled).shares() {
            match share {
                Share::Stack(index) => self.stacks.add_weight(index, nanos),
                Share::Thread(thread) => {
                    let key = [self.thread(&thread), self.marker(NOT_SAMPLED)];
                    self.stacks.add(&key, (0, nanos));
                }
            }
        }
        self.quality.thinned = self.stacks.draws;
        let locations = self.entries.into_iter().map(|entry| match entry {
            Entry::Named(location) => location,
            Entry::Native(address) => names.0[&address].clone(),
        });
        let locations: Vec<_> = locations.collect();
        let is_own: Vec<_> =
            locations.iter().map(|it| event.has_waits() && is_tracing(it)).collect();
        let sample = |(key, (count, weight)): (Box<[u32]>, _)| {
            let own = key[1..].iter().take(MAX_TRACING_FRAMES).rposition(|it| is_own[*it as usize]);
            let stack = key[1 + own.map_or(0, |last| last + 1)..].into();
            Sample { thread: key[0], stack, count, weight }
        };
        Profile {
            event,
            start,
            duration,
            period,
            threads: self.threads.into_iter().collect(),
            samples: self.stacks.into_totals().map(sample).collect(),
            locations,
            quality: self.quality,
        }
    }
}

/// Whether it is one of the kernel's frames that run jprof's program at a switch.
fn is_tracing(location: &Location) -> bool {
    let is_tracing =
        |name: &str| ["bpf_", "__bpf_", "__traceiter_"].iter().any(|it| name.starts_with(it));
    location.lines.iter().all(|line| line.kind == Kind::Kernel && is_tracing(&line.function.name))
}
