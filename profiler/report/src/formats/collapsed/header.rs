//! The first line of jprof's collapsed stacks, which says what the amounts after it measure.
//!
//! The format has no header, and tools disagree on comments: some skip a line that begins with
//! `# `, some warn of it, and jfrconv fails on it. So the line is both a comment and a stack with
//! the amount zero, which every tool passes over:
//!
//! ```text
//! # jprof event=cpu unit=samples period_ns=10101010 start_ns=1772000000000000000 duration_ns=2000000000 0
//! ```

use std::{
    io::{self, Write},
    time::Duration,
};

use jprof_model::{
    events::{Event, Unit},
    samples::TimeRange,
};

use crate::{formats::reading::ASSUMED_PERIOD, profile::Profile};

const PREFIX: &str = "# jprof ";

pub struct Header {
    pub event: Event,
    /// What one sample of CPU time weighs.
    pub period: Duration,
    pub range: TimeRange,
}

impl Header {
    /// Returns the header to assume for stacks that have none.
    pub fn assumed(event: Event) -> Self {
        Self { event, period: ASSUMED_PERIOD, range: 0..0 }
    }

    /// Returns `None` if the line is not a header. An event or a unit that only a later release
    /// knows gives the unknown event.
    pub fn parse(line: &str) -> Option<Self> {
        let fields = line.strip_prefix(PREFIX).filter(|it| it.starts_with("event="))?;
        let field = |key: &str| {
            fields.split(' ').find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
        };
        let number = |key: &str| field(key).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
        let event = Event::stored(field("event")?)
            .filter(|event| field("unit") == Some(unit_name(event.unit)));
        let period = Some(number("period_ns")).filter(|it| *it != 0).map(Duration::from_nanos);
        let start = number("start_ns");
        Some(Self {
            event: event.unwrap_or(Event::UNKNOWN),
            period: period.unwrap_or(ASSUMED_PERIOD),
            range: start..start.saturating_add(number("duration_ns")),
        })
    }
}

/// Writes the header without the fields that are unknown. A profile of the unknown event gets no
/// header.
pub fn write(profile: &Profile, into: &mut dyn Write) -> io::Result<()> {
    let event = profile.event;
    if event.is_unknown() {
        return Ok(());
    }
    write!(into, "{PREFIX}event={} unit={}", event.name, unit_name(event.unit))?;
    let period = if event.unit == Unit::CpuTime { profile.period } else { Duration::ZERO };
    let times = [
        ("period_ns", period.as_nanos()),
        ("start_ns", profile.coverage.start().unwrap_or(0).into()),
        ("duration_ns", profile.coverage.duration().as_nanos()),
    ];
    for (key, nanos) in times.into_iter().filter(|(_, nanos)| *nanos != 0) {
        write!(into, " {key}={nanos}")?;
    }
    writeln!(into, " 0")
}

/// Returns the name of the unit of [`Profile::amount`].
fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::CpuTime => "samples",
        Unit::ThreadTime => "microseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    }
}
