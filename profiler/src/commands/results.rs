//! The destination of a recording and of `report`: the output files, and the text for the terminal.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use jprof_model::{
    events::Waits,
    samples::{Batch, Labels, Sink, TimeRange},
    state::State,
};
use jprof_report::{
    explain::Selection,
    filter::{Criteria, Filter},
    formats::{BatchEncoder, Gatherer, Provenance, WriteProfiles, Writer},
    summary::{Question, Requests, Summary},
};

use super::{print, say};
use crate::{
    output::{Output, OutputError, Stream},
    pipeline::{Aggregation, Destination, Pipeline},
};

/// A command that a page suggests names at most this many files.
const MAX_NAMED_FILES: usize = 5;

pub struct Results {
    /// If this is set, it gets the samples of all requests.
    pub requests: Option<Requests>,
    /// If this is set, the terminal gets it in place of the summary.
    pub answer: Option<String>,
    /// If this is set, standard output gets it, and all other text goes to standard error.
    pub json: Option<String>,
    /// See [`Provenance::sources`].
    pub sources: Vec<String>,
    /// The files and folders in which `report` can find single requests later.
    pub recordings: Vec<PathBuf>,
    summary: Summary,
    /// It finds the first few causes of slow requests for the summary, unless the user asks for more.
    causes: Option<Requests>,
    streams: Vec<Stream>,
    profile_outputs: Vec<(Output, WriteProfiles)>,
    gatherers: Vec<(Output, Box<dyn Gatherer>)>,
}

/// An output, and the function that completes it.
pub type PendingOutput<'a> = (Output, Box<dyn FnOnce(&Output) -> Result<(), OutputError> + 'a>);

impl Results {
    /// Checks that each output can be written. `open` opens those that take a batch at a time.
    pub fn new(
        criteria: &Criteria,
        selection: &Selection,
        outputs: Vec<Output>,
        open: fn(Output, Box<dyn BatchEncoder>) -> Result<Stream, OutputError>,
    ) -> Result<Self, OutputError> {
        let mut results = Self {
            requests: None,
            answer: None,
            json: None,
            sources: Vec::new(),
            recordings: Vec::from_iter(
                outputs
                    .iter()
                    .filter(|output| output.format.keeps_time())
                    .find_map(|output| output.file().map(PathBuf::from)),
            ),
            summary: Summary::new(criteria.states.contains(&State::Idle)),
            causes: criteria.request.is_none().then(|| {
                let routes = selection.routes.clone();
                Requests::new(
                    Question::Causes,
                    Selection { routes, omits_tasks: true, ..Selection::default() },
                )
            }),
            streams: Vec::new(),
            profile_outputs: Vec::new(),
            gatherers: Vec::new(),
        };
        for output in outputs {
            output.check()?;
            match output.format.writer {
                Writer::Batches(new) => results.streams.push(open(output, new(Duration::ZERO))?),
                Writer::Profiles(write) => results.profile_outputs.push((output, write)),
                Writer::Gathered(new) => results.gatherers.push((output, new(selection.clone()))),
            }
        }
        Ok(results)
    }

    pub fn ask(&mut self, requests: Requests) {
        (self.requests, self.causes) = (Some(requests), None);
    }

    /// Returns whether some output stores each sample as it comes.
    pub fn stores_batches(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Returns the text for the terminal. Its times count from `origin`.
    fn text(&mut self, origin: u64, is_filtered: bool) -> String {
        match &self.answer {
            Some(answer) => {
                format!("{answer}{}{}", self.summary.losses(origin), self.summary.notes())
            }
            None => {
                let causes = self.causes.take().map(|it| it.finish().first_causes(origin));
                self.summary.text(origin, is_filtered) + &causes.unwrap_or_default()
            }
        }
    }
}

impl Destination for Results {
    fn aggregation(&self) -> Aggregation {
        let needs = self.profile_outputs.iter().map(|(output, _)| {
            if output.format.holds_requests { Aggregation::ByRequest } else { Aggregation::ByStack }
        });
        needs.max().unwrap_or(Aggregation::None)
    }

    fn add_batch(&mut self, _: &Arc<Labels>, batch: &mut Batch) {
        self.streams.iter_mut().for_each(|stream| stream.add(batch));
        self.gatherers.iter_mut().for_each(|(_, gatherer)| gatherer.add(batch));
        self.summary.add(batch);
    }

