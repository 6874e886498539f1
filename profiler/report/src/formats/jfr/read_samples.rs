//! Turns a chunk's events into samples.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    time::Duration,
};

use foldhash::HashMap;
use jprof_model::{
    events::{Event, Measure},
    frames::names,
    samples::{Counterpart, Sample, Sampling},
    state::State,
};

use super::{
    chunk::{Column, Object, Reference},
    encoding::Header,
    metadata::Type,
    read_stacks::StackReader,
    schema::THREAD_PARK,
    settings::Settings,
};
use crate::formats::ReadError;

/// What the events of a type stand for.
#[derive(Clone, Copy)]
pub enum Source {
    /// Samples in jprof's own type for the event.
    Own(Event),
    /// Either CPU or wall-clock time, which async-profiler tells apart by the thread's state.
    ByState,
    Timer(Event),
    /// Allocation samples. The text names the field that has the weight.
    Allocation(&'static str),
    /// Waits for locks. The text names the field that has the lock's class.
    Lock(&'static str),
    /// One of async-profiler's calls of `malloc`.
    Malloc,
}

impl Source {
    pub fn event(self) -> Option<Event> {
        match self {
            Self::Own(event) | Self::Timer(event) => Some(event),
            Self::Allocation(_) => Some(Event::ALLOC),
            Self::Lock(_) => Some(Event::LOCK),
            Self::Malloc => Some(Event::NATIVE_ALLOC),
            Self::ByState => None,
        }
    }
}

/// Where the events of one type have each part of a sample.
pub struct Layout {
    source: Source,
    is_park: bool,
    start: Column,
    duration: Column,
    count: Column,
    weight: Column,
    period: Column,
    object_bytes: Column,
    thread: Column,
    stack: Column,
    class: Column,
    state: Column,
    request: Column,
    attributes: Column,
    counterpart_thread: Column,
    counterpart_stack: Column,
    holder_request: Column,
}

impl Layout {
    pub fn new(kind: &Type, source: Source) -> Self {
        let column = |name| Column::of(kind, &[name]);
        let is_timer = matches!(source, Source::ByState | Source::Timer(_));
        Self {
            source,
            is_park: kind.name == THREAD_PARK,
            start: column("startTime"),
            duration: column(if is_timer { "timeSpan" } else { "duration" }),
            count: column(if is_timer { "samples" } else { "count" }),
            weight: column(if let Source::Allocation(field) = source { field } else { "weight" }),
            period: column("samplingPeriod"),
            object_bytes: Column::of(kind, &["allocationSize", "size"]),
            thread: Column::of(kind, &["sampledThread", "eventThread"]),
            stack: column("stackTrace"),
            class: column(if let Source::Lock(field) = source { field } else { "objectClass" }),
            state: column("state"),
            request: column("request"),
            attributes: column("attributes"),
            counterpart_thread: column("peerThread"),
            counterpart_stack: column("peerStackTrace"),
            holder_request: column("holderRequest"),
        }
    }
}

/// The two meanings that the `state` field of a sample can have.
#[derive(Clone, Copy)]
struct StoredState {
    /// Whether async-profiler would mean by this state that the sample is of CPU time.
    is_of_cpu_time: bool,
    /// The state, if it has the name of one of jprof's.
    own: Option<State>,
}

pub struct SampleReader<'s> {
    /// The events that the chunk lists, and those that its samples have had so far.
    pub events: BTreeMap<Event, Sampling>,
    header: Header,
    is_own_file: bool,
    settings: &'s Settings,
    states: HashMap<Option<Reference>, StoredState>,
    /// Caches the last sample's event with its period, in nanoseconds.
    period: Option<(Event, u64)>,
}

impl<'s> SampleReader<'s> {
    pub fn new(
        header: Header,
        is_own_file: bool,
        settings: &'s Settings,
        events: BTreeMap<Event, Sampling>,
    ) -> Self {
        Self { events, header, is_own_file, settings, states: HashMap::default(), period: None }
    }

