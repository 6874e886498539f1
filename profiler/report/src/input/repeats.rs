//! Leaves out samples that an earlier file also holds, as when one recording was written in two formats.
//!
//! Equal times prove nothing: an agent's files for different services share them, and two recordings
//! of one process can overlap. So an event is a repeat only if its start, its processes and its
//! amount on each stack all agree with those of an earlier file.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    path::Path,
};

use foldhash::{HashMap, quality::FixedState};
use jprof_model::{events::Event, samples::Batch};

use super::fingerprint::Fingerprint;
use crate::formats::Format;

/// The file that a batch was read from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub path: &'a Path,
    pub format: &'static Format,
}

/// Must be given the files one after another, beginning with the format that keeps the most detail.
#[derive(Default)]
pub struct Repeats<'a> {
    /// The total of each event of each earlier file.
    originals: Vec<Original<'a>>,
    /// Indices into `originals`, by the times at which a copy would begin.
    by_start: HashMap<u64, Vec<usize>>,
    /// The total of each event over all files so far, since one file may be a merge of the others.
    merged: BTreeMap<Event, Original<'a>>,
    /// The file in which each event of each timed batch was first seen, and likewise its responses, by a
    /// hash. A JFR file may repeat just some chunks of another.
    chunks: HashMap<u64, &'a Path>,
    /// The events of the current file so far.
    current: BTreeMap<Event, Fingerprint>,
    /// The current file's batches without times. They wait for its end, since only their sum can be compared.
    held: Vec<Batch>,
    /// The files that repeat another.
    copies: BTreeSet<&'a Path>,
    /// The first such file, and the file that it repeats.
    first_copy: Option<[&'a Path; 2]>,
}

struct Original<'a> {
    origin: Origin<'a>,
    event: Event,
    fingerprint: Fingerprint,
}

impl<'a> Repeats<'a> {
    pub fn add(&mut self, origin: Origin<'a>, mut batch: Batch, take: &mut dyn FnMut(Batch)) {
        let mut fingerprints = Fingerprint::of_events(&batch);
        for (event, fingerprint) in &fingerprints {
            self.current.entry(*event).or_default().add(fingerprint);
        }
        if !batch.is_timed {
            return self.held.push(batch);
        }
        let mut repeated = BTreeSet::new();
        for (event, fingerprint) in fingerprints.iter().filter(|(_, it)| !it.is_empty()) {
            let hash = FixedState::default().hash_one((event, &batch.range, fingerprint));
            if self.is_repeat(origin, hash) {
                repeated.insert(*event);
            }
        }
        // Responses and replies belong to no event, and a batch can have them without any sample.
        if !batch.responses.is_empty() && self.is_repeat(origin, hash_responses(&batch)) {
            batch.responses.clear();
        }
        if !batch.replies.is_empty() && self.is_repeat(origin, hash_replies(&batch)) {
            batch.replies.clear();
        }
        fingerprints.retain(|event, _| !repeated.contains(event));
        if leave_out(&repeated, &mut batch) {
            self.note_kept(origin, fingerprints);
            take(batch);
        }
    }

    pub fn finish_file(&mut self, origin: Origin<'a>, take: &mut dyn FnMut(Batch)) {
        let mut events = std::mem::take(&mut self.current);
        let start = events.values().map(|it| it.start).min().unwrap_or(0);
        events.retain(|_, fingerprint| !fingerprint.is_empty());
        let mut repeated = BTreeSet::new();
        for (event, fingerprint) in events {
            if !self.held.is_empty()
                && let Some(original) = self.original_of(origin, event, &fingerprint)
            {
                repeated.insert(event);
                self.note_copy(origin.path, original);
                continue;
            }
            // A pprof file has one start for all its events.
            for start in BTreeSet::from([start, fingerprint.start]) {
                self.by_start.entry(start).or_default().push(self.originals.len());
            }
            self.originals.push(Original { origin, event, fingerprint });
        }
        for mut batch in std::mem::take(&mut self.held) {
            if leave_out(&repeated, &mut batch) {
                self.note_kept(origin, Fingerprint::of_events(&batch));
                take(batch);
            }
        }
    }

    pub fn notice(&self) -> Option<String> {
        let [copy, original] = self.first_copy?;
        let others = match self.copies.len() - 1 {
            0 => String::new(),
            more => format!(", and likewise for {more} more of the files"),
        };
        Some(format!("{copy:?} repeats samples of {original:?}, so those count once{others}"))
    }

    /// Notes that a file has the part of a timed batch with this hash, and returns whether an earlier
    /// file has it too.
    fn is_repeat(&mut self, origin: Origin<'a>, hash: u64) -> bool {
        let original = *self.chunks.entry(hash).or_insert(origin.path);
        if original != origin.path {
            self.note_copy(origin.path, original);
        }
        original != origin.path
    }

    fn original_of(
        &self,
        origin: Origin<'_>,
        event: Event,
        copy: &Fingerprint,
    ) -> Option<&'a Path> {
        let is_converted = |it: &&Original<'_>| !std::ptr::eq(it.origin.format, origin.format);
        let mut candidates: Vec<&Original<'a>> = match copy.start {
            // Without a time, two runs of a small program can give the same file.
            0 => self.originals.iter().filter(is_converted).collect(),
            start => {
                let places = self.by_start.get(&start).into_iter().flatten();
                places.map(|place| &self.originals[*place]).collect()
            }
        };
        let merged = self.merged.get(&event).filter(is_converted);
        candidates.extend(merged.filter(|it| it.fingerprint.start == copy.start));
        let original = candidates.into_iter().find(|it| {
            it.origin.path != origin.path
                && copy.is_copy_of(&it.fingerprint, [event, it.event], is_converted(it))
        })?;
        Some(original.origin.path)
    }

    fn note_copy(&mut self, copy: &'a Path, original: &'a Path) {
        self.copies.insert(copy);
        self.first_copy.get_or_insert([copy, original]);
    }

    fn note_kept(&mut self, origin: Origin<'a>, events: BTreeMap<Event, Fingerprint>) {
        for (event, fingerprint) in events {
            let new = || Original { origin, event, fingerprint: Fingerprint::default() };
            self.merged.entry(event).or_insert_with(new).fingerprint.add(&fingerprint);
        }
    }
}

fn hash_responses(batch: &Batch) -> u64 {
    let responses = batch.responses.iter();
    let keys =
        responses.map(|it| (&batch.table.threads[it.thread as usize], it.arrived, it.written));
    FixedState::default().hash_one(Vec::from_iter(keys))
}

fn hash_replies(batch: &Batch) -> u64 {
    FixedState::default()
        .hash_one(Vec::from_iter(batch.replies.iter().map(|it| (it.peer, it.local_port, it.read))))
}

/// Removes these events from the batch, and returns whether the batch is still worth keeping.
fn leave_out(events: &BTreeSet<Event>, batch: &mut Batch) -> bool {
    if events.is_empty() {
        return true;
    }
    batch.events.retain(|event, _| !events.contains(event));
    batch.samples.retain(|sample| !events.contains(&sample.event));
    // The original file already has the stalls, and the losses that belong to no event.
    batch.stalls.clear();
    batch.losses.retain(|loss| loss.event.is_some_and(|event| !events.contains(&event)));
    !batch.samples.is_empty() || !batch.responses.is_empty()
}
