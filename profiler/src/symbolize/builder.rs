//! Gathers samples into a profile. Java frames are named at once, since their code can go at any
//! time. Native and kernel frames are named at the end.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};
use jprof_common::record::{Frame, FrameKind, Outcome};

use super::{JavaSymbols, NativeNames, native::NativeAddress};
use crate::{
    native::Library,
    profile::{
        Kind, Location, Profile, Quality, STALE_CODE, Sample, TRUNCATED, Thread, UNKNOWN_CODE,
        UNKNOWN_NATIVE_FRAMES,
    },
    walker::Code,
};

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
pub struct WalkedStack<'a> {
    pub kernel_frames: &'a [u64],
    pub frames: &'a [Frame],
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct ProfileBuilder {
    threads: IndexSet<Thread, RandomState>,
    entries: IndexSet<Entry, RandomState>,
    /// By the JVM's id and the frame.
    interned: HashMap<(u32, Frame), Interned>,
    libraries: HashMap<u32, Arc<Library>>,
    /// The thread, then the stack. The values are the count and the weight.
    stacks: IndexMap<Box<[u32]>, (u64, u64), RandomState>,
    key: Vec<u32>,
    pub quality: Quality,
}

impl ProfileBuilder {
    pub fn add(
        &mut self,
        code: &Code,
        symbols: &mut JavaSymbols,
        thread: Thread,
        stack: WalkedStack<'_>,
        weight: u64,
        time: u64,
    ) {
        let mut key = std::mem::take(&mut self.key);
        key.clear();
        key.push(self.threads.insert_full(thread).0 as u32);
        // All but the first are return addresses, which can lie just past their function.
        let kernel = stack
            .kernel_frames
            .iter()
            .enumerate()
            .map(|(depth, pc)| pc - u64::from(depth > 0 && *pc > 0));
        key.extend(kernel.map(|pc| self.entry(Entry::Native((None, pc)))));
        let (mut is_stale, mut is_approximate) = (false, false);
        for (depth, frame) in stack.frames.iter().enumerate() {
            let interned = self.intern(code, symbols, *frame, time);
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
        let totals = match self.stacks.get_mut(key.as_slice()) {
            Some(totals) => totals,
            None => self.stacks.entry(key.as_slice().into()).or_default(),
        };
        *totals = (totals.0 + 1, totals.1 + weight);
        self.key = key;

        *self.quality.outcomes.entry(outcome).or_default() += 1;
        self.quality.stale += u64::from(is_stale);
        self.quality.approximate += u64::from(is_approximate);
    }

    fn intern(
        &mut self,
        code: &Code,
        symbols: &mut JavaSymbols,
        frame: Frame,
        time: u64,
    ) -> Interned {
        let key = (code.jvm.layout.id, frame);
        if let Some(known) = self.interned.get(&key) {
            return *known;
        }
        let marker = |name: &str| Entry::Named(Location::named(name, Kind::Marker));
        let entry = match frame.kind() {
            FrameKind::Gap => Some(marker(UNKNOWN_NATIVE_FRAMES)),
            FrameKind::Native if frame.identity == 0 => Some(marker(UNKNOWN_CODE)),
            FrameKind::Native => code.space.library(frame.identity).map(|library| {
                self.libraries.entry(library.id).or_insert_with(|| library.clone());
                Entry::Native((Some(library.id), library.address_of(frame.address)))
            }),
            _ => symbols.locate(&code.jvm, frame, time).map(Entry::Named),
        };
        let is_stale = entry.is_none();
        let interned = Interned {
            index: self.entry(entry.unwrap_or_else(|| marker(STALE_CODE))),
            is_stale,
            is_approximate: symbols.is_approximate(&frame),
        };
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
        self,
        names: &NativeNames,
        start: SystemTime,
        duration: Duration,
        period: Duration,
    ) -> Profile {
        let locations = self.entries.into_iter().map(|entry| match entry {
            Entry::Named(location) => location,
            Entry::Native(address) => names.0[&address].clone(),
        });
        let sample = |(key, (count, weight)): (Box<[u32]>, _)| Sample {
            thread: key[0],
            stack: key[1..].into(),
            count,
            weight,
        };
        Profile {
            start,
            duration,
            period,
            threads: self.threads.into_iter().collect(),
            locations: locations.collect(),
            samples: self.stacks.into_iter().map(sample).collect(),
            quality: self.quality,
        }
    }
}
