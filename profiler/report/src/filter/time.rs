//! Parses the values of `--from` and `--to`, and prints times in the local time zone.

use std::{str::FromStr, time::Duration};

use jiff::{Timestamp, civil, tz::TimeZone};
use jprof_model::samples::TimeRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// An offset from the start of the recording.
    Offset(Duration),
    /// A time of day in the local time zone, with no date.
    Clock(civil::Time),
    Exact(Timestamp),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give an offset from the start such as 2.5s, a local time such as 14:03:20, or a date and time such as 2026-03-01T14:03:20Z";
        let text = text.trim().to_lowercase();
        if !text.contains(':') {
            return crate::duration::parse_option(&text).map(Self::Offset).ok_or(FORMS);
        }
        let local = || text.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
        let exact = text.parse().ok().or_else(|| Some(local()?.timestamp()));
        let clock = || text.parse().or_else(|_| format!("0{text}").parse()).ok().map(Self::Clock);
        exact.map(Self::Exact).or_else(clock).ok_or(FORMS)
    }
}

impl Moment {
    /// Returns the moment in nanoseconds since 1970. `choose` picks the day for a time of day.
    fn resolve(self, origin: u64, choose: impl FnOnce(civil::Time) -> u64) -> u64 {
        match self {
            Self::Offset(offset) => {
                origin.saturating_add(offset.as_nanos().try_into().unwrap_or(u64::MAX))
            }
            Self::Exact(exact) => nanos(exact),
            Self::Clock(clock) => choose(clock),
        }
    }
}

fn nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

/// Returns the last time up to `limit` at which the clock showed this time of day, and the first
/// such time after `limit`.
fn around(clock: civil::Time, limit: u64, zone: &TimeZone) -> [u64; 2] {
    let day = zone.to_datetime(timestamp(limit)).date();
    let days = [day.yesterday(), Ok(day), day.tomorrow()].into_iter().flatten();
    let times = days.filter_map(|day| zone.to_timestamp(day.to_datetime(clock)).ok().map(nanos));
    let (earlier, later): (Vec<_>, Vec<_>) = times.partition(|time| *time <= limit);
    [earlier.last().copied().unwrap_or(0), later.first().copied().unwrap_or(u64::MAX)]
}

fn timestamp(nanos: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or(Timestamp::MAX)
}

/// Resolves `--from` and `--to`. `starts` runs from the start of the earliest file to the start of
/// the latest.
pub fn range(
    from: Option<Moment>,
    to: Option<Moment>,
    starts: &TimeRange,
    zone: &TimeZone,
) -> TimeRange {
    // A time of day means the latest day on which the files have that time, or else the nearest day.
    let nearest = |clock| {
        let [earlier, later] = around(clock, starts.end, zone);
        if starts.start.saturating_sub(earlier) <= later - starts.end { earlier } else { later }
    };
    let start = from.map(|from| from.resolve(starts.start, nearest));
    let after_start =
        |clock| start.map_or_else(|| nearest(clock), |start| around(clock, start, zone)[1]);
    start.unwrap_or(0)..to.map_or(u64::MAX, |to| to.resolve(starts.start, after_start))
}

pub fn local(nanos: u64) -> String {
    format_local(nanos, "%FT%T%:z")
}

pub fn local_with_millis(nanos: u64) -> String {
    format_local(nanos, "%FT%T%.3f%:z")
}

fn format_local(nanos: u64, pattern: &str) -> String {
    timestamp(nanos).to_zoned(TimeZone::system()).strftime(pattern).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_times_of_day_and_dates_resolve_to_the_intended_moment() {
        let origin = "2026-03-01T21:50:00Z".parse::<Timestamp>().unwrap().as_nanosecond() as u64;
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let seconds = |from: &str, to: &str| {
            let found = range(from.parse().ok(), to.parse().ok(), &(origin..origin), &zone);
            [found.start, found.end].map(|it| (i128::from(it) - i128::from(origin)) as f64 / 1e9)
        };
        assert_eq!(seconds("2.5s", " 1M 3S\n"), [2.5, 63.0]);
        assert_eq!(seconds("0", "1500ms"), [0.0, 1.5]);
        assert_eq!(seconds("23:50:01.5", "0:10"), [1.5, 1200.0]);
        assert_eq!(seconds("12:00", "23:51"), [-42_600.0, 60.0]);
        assert_eq!(seconds("23:45", "2026-03-01t21:50:07z"), [-300.0, 7.0]);
        assert_eq!(seconds("2026-03-01 23:50:02+02:00", "9"), [2.0, 9.0]);
        assert_eq!(seconds("", "23:40")[1], -600.0);
        let days = origin - 3 * 86_400_000_000_000..origin;
        assert_eq!(range("23:49".parse().ok(), None, &days, &zone).start, origin - 60_000_000_000);
        for text in ["", "-1", "soon", "25:00", "2026-13-01T00:00:00Z", "nan"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
