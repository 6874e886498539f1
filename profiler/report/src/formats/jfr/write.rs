//! Encodes a batch as a chunk.
//!
//! Each event is written in the standard type that other tools read. Where that type cannot hold
//! its samples exactly, they are also written in the event's own type, which jprof then reads
//! instead.

use std::io;

use foldhash::HashMap;
use jprof_common::record::Outcome;
use jprof_model::{
    SaturatingSum,
    events::{Event, Measure, StandardType},
    samples::{Batch, Counterpart, Sample, Sampling},
    state::State,
};

use super::{
    encoding::{Encoder, HEADER_BYTES, Header, NANOS_A_SECOND},
    io_events, other_events,
    pools::{Pools, StackKeys, state_key},
    replies, responses,
    schema::{self, Type, own_type_id},
};
use crate::formats::Position;

/// A total from another format becomes one JFR event for each of its samples, so a small file could
/// become a huge one.
const MAX_EXECUTION_SAMPLES: u64 = 20_000_000;
/// These three are keys in the pool of thread states.
const CPU_STATE: u64 = 1;
const RUNNING_STATE: u64 = 2;
const WAITING_STATE: u64 = 3;

pub fn chunk(batch: &Batch, position: Position) -> io::Result<Vec<u8>> {
    let mut writer = ChunkWriter {
        bytes: Encoder(vec![0; HEADER_BYTES]),
        pools: Pools::new(batch, position.number),
        first_start: position.first_start,
        unspent: HashMap::default(),
        has_requests: !batch.table.requests.is_empty(),
        has_attributes: !batch.table.attributes.is_empty()
            && batch.samples.iter().any(|sample| sample.attributes.is_some()),
    };
    let start_ticks = writer.ticks(batch.range.start);
    let ticks = |time: u64| time.wrapping_sub(position.first_start);
    let mut used = other_events::write(batch, ticks, &mut writer.bytes);
    responses::write(batch, ticks, &mut writer.pools, &mut writer.bytes);
    replies::write(batch, ticks, &mut writer.pools, &mut writer.bytes);
    used.extend(io_events::write(batch, ticks, &mut writer.pools, &mut writer.bytes));
    let mut own = Vec::new();
    used.extend((!batch.replies.is_empty()).then_some(Type::Reply));
    used.extend((!batch.responses.is_empty()).then_some(Type::Response));
    used.extend(writer.has_requests.then_some(Type::Request));
    used.extend(writer.has_attributes.then_some(Type::Attributes));
    for (event, sampling) in &batch.events {
        let samples = || batch.samples.iter().filter(|sample| sample.event == *event);
        let period = sampling.period.as_nanos() as u64;
        writer.sampling(start_ticks, *event, sampling, batch.is_timed);
        // Only the first event that wants a standard type gets it, since other tools would add up
        // two events of one type.
        let standard = event.jfr.standard.filter(|it| !used.contains(&types_of(*it)[0]));
        if let Some(standard) = standard {
            let count = samples().map(|sample| sample.count).saturating_sum();
            if standard == StandardType::Execution && count > MAX_EXECUTION_SAMPLES {
                let cause =
                    "JFR takes an event for each sample, and there are over 20 million at once";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
            }
            used.extend(types_of(standard).iter().chain(&[Type::ActiveSetting]));
            writer.settings(start_ticks, standard, period);
            samples().for_each(|sample| writer.standard(standard, sample, period));
        }
        if standard.is_none() || !samples().all(|sample| is_exact(sample, period)) {
            own.push(*event);
            samples().for_each(|sample| writer.own(sample));
        }
    }
    let ChunkWriter { mut bytes, pools, .. } = writer;
    let pools_offset = bytes.0.len() as u64;
    pools.write(&mut bytes, start_ticks);
    let metadata = bytes.0.len() as u64;
    schema::write_metadata(&mut bytes, start_ticks, &used, &own);
    let header = Header {
        size: bytes.0.len() as u64,
        pools: pools_offset,
        metadata,
        start: batch.range.start,
        duration: batch.range.end.saturating_sub(batch.range.start),
        start_ticks,
        ticks_a_second: NANOS_A_SECOND,
    };
    bytes.0[..HEADER_BYTES].copy_from_slice(&header.bytes());
    Ok(bytes.0)
}

fn types_of(standard: StandardType) -> &'static [Type] {
    match standard {
        StandardType::Execution => &[Type::ExecutionSample],
        StandardType::WallClock => &[Type::WallClockSample],
        StandardType::Allocation => &[Type::Allocation],
        StandardType::LiveObject => &[Type::LiveObject],
        StandardType::Malloc => &[Type::Malloc],
        StandardType::Lock => &[Type::MonitorEnter, Type::ThreadPark],
    }
}

/// Whether reading the standard type gives exactly this sample back.
fn is_exact(sample: &Sample, period: u64) -> bool {
    sample.duration == 0
        && sample.request.is_none()
        && sample.attributes.is_none()
        && match sample.event.jfr.standard {
            Some(StandardType::Execution) => (sample.count, sample.weight) == (1, period),
            Some(StandardType::Allocation) => {
                sample.count == Measure::of_objects(sample.weight, sample.object_bytes).count
            }
            _ => false,
        }
}

struct ChunkWriter<'a> {
    bytes: Encoder,
    pools: Pools<'a>,
    first_start: u64,
    /// For each thread, the time that has not yet filled a period of wall-clock samples.
    unspent: HashMap<u32, u64>,
    has_requests: bool,
    has_attributes: bool,
}

