//! Writes and reads the events that are not samples: pauses, throttling, losses, notes, and the
//! names of programs, services, pods and the application.

use jprof_model::{
    Pid,
    application::{Application, Basis},
    events::Event,
    loss::{Loss, LossKind},
    samples::{Batch, CpuLimit, Pause, Stall, StallCause},
};

use super::{
    chunk::Object,
    encoding::{Encoder, Header},
    read_stacks::StackReader,
    schema::{APPLICATION, LOSS, NOTE, PAUSE, POD, PROGRAM, SERVICE, THROTTLE, Type},
};
use crate::formats::ReadError;

pub const TYPES: [&str; 8] = [PAUSE, THROTTLE, LOSS, NOTE, PROGRAM, SERVICE, POD, APPLICATION];

/// Writes the events, and returns the types that it has used. `ticks` converts a time to ticks.
pub fn write(batch: &Batch, ticks: impl Fn(u64) -> u64, into: &mut Encoder) -> Vec<Type> {
    let mut used = Vec::new();
    let mut event = |kind: Type, numbers: &[u64], texts: &[&str]| {
        used.extend((!used.contains(&kind)).then_some(kind));
        into.event(kind as u64, |fields| {
            texts.iter().fold(fields.numbers(numbers), |fields, text| fields.text(text));
        });
    };
    for Stall { process, range, cause } in &batch.stalls {
        let (start, duration, pid) =
            (ticks(range.start), range.end - range.start, process.0.into());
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
    batch.notes.iter().for_each(|note| event(Type::Note, &[ticks(batch.range.start)], &[note]));
    for (process, name) in &batch.programs {
        event(Type::Program, &[ticks(batch.range.start), process.0.into()], &[name]);
    }
    for Loss { range, event: lost, samples, kind } in &batch.losses {
        let numbers = [ticks(range.start), range.end.saturating_sub(range.start), *samples];
        event(Type::Loss, &numbers, &[kind.name(), lost.map_or("", |it| it.name)]);
    }
    for (process, name) in batch.services.iter() {
        event(Type::Service, &[ticks(batch.range.start), process.0.into()], &[name]);
    }
    for (process, name) in &batch.pods {
        event(Type::Pod, &[ticks(batch.range.start), process.0.into()], &[name]);
    }
    let basis = batch.application.basis().name();
    for package in batch.application.stored_packages() {
        event(Type::Application, &[ticks(batch.range.start)], &[package, basis]);
    }
    used
}

/// Adds an event to a batch. Its type must be one of [`TYPES`].
pub fn read<'a>(
    stored: &Object<'a>,
    header: &Header,
    stacks: &mut StackReader<'a>,
    into: &mut Batch,
) -> Result<(), ReadError> {
    let number = |name| stored.number(name).unwrap_or(0);
    let mut text = |name| stacks.text(stored, name).map(Option::unwrap_or_default);
    let start = header.time(number("startTime"));
    let range = start..start.saturating_add(header.nanos(number("duration") as i64).max(0) as u64);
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
        LOSS => {
            let (kind, name) = (LossKind::named(&text("kind")?), text("event")?);
            // The loss of an event that only a later release knows is left out, as its samples are.
            let event = Event::stored(&name);
            if let Some(kind) = kind.filter(|_| event.is_some() || name.is_empty()) {
                into.losses.push(Loss { range, event, samples: number("count"), kind });
            }
            return Ok(());
        }
        SERVICE => {
            return text("name").map(|it| into.services.insert(Pid(number("pid") as u32), &it));
        }
        POD => return text("name").map(|it| _ = into.pods.insert(Pid(number("pid") as u32), it)),
        APPLICATION => {
            let basis = Basis::named(&text("basis")?).unwrap_or_default();
            return text("prefix")
                .map(|it| into.application.merge(&Application::new(basis, [&*it])));
        }
        _ => return text("text").map(|note| _ = into.notes.insert(note)),
    };
    into.stalls.push(Stall { process: Pid(number("pid") as u32), range, cause });
    Ok(())
}
