//! Converts weights to amounts that mean something to a person, such as cores or MB/s.

use jprof_model::events::Unit;

use super::Profile;

#[derive(Clone, Copy)]
pub struct Scale {
    pub unit: &'static str,
    /// The weight that makes one `unit`.
    one: f64,
}

impl Scale {
    /// Returns the scale for a summary's tables. That is a rate, except for the time of threads and
    /// for counts, which are clearer as totals.
    pub fn usual(profile: &Profile) -> Self {
        let rate = Self::per_second(profile)
            .filter(|_| ![Unit::ThreadTime, Unit::Count].contains(&profile.event.unit));
        rate.unwrap_or(match profile.event.unit {
            Unit::Bytes => Self { unit: "MB", one: 1e6 },
            Unit::Count => Self { unit: "count", one: 1.0 },
            Unit::CpuTime | Unit::ThreadTime => Self { unit: "seconds", one: 1e9 },
        })
    }

    /// Returns the scale of a rate, or `None` if the profile's length is unknown.
    pub fn per_second(profile: &Profile) -> Option<Self> {
        let seconds = profile.coverage.duration().as_secs_f64();
        (seconds > 0.0).then(|| Self::over(profile.event.unit, seconds))
    }

    /// Returns the scale of a rate, for weights that were gathered over `seconds`.
    pub fn over(unit: Unit, seconds: f64) -> Self {
        match unit {
            Unit::CpuTime => Self { unit: "cores", one: 1e9 * seconds },
            Unit::ThreadTime => Self { unit: "threads", one: 1e9 * seconds },
            Unit::Bytes => Self { unit: "MB/s", one: 1e6 * seconds },
            Unit::Count => Self { unit: "a second", one: seconds },
        }
    }

    pub fn percent(profile: &Profile) -> Self {
        Self { unit: "percent", one: profile.total.weight.max(1) as f64 / 100.0 }
    }

    pub fn of(self, weight: f64) -> f64 {
        weight / self.one
    }
}