    /// Returns `None` for an event that turns out not to be a sample.
    pub fn read<'a>(
        &mut self,
        stored: &Object<'a>,
        layout: &Layout,
        stacks: &mut StackReader<'a>,
    ) -> Result<Option<Sample>, ReadError> {
        let state = self.state(stored, layout.state, stacks)?;
        let by_state = if state.is_of_cpu_time { Event::CPU } else { Event::WALL };
        let event = layout.source.event().unwrap_or(by_state);
        let (Measure { count, weight, object_bytes }, duration) =
            self.measure(stored, layout, event);
        let thread = stacks.thread(stored.reference(layout.thread))?;
        let class = stored.reference(layout.class);
        let stack = stacks.stack(stored.reference(layout.stack), class)?;
        // A park counts only if it is for a lock, since idle pools and conditions park too.
        if layout.is_park && !stacks.leaf(stack).is_some_and(names::is_concurrent_lock) {
            return Ok(None);
        }
        let counterpart =
            match stored.reference(layout.counterpart_thread).filter(|(_, key)| *key != 0) {
                None => None,
                thread => Some(Counterpart {
                    thread: stacks.thread(thread)?,
                    stack: stacks.stack(stored.reference(layout.counterpart_stack), class)?,
                    request: stacks.request(stored.reference(layout.holder_request))?,
                }),
            };
        Ok(Some(Sample {
            event,
            time: self.header.time(stored.number(layout.start).unwrap_or(0)),
            duration,
            count,
            effective_count: 0,
            weight,
            object_bytes,
            thread,
            stack,
            state: state.own.filter(|_| self.is_own_file),
            counterpart,
            request: stacks.request(stored.reference(layout.request))?,
            attributes: stacks.attributes(stored.reference(layout.attributes))?,
        }))
    }

    fn state<'a>(
        &mut self,
        stored: &Object<'a>,
        column: Column,
        stacks: &mut StackReader<'a>,
    ) -> Result<StoredState, ReadError> {
        Ok(match self.states.entry(stored.reference(column)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let name = stacks.text(stored, column)?;
                *new.insert(StoredState {
                    is_of_cpu_time: name.as_ref().is_none_or(|it| it == "STATE_DEFAULT"),
                    own: name.and_then(|it| State::named(&it)),
                })
            }
        })
    }

    /// Returns what a sample stands for, and its duration.
    fn measure(&mut self, stored: &Object<'_>, layout: &Layout, event: Event) -> (Measure, u64) {
        let header = self.header;
        let number = |column| stored.number(column).unwrap_or(0);
        let nanos = |column| header.nanos(number(column) as i64).max(0) as u64;
        let (own_period, duration) = (nanos(layout.period), nanos(layout.duration));
        let period = self.period(event, own_period);
        let (count, weight) = match layout.source {
            Source::Own(_) => (number(layout.count), number(layout.weight)),
            Source::ByState | Source::Timer(_) => {
                let count = stored.number(layout.count).unwrap_or(1);
                (count, if own_period == 0 { period.saturating_mul(count) } else { own_period })
            }
            Source::Lock(_) => (1, duration),
            Source::Malloc => {
                // A block that is smaller than the interval was sampled by chance, and stands for all of it.
                let size = number(layout.object_bytes);
                let weight = size.max(self.settings.malloc_interval);
                return (Measure::of_objects(weight, size.try_into().unwrap_or(u32::MAX)), 0);
            }
            Source::Allocation(_) => {
                let object_bytes = number(layout.object_bytes);
                let weight = Some(number(layout.weight))
                    .filter(|it| (1..=i64::MAX as u64).contains(it))
                    .unwrap_or(object_bytes);
                return (
                    Measure::of_objects(weight, object_bytes.try_into().unwrap_or(u32::MAX)),
                    0,
                );
            }
        };
        (Measure { count, weight, object_bytes: 0 }, duration)
    }

    /// Returns an event's period. Unless the chunk lists the event, its first sample decides: the
    /// period is that sample's `own_period`, or the file's setting if that is zero.
    fn period(&mut self, event: Event, own_period: u64) -> u64 {
        self.period.take_if(|(last, _)| *last != event);
        let look_up = || {
            let sampling = self.events.entry(event).or_insert_with(|| match own_period {
                0 => Sampling::every(self.settings.period(event)),
                own => Sampling::every(Duration::from_nanos(own)),
            });
            (event, sampling.period.as_nanos() as u64)
        };
        self.period.get_or_insert_with(look_up).1
    }
}
