//! One event's samples, added up for each thread and stack.

mod coverage;
mod notes;
mod parts;
mod scale;
mod stacks;
mod totals;

use std::{
    ops::AddAssign,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jprof_model::{
    application::Application,
    attributes::{AttributeTable, AttributesId},
    events::{Event, Unit},
    frames::{Kind, Line, Location, Thread, replaces_stack},
    loss::{LossKind, Losses},
    request::Request,
    samples::{Quality, Services},
    state::State,
};

pub use self::{coverage::Coverage, notes::Notes, scale::Scale, totals::Totals};

/// All the samples of one thread that had one stack, in one state.
#[derive(Clone, Debug)]
pub struct Stack {
    /// An index into [`Profile::threads`].
    pub thread: u32,
    /// Indices into [`Profile::locations`], leaf first.
    pub locations: Box<[u32]>,
    pub state: Option<State>,
    pub sum: Sum,
    /// The parts of the sum that have a request or attributes. They need not add up to all of it.
    pub parts: Vec<Part>,
}

/// The samples of one stack that have the same request and the same attributes.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// An index into [`Profile::requests`].
    pub request: Option<u32>,
    /// An id in [`Profile::attributes`].
    pub attributes: Option<AttributesId>,
    pub sum: Sum,
}

impl Stack {
    /// Returns parts that add up to the whole sum. The last is for the samples that have neither a
    /// request nor attributes, if there are any.
    pub fn all_parts(&self) -> impl Iterator<Item = Part> {
        let rest = self.parts.iter().fold(self.sum, |rest, Part { sum: part, .. }| Sum {
            count: rest.count.saturating_sub(part.count),
            weight: rest.weight.saturating_sub(part.weight),
            variance: (rest.variance - part.variance).max(0.0),
        });
        let rest = Part { request: None, attributes: None, sum: rest };
        self.parts.iter().copied().chain([rest]).filter(|part| !part.sum.is_zero())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    /// The number of samples, or of allocated objects.
    pub count: u64,
    /// The total weight, in the event's unit.
    pub weight: u64,
    /// The variance of the weight: the sum of the squares of its samples' weights.
    pub variance: f64,
}

impl Sum {
    pub fn is_zero(&self) -> bool {
        (self.count, self.weight) == (0, 0)
    }

    /// Returns the value for [`Sample::effective_count`](jprof_model::samples::Sample). It is
    /// `None` unless the weights are so unequal that the count a reader would assume is far off.
    pub fn effective_count(&self) -> Option<u32> {
        let count = ((self.weight as f64).powi(2) / self.variance).round().max(1.0);
        let is_unequal =
            self.variance > 0.0 && count < assumed_effective_count(self.count) as f64 / 2.0;
        is_unequal.then_some(count as u32)
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.weight = self.weight.saturating_add(more.weight);
        self.variance += more.variance;
    }
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub event: Event,
    pub coverage: Coverage,
    /// The sampling period. If the batches had different periods, this is the shortest.
    pub period: Duration,
    pub has_mixed_periods: bool,
    pub threads: Vec<Thread>,
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
    pub requests: Vec<Request>,
    pub attributes: AttributeTable,
    /// The weight of the samples whose requests kept only their names and routes, or nothing, for
    /// lack of memory.
    pub without_ids: u64,
    /// The sum of all samples, which is exact even if stacks have been thinned.
    pub total: Sum,
    /// How many samples went into the profile, or zero if a file does not say.
    pub samples: u64,
    /// The quality of all samples, including those that a filter has left out.
    pub quality: Quality,
    /// The losses of this event, and those whose event is unknown.
    pub losses: Losses,
    pub notes: Notes,
    pub services: Services,
    pub application: Application,
}

impl Profile {
    pub fn empty(event: Event, period: Duration) -> Self {
        Self {
            event,
            coverage: Coverage::default(),
            period,
            has_mixed_periods: false,
            threads: Vec::new(),
            locations: Vec::new(),
            stacks: Vec::new(),
            requests: Vec::new(),
            attributes: AttributeTable::default(),
            without_ids: 0,
            total: Sum::default(),
            samples: 0,
            quality: Quality::default(),
            losses: Losses::default(),
            notes: Notes::default(),
            services: Services::default(),
            application: Application::default(),
        }
    }

