//! The settings with which another tool recorded a file.

use std::time::Duration;

use jprof_model::{
    events::{Event, StandardType},
    text::short_name,
};

use super::{
    chunk::Chunk,
    read_stacks::StackReader,
    schema::{ACTIVE_SETTING, EXECUTION, MONITOR_ENTER, THREAD_PARK},
};
use crate::formats::ReadError;

/// Settings last from chunk to chunk, since async-profiler writes them only in its first.
#[derive(Default)]
pub struct Settings {
    /// The JDK's time between two execution samples.
    period: Option<Duration>,
    /// The shortest wait that the JDK records, for a monitor and in a park.
    lock_thresholds: [Duration; 2],
    /// async-profiler's sampling interval in nanoseconds. Zero stands for its default.
    interval: Option<u64>,
    wall: Option<u64>,
    event: Option<String>,
    /// async-profiler samples one call of `malloc` in this many bytes. With zero it takes all.
    pub malloc_interval: u64,
}

impl Settings {
    pub fn read<'a>(
        &mut self,
        chunk: &'a Chunk<'a>,
        stacks: &mut StackReader<'a>,
    ) -> Result<(), ReadError> {
        let ids = [EXECUTION, MONITOR_ENTER, THREAD_PARK]
            .map(|name| (name, chunk.type_named(name).map(|kind| kind.id)));
        chunk.each_event_named(ACTIVE_SETTING, |setting| {
            let id = setting.number("id");
            let type_name = ids.iter().find(|it| it.1 == id).map_or("", |it| it.0);
            if let (Some(name), Some(value)) =
                (stacks.text(setting, "name")?, stacks.text(setting, "value")?)
            {
                self.note(type_name, &name, value);
            }
            Ok(())
        })
    }

    fn note(&mut self, type_name: &str, name: &str, value: String) {
        let duration = || crate::duration::parse(&value);
        match (type_name, name) {
            (EXECUTION, "period") => self.period = duration(),
            (EXECUTION, "interval") => self.interval = value.parse().ok(),
            (EXECUTION, "wall") => self.wall = value.parse().ok(),
            (MONITOR_ENTER, "threshold") => {
                self.lock_thresholds[0] = duration().unwrap_or_default()
            }
            (THREAD_PARK, "threshold") => self.lock_thresholds[1] = duration().unwrap_or_default(),
            (_, "nativemem") => self.malloc_interval = value.parse().unwrap_or(0),
            (_, "event") => self.event = Some(value),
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

    /// Whether async-profiler was asked for wall-clock time. `None` if the file does not say.
    pub fn has_wall_clock(&self) -> Option<bool> {
        if self.wall.is_some() { Some(true) } else { self.event.as_ref().map(|it| it == "wall") }
    }

    /// Returns the length from which the JDK has recorded every wait for a lock.
    pub fn lock_threshold(&self) -> Duration {
        self.lock_thresholds[0].max(self.lock_thresholds[1])
    }

    /// Returns the name of the event that async-profiler sampled, unless it measures time.
    /// async-profiler stores the samples of any perf event in the type for CPU time.
    pub fn other_event(&self) -> Option<String> {
        let of_time = ["", "cpu", "cpu-clock", "ctimer", "itimer", "wall"];
        self.event.as_deref().filter(|name| !of_time.contains(name)).map(short_name)
    }
}
