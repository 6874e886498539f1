//! Works out how much time one tick of the timer stands for.

use std::time::Duration;

use jprof_common::record::SampleHeader;

use crate::record::events::Tick;

/// The kernel counts samples within each of its own ticks, of which there are at most 1,000 a
/// second, and rounds the count. So it can throttle a timer that is up to twice that far below its
/// limit.
const ROUNDING_HERTZ: u32 = 2000;

pub struct Ticks {
    frequency: u32,
    /// Whether the kernel's limit on the sampling rate may be dropping ticks.
    is_throttled: bool,
    /// When a timer last started, on the clock that samples carry.
    pub started: u64,
}

impl Ticks {
    pub fn new(frequency: u32) -> Self {
        Self { frequency, is_throttled: false, started: 0 }
    }

    pub fn period(&self) -> Duration {
        Duration::from_secs(1) / self.frequency
    }

    /// Takes the kernel's current limit on the sampling rate. Returns a notice for the user if that
    /// is below the frequency.
    pub fn note_limit(&mut self, limit: u32) -> Option<String> {
        self.is_throttled = limit < self.frequency + ROUNDING_HERTZ;
        (limit < self.frequency).then(|| {
            format!("kernel.perf_event_max_sample_rate has fallen below {} Hz, so there are fewer samples and each stands for more time; raise it, or lower --frequency", self.frequency)
        })
    }

    /// Returns the timing of a timer's sample, whose weight is the time since its CPU's last tick.
    pub fn tick(&self, header: &SampleHeader) -> Tick {
        // If a timer has started since the last tick, the CPU may have been offline, and that time
        // belongs to no thread.
        let includes_start =
            (header.time.saturating_sub(header.weight)..header.time).contains(&self.started);
        let period = self.period().as_nanos() as u64;
        let elapsed = if includes_start { period } else { header.weight };
        Tick { period, elapsed, is_throttled: self.is_throttled }
    }
}

#[cfg(test)]
mod tests {
    use jprof_model::events::Event;

    use super::*;
    use crate::{record::events::source, unwind::symbolize::WalkedStack};

    #[test]
    fn a_late_tick_weighs_more_for_wall_time_or_under_a_limit_but_not_after_a_restart() {
        let mut ticks = Ticks::new(1000);
        let late = SampleHeader { time: 9_000_000, weight: 5_000_000, ..SampleHeader::default() };
        let millis = |ticks: &Ticks| {
            [Event::CPU, Event::WALL].map(|event| {
                let measure = source(event).instants.unwrap().measure;
                measure(&late, ticks.tick(&late), &mut WalkedStack::empty()).weight / 1_000_000
            })
        };
        assert_eq!((ticks.note_limit(100_000), millis(&ticks)), (None, [1, 5]));
        assert_eq!((ticks.note_limit(200).is_some(), millis(&ticks)), (true, [5, 5]));
        ticks.started = 8_000_000;
        assert_eq!(millis(&ticks), [1, 1]);
    }
}