    /// Returns a copy of the profile's totals and other overall facts, without its stacks.
    pub fn overview(&self) -> Self {
        let mut overview = Self::empty(self.event, self.period);
        overview.add_overview(self);
        Self { without_ids: self.without_ids, ..overview }
    }

    /// Removes all attributes, for a destination that must not get them. Requests stay.
    pub fn drop_attributes(&mut self) {
        if std::mem::take(&mut self.attributes).is_empty() {
            return;
        }
        for stack in &mut self.stacks {
            stack.parts.retain(|part| part.request.is_some());
            stack.parts.iter_mut().for_each(|part| part.attributes = None);
        }
    }

    /// Returns how many samples were taken, before any filter and including those that were lost.
    pub fn taken(&self) -> u64 {
        let [gone, without_stacks] = LossKind::ALL.map(|kind| self.losses.count(kind));
        let kept = self.quality.samples().saturating_add(without_stacks).max(self.samples);
        kept.saturating_add(gone)
    }

    /// Returns when the profile begins, or the start of 1970 if that is unknown.
    pub fn start(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.coverage.start().unwrap_or(0))
    }

    /// Adds another profile's totals and other overall facts, but none of its stacks.
    pub fn add_overview(&mut self, other: &Self) {
        self.coverage.append(&other.coverage);
        self.has_mixed_periods |= other.has_mixed_periods || other.period != self.period;
        self.period = self.period.min(other.period);
        self.total += other.total;
        self.samples = self.samples.saturating_add(other.samples);
        self.quality.add(&other.quality);
        self.losses.extend(other.losses.iter());
        self.notes.extend(other.notes.iter());
        self.services.extend(&other.services);
        self.application.merge(&other.application);
    }

    /// Converts a sum for the outputs that have one number for each stack. By the event's unit,
    /// that number is samples, microseconds, bytes or a count.
    pub fn amount(&self, sum: Sum) -> u64 {
        match self.event.unit {
            Unit::CpuTime if self.has_mixed_periods => {
                (sum.weight as f64 / self.period.as_nanos() as f64).round() as u64
            }
            Unit::CpuTime => sum.count,
            Unit::ThreadTime => (sum.weight.saturating_add(500) / 1000).max(1),
            Unit::Bytes | Unit::Count => sum.weight,
        }
    }

    /// Returns a stack's frames from the root, given the frames of each location. The VM's own
    /// threads can be told apart only by name, so a stack with no Java frame also gets `thread` as
    /// a frame.
    pub fn frames_from_root(
        &self,
        stack: &Stack,
        of_locations: &[Vec<u32>],
        thread: impl FnOnce() -> u32,
    ) -> Vec<u32> {
        let frames = stack.locations.iter().rev().flat_map(|it| &of_locations[*it as usize]);
        let mut frames = Vec::from_iter(frames.copied());
        let is_named = !self.threads[stack.thread as usize].name.is_empty();
        let needs_no_thread =
            |line: &Line| line.kind.is_java() || replaces_stack(&line.function.name);
        if is_named && !self.lines(stack).any(needs_no_thread) {
            let root = self.lines(stack).next_back();
            frames.insert(root.is_some_and(|it| it.kind == Kind::Marker).into(), thread());
        }
        frames
    }

    /// Returns a stack's frames, leaf first, including inlined ones.
    pub fn lines<'a>(&'a self, stack: &'a Stack) -> impl DoubleEndedIterator<Item = &'a Line> {
        stack.locations.iter().flat_map(|location| &self.locations[*location as usize].lines)
    }
}

/// Returns the weight that an amount of 1 stands for in [`Profile::amount`].
pub fn weight_of_one(unit: Unit, period: Duration) -> u64 {
    match unit {
        Unit::CpuTime => period.as_nanos() as u64,
        Unit::ThreadTime => 1000,
        Unit::Bytes | Unit::Count => 1,
    }
}

/// Returns what one sample usually weighs.
pub fn usual_weight(unit: Unit, period: Duration) -> u64 {
    match unit {
        Unit::CpuTime | Unit::ThreadTime => period.as_nanos() as u64,
        // jprof, async-profiler and the JDK all take about one sample for this much.
        Unit::Bytes => 512 << 10,
        Unit::Count => 1,
    }
}

/// Estimates [`Sample::effective_count`](jprof_model::samples::Sample) for a total of waits that
/// does not store it. The estimate is right if the lengths of the waits are distributed
/// exponentially.
fn assumed_effective_count(count: u64) -> u64 {
    (count / 2).max(1)
}