    fn add_all_requests(&mut self, batch: &Batch, range: Option<TimeRange>) {
        for (_, gatherer) in &mut self.gatherers {
            gatherer.add_all_requests(batch, range.clone());
        }
        let has_all_time = batch.events.keys().any(|event| event.waits == Waits::All);
        if let Some(requests) =
            self.requests.as_mut().or(self.causes.as_mut().filter(|_| has_all_time))
        {
            requests.set_range(range);
            requests.add(batch);
        }
    }
}

impl Pipeline<Results> {
    /// Fails, with the reason, if there were samples and the filter kept none of them.
    pub fn check_matches(&self) -> Result<()> {
        let refusal = |filter: &Filter| Some(filter.refusal(filter.why_nothing()?));
        self.filter.as_ref().and_then(refusal).map_or(Ok(()), Err)
    }

    /// Completes the outputs and prints the text. See [`write_outputs`] for `release_signals`.
    pub fn finish(mut self, release_signals: impl Fn()) -> Result<()> {
        let profiles = &Vec::from_iter(self.take_profiles().into_iter().map(|(_, it)| it));
        let filter = self.filter.unwrap_or_default();
        let mut results = self.destination;

        let events = Vec::from_iter(profiles.iter().map(|profile| profile.event));
        results.profile_outputs.iter().try_for_each(|(output, _)| output.check_events(&events))?;
        profiles.iter().for_each(|profile| results.summary.note_thinning(profile));
        let origin = filter.starts.as_ref().map_or(0, |it| it.start);
        let is_filtered = filter.drops_samples();
        let text = match filter.why_nothing() {
            Some(reason) => format!("jprof: {reason}\n"),
            None => {
                filter.notices().iter().for_each(|notice| say(format_args!("jprof: {notice}")));
                results.text(origin, is_filtered)
            }
        };

        let recordings = as_arguments(&results.recordings);
        let provenance = &Provenance { origin, is_filtered, sources: results.sources, recordings };
        let mut pending: Vec<PendingOutput<'_>> = Vec::new();
        for (output, gatherer) in results.gatherers {
            let complete =
                move |output: &Output| output.write(|into| gatherer.write(provenance, into));
            pending.push((output, Box::new(complete)));
        }
        for stream in results.streams {
            pending.push((stream.output.clone(), Box::new(|_| stream.finish())));
        }
        for (output, write) in results.profile_outputs {
            let complete = move |output: &Output| output.write(|into| write(profiles, into));
            pending.push((output, Box::new(complete)));
        }
        let Some(json) = results.json else { return write_outputs(text, pending, release_signals) };
        if pending.is_empty() {
            let _ = io::stderr().write_all(text.as_bytes());
        } else {
            write_outputs(text, pending, release_signals)?;
        }
        print(json)
    }
}

/// Spells paths as the arguments of a command that a user can paste into a shell.
fn as_arguments(paths: &[PathBuf]) -> String {
    let texts = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
    let are_usable = texts.len() <= MAX_NAMED_FILES && !texts.iter().any(|it| it.starts_with('-'));
    let joined = shlex::try_join(texts.iter().map(|it| &**it)).ok().filter(|_| are_usable);
    joined.unwrap_or_else(|| "FILES".into())
}

/// Completes the outputs, and then prints `text`: to standard error if there are any outputs, and
/// otherwise to standard output. If one output fails, the others and the text are still written.
///
/// `release_signals` must let Ctrl-C end the process again. It is called before any output that can block.
pub fn write_outputs(
    mut text: String,
    mut pending: Vec<PendingOutput<'_>>,
    release_signals: impl Fn(),
) -> Result<()> {
    if pending.is_empty() {
        return print(text);
    }
    let mut failures = Vec::new();
    // Files come first, while no signal can interrupt them. A pipe can block for ever, so signals
    // must work again by then.
    pending.sort_by_cached_key(|(output, _)| output.may_block());
    for (output, complete) in pending {
        if output.may_block() {
            release_signals();
        }
        match complete(&output) {
            Ok(()) => text.extend(output.file().map(|path| format!("Wrote {}\n", path.display()))),
            Err(error) => failures.push(error.to_string()),
        }
    }
    let _ = io::stderr().write_all(text.as_bytes());
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\njprof: "))) }
}
