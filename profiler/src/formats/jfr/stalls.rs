//! What a chunk has beside its samples: pauses, throttling, notes and the names of programs.

use super::{
    chunk::Object,
    encoding::{Encoder, Header},
    read_stacks::StackReader,
    schema::{NOTE, PAUSE, PROGRAM, THROTTLE, Type},
};
use crate::{
    formats::ReadError,
    process::Pid,
    samples::{Batch, CpuLimit, Pause, Stall, StallCause},
};

pub const TYPES: [&str; 4] = [PAUSE, THROTTLE, NOTE, PROGRAM];

/// `ticks` converts a time. Returns the types that it has used.
pub fn write(batch: &Batch, ticks: impl Fn(u64) -> u64, into: &mut Encoder) -> Vec<Type> {
    let mut used = Vec::new();
    let mut event = |kind: Type, numbers: &[u64], texts: &[&String]| {
        used.extend((!used.contains(&kind)).then_some(kind));
        into.event(kind as u64, |fields| {
            texts.iter().fold(fields.numbers(numbers), |fields, text| fields.text(text));
        });
    };
    for Stall { process, span, cause } in &batch.stalls {
        let (start, duration, pid) = (ticks(span.start), span.end - span.start, process.0.into());
        match cause {
            StallCause::Pause(Pause { operation, collector, reason, time_to_safepoint, count }) => {
                let numbers = [start, duration, pid, *time_to_safepoint, *count];
                event(Type::Pause, &numbers, &[operation, collector, reason]);
                if !collector.is_empty() {
                    event(Type::GcPause, &[start, duration, 0, 0], &[collector]);
                }
            }
            StallCause::Throttle(CpuLimit { cgroup, is_inherited, quota, period }) => {
                let numbers = [start, duration, pid, *quota, *period, (*is_inherited).into()];
                event(Type::Throttle, &numbers, &[cgroup]);
            }
        }
    }
    batch.notes.iter().for_each(|note| event(Type::Note, &[ticks(batch.span.start)], &[note]));
    for (process, name) in &batch.programs {
        event(Type::Program, &[ticks(batch.span.start), process.0.into()], &[name]);
    }
    used
}

/// For an event of one of [`TYPES`].
pub fn read<'a>(
    stored: &Object<'a>,
    header: &Header,
    stacks: &mut StackReader<'a>,
    into: &mut Batch,
) -> Result<(), ReadError> {
    let number = |name| stored.number(name).unwrap_or(0);
    let mut text = |name| stacks.text(stored, name).map(Option::unwrap_or_default);
    let cause = match &*stored.kind.name {
        PAUSE => StallCause::Pause(Pause {
            operation: text("operation")?,
            collector: text("collector")?,
            reason: text("cause")?,
            time_to_safepoint: number("timeToSafepoint"),
            count: number("count"),
        }),
        THROTTLE => StallCause::Throttle(CpuLimit {
            cgroup: text("cgroup")?,
            is_inherited: number("inherited") != 0,
            quota: number("quota"),
            period: number("period"),
        }),
        PROGRAM => {
            return text("name")
                .map(|name| _ = into.programs.insert(Pid(number("pid") as u32), name));
        }
        _ => return text("text").map(|note| _ = into.notes.insert(note)),
    };
    let start = header.time(number("startTime"));
    let span = start..start.saturating_add(header.nanos(number("duration") as i64).max(0) as u64);
    into.stalls.push(Stall { process: Pid(number("pid") as u32), span, cause });
    Ok(())
}
