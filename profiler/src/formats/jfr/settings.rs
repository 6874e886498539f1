//! What another tool's file says of how it sampled.

use std::time::Duration;

use crate::{
    events::{Event, StandardType},
    text::short_name,
};

/// async-profiler writes them only in its first chunk.
#[derive(Default)]
pub struct Settings {
    /// The JDK's.
    period: Option<Duration>,
    /// async-profiler's, where zero is its default.
    interval: Option<u64>,
    wall: Option<u64>,
    event: Option<String>,
}

impl Settings {
    pub fn note(&mut self, is_of_execution: bool, name: &str, value: String) {
        match name {
            "period" if is_of_execution => self.period = humantime::parse_duration(&value).ok(),
            "interval" if is_of_execution => self.interval = value.parse().ok(),
            "wall" if is_of_execution => self.wall = value.parse().ok(),
            "event" => self.event = Some(value),
            _ => {}
        }
    }

    pub fn period(&self, event: Event) -> Duration {
        let (own, default) = match event.jfr.standard {
            Some(StandardType::WallClock) => (self.wall.or(self.interval), 50),
            _ => (self.interval, 10),
        };
        let period = own
            .map(Duration::from_nanos)
            .or(self.period)
            .filter(|it| (1..=u64::MAX.into()).contains(&it.as_nanos()));
        period.unwrap_or(Duration::from_millis(default))
    }

    /// async-profiler puts samples of any perf event in the type for CPU time.
    pub fn other_event(&self) -> Option<String> {
        let of_time = ["", "cpu", "cpu-clock", "ctimer", "itimer", "wall"];
        self.event.as_deref().filter(|name| !of_time.contains(name)).map(short_name)
    }
}
