//! Gathers the samples of one service, for one round.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jprof_model::{
    Pid,
    events::{Event, Measure},
    loss::Loss,
    samples::{Batch, Quality, Reply, Response, Sample, Sampling, Stall, TimeRange},
    state::State,
};

use crate::{
    record::{
        recorder::{
            in_flight::{Assignment, label_samples},
            memory::Allocations,
            stacks::own_work,
        },
        waits::WaitLog,
    },
    unwind::symbolize::{NamedStack, NativeNames, StackNamer},
};

/// A batch under construction. Its times are on the monotonic clock until it is finished.
#[derive(Default)]
pub struct BatchBuilder {
    pub namer: StackNamer,
    pub waits: WaitLog,
    pub allocations: Allocations,
    pub stalls: Vec<Stall>,
    pub responses: Vec<Response>,
    pub replies: Vec<Reply>,
    /// Which threads have served the requests that polls have found.
    pub assignments: Vec<Assignment>,
    /// The waits of requests that have no thread. They can begin before the round does.
    pub calls: Vec<Sample>,
    pub losses: Vec<Loss>,
    pub notes: BTreeSet<String>,
    pub programs: BTreeMap<Pid, String>,
    pub traced_services: BTreeMap<Pid, String>,
    /// It is zero unless the batch begins within its round, after one that has ended early.
    start: u64,
    quality: BTreeMap<Event, Quality>,
    samples: Vec<Sample>,
}

impl BatchBuilder {
    pub(super) fn starting_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn quality(&mut self, event: Event) -> &mut Quality {
        self.quality.entry(event).or_default()
    }

    /// Adds a sample of one instant.
    pub fn add(&mut self, event: Event, named: NamedStack, time: u64, measure: Measure) {
        let Measure { count, weight, object_bytes } = measure;
        self.samples.push(Sample {
            time,
            count,
            weight,
            object_bytes,
            request: named.request,
            state: event.has_states().then_some(State::Running),
            ..Sample::new(event, named.thread, named.stack)
        });
    }

    /// Returns an estimate of the memory that the batch takes.
    pub fn bytes(&self) -> usize {
        self.namer.bytes()
            + self.waits.bytes()
            + size_of_val(&*self.samples)
            + size_of_val(&*self.responses)
            + size_of_val(&*self.replies)
            + size_of_val(&*self.assignments)
            + size_of_val(&*self.calls)
    }

    /// Finishes the batch, and moves its times to the wall clock. `names` must have been read for
    /// its namer. `clock_origin` is when the monotonic clock was at zero, in nanoseconds since
    /// 1970.
    pub fn finish(
        mut self,
        names: &NativeNames,
        events: &[Event],
        round: &TimeRange,
        clock_origin: u64,
        period: Duration,
    ) -> Batch {
        let range = round.start.max(self.start)..round.end;
        label_samples(self.assignments, &mut self.samples, &mut self.waits, &mut self.namer);
        self.calls.retain_mut(|call| call.clip(&(range.start..u64::MAX)));
        self.samples.append(&mut self.calls);
        let sampling = |event: &Event| {
            (*event, Sampling { period, quality: self.quality.remove(event).unwrap_or_default() })
        };
        let mut batch = Batch {
            range,
            is_timed: true,
            events: events.iter().map(sampling).collect(),
            table: self.namer.finish(names, clock_origin),
            samples: self.samples,
            stalls: self.stalls,
            responses: self.responses,
            replies: self.replies,
            losses: self.losses,
            notes: self.notes,
            programs: self.programs,
            traced_services: self.traced_services,
            clock_origin,
            ..Batch::default()
        };
        own_work::set_apart(&mut batch);
        self.allocations.correct(&mut batch);
        self.waits.explain(&mut batch);
        let ranges = batch.stalls.iter_mut().map(|it| &mut it.range).chain([&mut batch.range]);
        let ranges = ranges.chain(batch.losses.iter_mut().map(|it| &mut it.range));
        let times = ranges.flat_map(|range| [&mut range.start, &mut range.end]);
        let responses = batch.responses.iter_mut();
        let times =
            times.chain(responses.flat_map(|it| [&mut it.arrived, &mut it.read, &mut it.written]));
        let replies = batch.replies.iter_mut();
        let times =
            times.chain(replies.flat_map(|it| [&mut it.sent, &mut it.arrived, &mut it.read]));
        for time in times.chain(batch.samples.iter_mut().map(|it| &mut it.time)) {
            *time = time.wrapping_add(clock_origin);
        }
        batch
    }
}
