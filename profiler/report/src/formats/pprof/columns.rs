//! Works out which events a pprof file's sample types hold.

use std::{collections::BTreeSet, time::Duration};

use jprof_model::{
    events::{Event, PERF_PREFIX, Unit},
    samples::Batch,
    text::short_name,
};
use jprof_proto::pprof;

use super::{read::text, write::unit_name};
use crate::formats::{ReadError, reading::ASSUMED_PERIOD};

const MAX_SAMPLE_TYPES: usize = 256;
/// More of Pyroscope's names for a count and a weight, besides those under which jprof pushes.
/// Allocation outside TLABs is added to allocation inside them.
const PYROSCOPE_TYPES: [(Event, [&str; 2]); 4] = [
    (Event::ALLOC, ["alloc_outside_tlab_objects", "alloc_outside_tlab_bytes"]),
    (Event::ALLOC, ["alloc_sample_objects", "alloc_sample_bytes"]),
    (Event::NATIVE_ALLOC, ["malloc_objects", "malloc_bytes"]),
    (Event::LOCK, ["lock_count", "lock_duration"]),
];
/// Pyroscope gives every profile of time this period, whatever the rate at which it was sampled.
const PLACEHOLDER_PERIOD: Duration = Duration::from_secs(1);
/// The default period of async-profiler, and so of Pyroscope's Java agent.
const COMMON_PERIOD: Duration = Duration::from_millis(10);
/// No profiler samples faster, so a smaller divisor of a profile's times is no period.
const SHORTEST_PERIOD: Duration = Duration::from_micros(10);

/// The positions of one event's values in each sample. An event can have several columns, whose
/// values add up.
pub struct Column {
    pub event: Event,
    pub count: Option<usize>,
    /// The position of the weight, and the factor that converts it to nanoseconds or bytes.
    pub weight: Option<(usize, u64)>,
    pub period: Duration,
}

pub fn find(file: &pprof::Profile, notices: &mut Vec<String>) -> Result<Vec<Column>, ReadError> {
    if file.sample_type.len() > MAX_SAMPLE_TYPES {
        return Err(ReadError::PastLimit("it has over 256 sample types"));
    }
    let named = |it: &pprof::ValueType| Ok((text(file, it.kind)?, text(file, it.unit)?));
    let types = file.sample_type.iter().map(named).collect::<Result<Vec<_>, ReadError>>()?;
    let period_type = file.period_type.as_ref().map(named).transpose()?;
    // An export from Pyroscope has just one sample type.
    let period = period_type
        .and_then(|(_, unit)| factor(unit, Unit::CpuTime))
        .filter(|_| file.period > 1)
        .map(|factor| Duration::from_nanos(factor.saturating_mul(file.period as u64)))
        .filter(|period| *period != PLACEHOLDER_PERIOD || types.len() > 1);
    let mut columns = known_columns(&types, period.unwrap_or(ASSUMED_PERIOD));
    if let ([], [(name, "count")]) = (&columns[..], &types[..]) {
        let period = period.unwrap_or(ASSUMED_PERIOD);
        if *name == "samples" {
            columns.push(Column { event: Event::CPU, count: Some(0), weight: None, period });
        } else if ["live", "contentions", "lock_count"].contains(name) || name.ends_with("_objects")
        {
            // A number of objects or of waits says nothing of their bytes or their time.
            columns.push(Column {
                event: Event::UNKNOWN,
                count: None,
                weight: Some((0, 1)),
                period,
            });
            notices
                .push(format!("has only a count of {}, with no bytes or time", short_name(name)));
        }
    }
    let is_read = |place: usize| {
        columns
            .iter()
            .any(|it| it.count == Some(place) || it.weight.is_some_and(|it| it.0 == place))
    };
    let others = types.iter().enumerate().filter(|(place, _)| !is_read(*place));
    let others = Vec::from_iter(others.map(|(_, (name, _))| short_name(name))).join(", ");
    match (columns.is_empty(), others.is_empty()) {
        (true, true) => return Err(ReadError::Cut),
        (true, false) => {
            return Err(ReadError::Unsuitable(format!(
                "it has only {others}; give a profile of CPU time, waits or allocation"
            )));
        }
        (false, false) => notices.push(format!("has sample types that are left out: {others}")),
        (false, true) => {}
    }
    if columns
        .iter()
        .any(|it| it.weight.is_none() && (period.is_none() || it.event.unit == Unit::Bytes))
    {
        notices.push("has only counts, so its amounts assume the usual rate of sampling".into());
    }
    Ok(columns)
}

