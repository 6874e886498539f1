//! From batches, through the filter, to the outputs and the summary.

use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use jprof_model::{
    samples::{Batch, Sink},
    state::State,
};
use jprof_report::{
    filter::{Criteria, Filter},
    formats::{Gatherer, Provenance, WriteBatch, WriteProfiles, Writer},
    profile::Totals,
    summary::{Question, Requests, Summary},
};

use super::{print, say};
use crate::output::{Output, OutputError, Stream};

pub struct Pipeline {
    pub filter: Filter,
    /// What is told of them takes the summary's place.
    pub requests: Option<Requests>,
    /// See [`Provenance::sources`].
    pub sources: Vec<String>,
    totals: Totals,
    summary: Summary,
    streams: Vec<Stream>,
    at_end: Vec<(Output, WriteProfiles)>,
    gatherers: Vec<(Output, Box<dyn Gatherer>)>,
}

/// An output, and the last step that it needs.
pub type Ending<'a> = (Output, Box<dyn FnOnce(&Output) -> Result<(), OutputError> + 'a>);

impl Pipeline {
    pub fn new(
        criteria: Criteria,
        outputs: Vec<Output>,
        open: fn(Output, WriteBatch) -> Result<Stream, OutputError>,
    ) -> Result<Self, OutputError> {
        let (mut streams, mut at_end, mut gatherers) = (Vec::new(), Vec::new(), Vec::new());
        for output in outputs {
            output.check()?;
            match output.format.writer {
                Writer::Batches(encode) => streams.push(open(output, encode)?),
                Writer::Profiles(write) => at_end.push((output, write)),
                Writer::Gathered(new) => gatherers.push((output, new())),
            }
        }
        let has_requests = at_end.iter().any(|(output, _)| output.format.holds_requests);
        let (totals, summary) = (
            if has_requests { Totals::with_requests() } else { Totals::default() },
            Summary::new(criteria.states.contains(&State::Idle)),
        );
        Ok(Self {
            filter: Filter::new(criteria),
            requests: None,
            sources: Vec::new(),
            totals,
            summary,
            streams,
            at_end,
            gatherers,
        })
    }

    pub fn stores_batches(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn add(&mut self, mut batch: Batch) {
        if self.filter.apply(&mut batch) {
            self.streams.iter_mut().for_each(|stream| stream.add(&batch));
            self.gatherers.iter_mut().for_each(|(_, gatherer)| gatherer.add(&batch));
            self.summary.add(&batch);
            self.requests.iter_mut().for_each(|requests| requests.add(&batch));
            if !self.at_end.is_empty() {
                self.totals.add(&batch);
            }
        }
    }

    fn origin(&self) -> u64 {
        self.filter.starts.as_ref().map_or(0, |it| it.start)
    }

    fn text(&self) -> Result<String> {
        let origin = self.origin();
        match self.requests.as_ref().map(|it| (it, it.text(origin))) {
            Some((_, Some(text))) => {
                Ok(text + &self.summary.losses(origin) + &self.summary.notes())
            }
            Some((requests, None)) if requests.question != Question::Story => {
                bail!(requests.why_none())
            }
            // A story needs times, which only some files have.
            _ => Ok(self.summary.text(origin, self.filter.drops_samples())),
        }
    }

    pub fn finish(mut self, release_signals: impl Fn()) -> Result<()> {
        let profiles = &std::mem::take(&mut self.totals).finish();
        let events = Vec::from_iter(profiles.iter().map(|profile| profile.event));
        self.at_end.iter().try_for_each(|(output, _)| output.check_events(&events))?;
        profiles.iter().for_each(|profile| self.summary.note_thinning(profile));
        let text = match self.filter.why_nothing() {
            Some(reason) => format!("jprof: {reason}\n"),
            None => {
                self.filter
                    .notices()
                    .iter()
                    .for_each(|notice| say(format_args!("jprof: {notice}")));
                self.text()?
            }
        };
        let (origin, is_filtered) = (self.origin(), self.filter.drops_samples());
        let provenance = &Provenance { origin, is_filtered, sources: self.sources };
        let mut endings: Vec<Ending<'_>> = Vec::new();
        for (output, gatherer) in self.gatherers {
            let ending =
                move |output: &Output| output.write(|into| gatherer.write(provenance, into));
            endings.push((output, Box::new(ending)));
        }
        for stream in self.streams {
            endings.push((stream.output.clone(), Box::new(|_| stream.finish())));
        }
        for (output, write) in self.at_end {
            let ending = move |output: &Output| output.write(|into| write(profiles, into));
            endings.push((output, Box::new(ending)));
        }
        deliver(text, endings, release_signals)
    }
}

/// One output that fails costs neither the others nor the text.
pub fn deliver(
    mut text: String,
    mut endings: Vec<Ending<'_>>,
    release_signals: impl Fn(),
) -> Result<()> {
    let is_only_output = endings.is_empty();
    let mut failures = Vec::new();
    // Files come first, safe from signals. A pipe can block for ever, so there they must work.
    endings.sort_by_cached_key(|(output, _)| output.may_block());
    for (output, end) in endings {
        if output.may_block() {
            release_signals();
        }
        match end(&output) {
            Ok(()) => text.extend(output.file().map(|path| format!("Wrote {}\n", path.display()))),
            Err(error) => failures.push(error.to_string()),
        }
    }
    if is_only_output {
        return print(text);
    }
    let _ = io::stderr().write_all(text.as_bytes());
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\njprof: "))) }
}