impl ChunkWriter<'_> {
    /// Converts a time to ticks. The JDK interprets the ticks of later chunks by the header of the
    /// first, so all ticks count from the first chunk's start.
    fn ticks(&self, time: u64) -> u64 {
        time.wrapping_sub(self.first_start)
    }

    fn write(&mut self, kind: u64, fields: &[u64]) {
        self.bytes.event(kind, |event| _ = event.numbers(fields));
    }

    fn sampling(
        &mut self,
        ticks: u64,
        event: Event,
        Sampling { period, quality }: &Sampling,
        is_timed: bool,
    ) {
        self.bytes.event(Type::Sampling as u64, |fields| {
            fields
                .number(ticks)
                .text(event.name)
                .numbers(&[period.as_nanos() as u64, is_timed.into()]);
            fields.numbers(&Outcome::ALL.map(|it| quality.outcomes.get(&it).copied().unwrap_or(0)));
            fields.numbers(&[
                quality.stale,
                quality.approximate,
                quality.guessed,
                quality.thinned,
                quality.missed_contexts,
                quality.untracked,
            ]);
        });
    }

    /// Tells other tools that a type is in use, and what one of its samples stands for, under
    /// async-profiler's names. jfrconv needs these before the samples.
    fn settings(&mut self, ticks: u64, standard: StandardType, period: u64) {
        let mut setting = |kind: Type, name: &str, value: &str| {
            self.bytes.event(Type::ActiveSetting as u64, |fields| {
                fields.numbers(&[ticks, kind as u64]).text(name).text(value);
            });
        };
        types_of(standard).iter().for_each(|kind| setting(*kind, "enabled", "true"));
        match standard {
            StandardType::Execution => {
                setting(Type::ExecutionSample, "interval", &period.to_string());
            }
            StandardType::WallClock => setting(Type::WallClockSample, "wall", &period.to_string()),
            _ => {}
        }
    }

    /// Returns a sample's time in ticks, and the keys of its thread, its stack and its class.
    fn keys(&mut self, sample: &Sample) -> [u64; 4] {
        let StackKeys { stack, class } =
            self.pools.stack(sample.stack, sample.event.has_class_leaf);
        [self.ticks(sample.time), self.pools.thread(sample.thread), stack, class]
    }

    fn standard(&mut self, standard: StandardType, sample: &Sample, period: u64) {
        let [time, thread, stack, class] = self.keys(sample);
        let kind = types_of(standard)[0] as u64;
        match standard {
            StandardType::Execution => {
                (0..sample.count).for_each(|_| self.write(kind, &[time, thread, stack, CPU_STATE]))
            }
            StandardType::Allocation => self.write(
                kind,
                &[time, thread, stack, class, sample.object_bytes.into(), sample.weight],
            ),
            // Tools add up the sizes of live objects and of mallocs, so the weight is written as
            // the size. A malloc's time serves as its address, since tools take equal addresses for
            // one block.
            StandardType::LiveObject => {
                self.write(kind, &[time, thread, stack, class, sample.weight, time])
            }
            StandardType::Malloc => {
                self.write(kind, &[time, thread, stack, sample.time, sample.weight])
            }
            // The types for locks have no weight. Tools add up their durations, so the weight is
            // written as the duration.
            StandardType::Lock if self.pools.is_under_concurrent_lock(sample.stack) => {
                self.write(
                    Type::ThreadPark as u64,
                    &[time, sample.weight, thread, stack, class, 0, 0, 0],
                );
            }
            StandardType::Lock => {
                let owner = sample
                    .counterpart
                    .map_or(0, |counterpart| self.pools.thread(counterpart.thread));
                self.write(kind, &[time, sample.weight, thread, stack, class, owner, 0]);
            }
            // The wall-clock type has no weight, so time is counted in periods of the timer.
            StandardType::WallClock => {
                let unspent = self.unspent.entry(sample.thread).or_insert(period / 2);
                let nanos = unspent.saturating_add(sample.weight);
                *unspent = nanos % period;
                let can_run = sample.state.map_or(sample.duration == 0, State::can_run);
                let state = if can_run { RUNNING_STATE } else { WAITING_STATE };
                let samples = (nanos / period).min(i32::MAX as u64);
                if samples != 0 {
                    self.write(kind, &[time, thread, stack, state, samples, sample.duration]);
                }
            }
        }
    }

    fn own(&mut self, sample: &Sample) {
        let [time, thread, stack, class] = self.keys(sample);
        let Sample { event, counterpart, .. } = *sample;
        let requests = [sample.request, counterpart.and_then(|it| it.request)]
            .map(|it| self.pools.request(it));
        let counterpart = counterpart.map(|Counterpart { thread, stack, .. }| {
            [self.pools.thread(thread), self.pools.stack(stack, true).stack]
        });
        self.bytes.event(own_type_id(event), |fields| {
            fields.numbers(&[time, sample.duration, thread, stack, sample.count, sample.weight]);
            if event.has_class_leaf {
                fields.number(class);
            }
            if event.has_states() {
                fields.number(state_key(sample.state));
            }
            if event.is_of_locks() {
                fields.numbers(&counterpart.unwrap_or_default());
            }
            if self.has_requests {
                fields.numbers(&requests[..1 + usize::from(event.is_of_locks())]);
            }
            if self.has_attributes {
                fields.number(self.pools.attributes(sample.attributes));
            }
        });
    }
}