/// Finds the columns whose names jprof knows. `types` has the name and the unit of each of the
/// file's sample types.
fn known_columns(types: &[(&str, &str)], period: Duration) -> Vec<Column> {
    let column = |event: Event, counts: &[&str], weights: &[&str]| {
        let place = types.iter().position(|(name, _)| weights.contains(name))?;
        let weight = factor(types[place].1, event.unit).map(|factor| (place, factor));
        let count =
            counts.iter().find_map(|name| types.iter().position(|it| *it == (*name, "count")));
        // A converter may have put counts under the weight's name.
        let count = count.or((weight.is_none() && types[place].1 == "count").then_some(place));
        (weight.is_some() || count.is_some()).then_some(Column { event, count, weight, period })
    };
    let perf = types.iter().filter(|(name, _)| name.starts_with(PERF_PREFIX));
    let perf = perf.filter_map(|(name, _)| Event::named(name));
    let events = BTreeSet::from_iter(perf.chain(Event::ALL).chain([Event::UNKNOWN]));
    let own = events.into_iter().filter_map(|event| {
        let names = &event.pprof;
        let [pushed_count, pushed_weight] = event.pyroscope.types;
        let weights = [&[names.weight, pushed_weight], names.foreign].concat();
        column(event, &[names.own_count, names.count, pushed_count], &weights)
    });
    let of_pyroscope = PYROSCOPE_TYPES
        .into_iter()
        .filter_map(|(event, [count, weight])| column(event, &[count], &[weight]));
    own.chain(of_pyroscope).collect()
}

/// Returns the factor that converts a value from the unit called `name` to `unit`, if there is one.
fn factor(name: &str, unit: Unit) -> Option<u64> {
    match name {
        _ if name == unit_name(unit) => Some(1),
        _ if [Unit::Bytes, Unit::Count].contains(&unit) => None,
        "microseconds" => Some(1_000),
        "milliseconds" => Some(1_000_000),
        "seconds" => Some(1_000_000_000),
        _ => None,
    }
}

/// Collapsed stacks and JFR count CPU time in samples, so a file that has only the time needs those
/// worked out. Returns a notice if the file's own period does not give them.
pub fn derive_cpu_counts(batch: &mut Batch, columns: &[Column]) -> Option<String> {
    let column = columns.iter().find(|it| it.event.unit == Unit::CpuTime && it.count.is_none())?;
    let of_cpu = batch.samples.iter().filter(|sample| sample.event == column.event);
    let weights = of_cpu.map(|sample| sample.weight);
    let divisor = weights.clone().reduce(greatest_common_divisor)?;
    let divides = |period: &Duration| u128::from(divisor) % period.as_nanos() == 0;
    let period = [column.period, COMMON_PERIOD, Duration::from_nanos(divisor)]
        .into_iter()
        .find(|period| *period >= SHORTEST_PERIOD && divides(period))
        // If no period divides the times, they were measured. The period is then chosen so that the
        // smallest time still comes to one sample.
        .unwrap_or(Duration::from_nanos(weights.min()?).clamp(SHORTEST_PERIOD, COMMON_PERIOD));
    for sample in batch.samples.iter_mut().filter(|sample| sample.event == column.event) {
        sample.count = ((sample.weight as f64 / period.as_nanos() as f64).round() as u64).max(1);
    }
    batch.events.get_mut(&column.event)?.period = period;
    (period != column.period).then(|| {
        let hertz = 1.0 / period.as_secs_f64();
        format!("has CPU time but no count of samples, so those are worked out at {hertz:.0} Hz")
    })
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
