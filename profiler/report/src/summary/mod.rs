//! The texts that the terminal shows at the end of a recording, a report or a comparison.

mod application;
#[cfg(test)]
mod application_tests;
mod bursts;
pub(crate) mod cause_words;
mod comparison;
#[cfg(test)]
mod comparison_tests;
mod contention;
pub(crate) mod functions;
mod longest;
pub(crate) mod path;
mod pools;
mod quality;
pub(crate) mod request_words;
mod requests;
mod resources;
mod routes;
mod stalls;
mod tables;
mod tally;
mod terms;
#[cfg(test)]
mod tests;
mod timeline;

use std::{collections::BTreeMap, fmt::Write};

use jprof_model::{
    application::Application,
    events::{Event, Unit, Waits},
    samples::{Batch, Sink},
    text::{number, printable},
};

pub use self::{
    comparison::table as comparison_table,
    quality::quality,
    requests::{Answer, Question, Requests},
    stalls::title as stall_title,
};
use self::{
    contention::Contention, longest::LongestWaits, resources::Resources, stalls::Stalls,
    tally::Tally, timeline::Timelines,
};
use crate::{
    explain::Methods,
    profile::{Notes, Profile, Scale, Totals},
};

/// The sink that gathers the tables of each event. It keeps no stacks, so
/// its memory does not grow with the length of a recording.
#[derive(Default)]
pub struct Summary {
    tallies: BTreeMap<Event, Tally>,
    timelines: Timelines,
    waits: BTreeMap<Event, LongestWaits>,
    resources: BTreeMap<Event, Resources>,
    contention: Contention,
    stalls: Stalls,
    notes: Notes,
    methods: Methods,
    shows_idle: bool,
}

impl Sink for Summary {
    fn add(&mut self, batch: &Batch) {
        let mut totals = Totals::default();
        totals.add(batch);
        for profile in totals.finish() {
            let new = || Tally::new(profile.event, profile.period);
            let tally = self.tallies.entry(profile.event).or_insert_with(new);
            tally.routes.add(batch, batch.samples.iter().filter(|it| it.event == profile.event));
            tally.add(profile, self.shows_idle);
        }
        self.methods.begin_batch(batch);
        for event in batch.events.keys().filter(|event| event.has_states()) {
            let samples = batch.samples.iter().filter(|sample| sample.event == *event);
            self.waits.entry(*event).or_default().add(batch, samples.clone(), &mut self.methods);
            self.resources.entry(*event).or_default().add(batch, samples);
        }
        self.timelines.add(batch);
        self.contention.add(batch, &mut self.methods);
        self.stalls.add(batch);
        self.notes.extend(&batch.notes);
    }
}

impl Summary {
    /// Unless `shows_idle` is set, idle time appears only in the table of threads.
    pub fn new(shows_idle: bool) -> Self {
        Self { shows_idle, ..Self::default() }
    }

    /// Notes how many stacks and request ids an output had no room for, so that the summary says so.
    pub fn note_thinning(&mut self, profile: &Profile) {
        if let Some(tally) = self.tallies.get_mut(&profile.event) {
            tally.overview.quality.thinned = profile.quality.thinned;
            tally.overview.without_ids = profile.without_ids;
        }
    }

    /// Returns the whole summary. Times are given as offsets from `origin`.
    pub fn text(&self, origin: u64, is_filtered: bool) -> String {
        let part = |tally: &Tally| {
            let overview = &tally.overview;
            let name = if self.tallies.len() > 1 {
                format!("== {}: ", overview.event.name)
            } else {
                String::new()
            };
            let pairs =
                (overview.event.waits == Waits::LockHolders).then(|| self.contention.text());
            let parts = [
                quality::describe_losses(overview, origin),
                pairs.unwrap_or_default(),
                tables::write(tally),
                self.waits.get(&overview.event).map(|it| it.text(origin)).unwrap_or_default(),
                self.resources.get(&overview.event).map(Resources::text).unwrap_or_default(),
                bursts::describe(overview, &self.timelines, origin),
                quality(overview, is_filtered),
                quality::describe_depth(tally),
            ];
            format!("{name}{}\n{}", heading(overview), parts.concat())
        };
        let events = Vec::from_iter(self.tallies.values().map(part)).join("\n");
        let mut packages = Application::default();
        self.tallies.values().for_each(|tally| packages.merge(&tally.overview.application));
        let packages = application::describe_application(&packages);
        let terms = String::from_iter(terms::used_in(&events).map(|it| format!("{it}\n")));
        let gap = if terms.is_empty() { "" } else { "\n" };
        events + gap + &terms + &packages + &self.stalls.text(origin) + &self.notes()
    }

    /// Returns the warnings of lost samples alone, for a text that takes the summary's place.
    pub fn losses(&self, origin: u64) -> String {
        let of_event = |(event, tally): (&Event, &Tally)| {
            let losses = quality::describe_losses(&tally.overview, origin);
            (!losses.is_empty()).then(|| format!("\n== {}\n{losses}", event.name))
        };
        self.tallies.iter().filter_map(of_event).collect()
    }

    pub fn notes(&self) -> String {
        self.notes.iter().map(|note| format!("\nNote: {}.\n", printable(note))).collect()
    }
}

/// Formats a time as an offset from `origin`, in the form that `--from` takes.
fn offset(time: u64, origin: u64) -> String {
    format!("{:.2}s", time.saturating_sub(origin) as f64 / 1e9)
}

fn millis(nanos: u64) -> String {
    number(nanos as f64 / 1e6)
}

/// Returns the first line of an event, such as "928 samples in 5.0 s at 99 Hz, 9.37 s of CPU time".
pub fn heading(profile: &Profile) -> String {
    let weight = profile.total.weight;
    let duration = profile.coverage.duration().as_secs_f64();
    if profile.event.is_unknown() {
        return format!("{weight} {}", profile.event.words.total);
    }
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
        Unit::Count => write!(text, ", {weight}"),
        Unit::CpuTime | Unit::ThreadTime => write!(text, ", {:.2} s", weight as f64 / 1e9),
    };
    let _ = write!(text, " {}", profile.event.words.total);
    if let Some(scale) = Scale::per_second(profile).filter(|_| weight != 0) {
        let mean = if profile.event.unit == Unit::ThreadTime { " on average" } else { "" };
        let _ = write!(text, " ({} {}{mean})", number(scale.of(weight as f64)), scale.unit);
    }
    text
}
