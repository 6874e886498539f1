//! What a person reads at the end of a recording or a report.

mod application;
mod bursts;
mod functions;
mod quality;
mod scale;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;

use std::{collections::BTreeMap, fmt::Write};

pub use self::{
    functions::{Times, times},
    quality::quality,
    scale::Scale,
};
use self::{tally::Tally, timeline::Timelines};
use crate::{
    events::{Event, Unit},
    profile::{Profile, Totals},
    samples::{Batch, Sink},
    text::number,
};

/// Keeps no stacks, so its memory does not grow with the length of a recording.
#[derive(Default)]
pub struct Summary {
    tallies: BTreeMap<Event, Tally>,
    timelines: Timelines,
}

impl Sink for Summary {
    fn add(&mut self, batch: &Batch) {
        let mut totals = Totals::default();
        totals.add(batch);
        for profile in totals.finish() {
            self.tallies
                .entry(profile.event)
                .or_insert_with(|| Tally::new(profile.event, profile.period))
                .add(&profile);
        }
        self.timelines.add(batch);
    }
}

impl Summary {
    /// Has the summary say what an output's totals have left to chance.
    pub fn note_thinning(&mut self, profile: &Profile) {
        if let Some(tally) = self.tallies.get_mut(&profile.event) {
            tally.overview.quality.thinned = profile.quality.thinned;
        }
    }

    /// Bursts are given as offsets from `origin`.
    pub fn text(&self, origin: u64, is_filtered: bool) -> String {
        let part = |tally: &Tally| {
            let overview = &tally.overview;
            let name = if self.tallies.len() > 1 {
                format!("== {}: ", overview.event.name)
            } else {
                String::new()
            };
            let bursts = bursts::describe(overview, &self.timelines, origin);
            format!(
                "{name}{}\n{}{bursts}{}",
                heading(overview),
                tables::write(tally),
                quality(overview, is_filtered)
            )
        };
        Vec::from_iter(self.tallies.values().map(part)).join("\n")
    }
}

pub fn heading(profile: &Profile) -> String {
    let (weight, duration) = (profile.total.weight, profile.coverage.duration().as_secs_f64());
    let mut text = match profile.samples {
        0 if weight != 0 => "Samples".to_owned(),
        samples => format!("{samples} samples"),
    };
    if duration > 0.0 {
        let _ = write!(text, " in {duration:.1} s");
    }
    if profile.event.unit == Unit::CpuTime {
        let at = if profile.has_mixed_periods { "at up to" } else { "at" };
        let _ = write!(text, " {at} {:.0} Hz", 1.0 / profile.period.as_secs_f64());
    }
    let _ = match profile.event.unit {
        Unit::Bytes => write!(text, ", {}", bytesize::ByteSize(weight).display().si()),
        Unit::CpuTime | Unit::ThreadTime => write!(text, ", {:.2} s", weight as f64 / 1e9),
    };
    let _ = write!(text, " {}", profile.event.words.total);
    if let Some(scale) = Scale::per_second(profile).filter(|_| weight != 0) {
        let _ = write!(text, " ({} {})", number(scale.of(weight as f64)), scale.unit);
    }
    text
}
