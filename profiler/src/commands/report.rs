//! `jprof report`: summarizes, filters, merges or converts stored profiles.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use jprof_model::samples::{Batch, Sink};
use jprof_report::{
    explain::{Selection, Slowest, TrackedRequest},
    filter::{Criteria, Filter, Footprint},
    input::{self, Input},
    summary::{Question, Requests},
};

use super::{results::Results, say};
use crate::{cli::ReportArguments, output::Stream, pipeline::Pipeline};

/// `--slower-than` lists this many requests unless `--slowest` gives a number.
const DEFAULT_COUNT: usize = 20;

pub fn run(arguments: &ReportArguments) -> Result<()> {
    let ReportArguments {
        files,
        from,
        to,
        causes,
        slowest,
        slower_than,
        trace,
        json,
        choice,
        outputs,
    } = arguments;
    let mut criteria =
        Criteria { from: *from, to: *to, request: trace.clone(), ..choice.criteria() };
    let outputs = outputs.open()?;
    let has_outputs = !outputs.is_empty();
    if *json && outputs.iter().any(|output| output.file().is_none()) {
        bail!("--json needs standard output for itself; give -o a file");
    }
    let count = slowest.or(slower_than.filter(|_| trace.is_none()).map(|_| DEFAULT_COUNT));
    let story = (trace.is_some() && (*json || !has_outputs)).then_some(Question::Story);
    let question = causes.then_some(Question::Causes).or(count.map(Question::Slowest)).or(story);
    let mut input = Input::find(files, &criteria)?;
    input.needs_time |= count.is_some() || *causes || *json;
    outputs
        .iter()
        .filter_map(|output| output.file())
        .try_for_each(|path| input.check_output(path))?;
    let selection = Selection {
        slower_than: *slower_than,
        routes: criteria.routes.clone(),
        request: trace.clone(),
        ..Selection::default()
    };
    let mut results = Results::new(&criteria, &selection, outputs, Stream::spooled)?;
    if let Some(question) = question {
        results.ask(Requests::new(question, selection));
    }
    results.sources = files.iter().map(|path| input::name(path)).collect();
    results.recordings.clone_from(files);
    if has_outputs && trace.as_ref().is_some_and(|id| id.short_id().is_some()) {
        let footprint = find_footprint(files, &criteria)?;
        criteria.request.iter_mut().for_each(|id| id.footprint.clone_from(&footprint));
    }
    let mut filter = Filter::new(criteria);
    filter.starts = input.starts.clone();
    let mut pipeline = Pipeline::new(Some(filter), results);
    let mut add = |batch| pipeline.add(Arc::default(), batch);
    input.read(&mut add, |notice| say(format_args!("jprof: {notice}")))?;

    let answer = pipeline.destination.requests.take().map(Requests::finish);
    if !has_outputs && answer.as_ref().is_some_and(|it| !it.is_empty()) {
        pipeline.filter.iter_mut().for_each(Filter::note_match);
    }
    pipeline.check_matches()?;
    let origin =
        pipeline.filter.as_ref().and_then(|it| it.starts.as_ref()).map_or(0, |it| it.start);
    if let Some(answer) = answer {
        let results = &mut pipeline.destination;
        results.json = json.then(|| answer.json());
        results.answer = match answer.text(origin) {
            Ok(_) if *json => Some(String::new()),
            Ok(text) => Some(text),
            Err(reason) if *json => Some(format!("jprof: {reason}\n")),
            // The story of a request needs the times of its samples. A file without them gets the summary.
            Err(_) if question == Some(Question::Story) => None,
            Err(reason) => bail!(reason),
        };
    }
    pipeline.finish(|| {})
}

/// Reads the files once to find out which samples belong to the request whose own id the criteria
/// have. That is known only when the request has been rebuilt, and by then its batches have passed.
fn find_footprint(files: &[PathBuf], criteria: &Criteria) -> Result<Option<Footprint>> {
    if !files.iter().all(|path| path.is_file() || path.is_dir()) {
        say(format_args!(
            "jprof: a pipe can be read only once, so only the samples that carry this id are kept; give a file to get those of all the request's threads"
        ));
        return Ok(None);
    }
    // The request is rebuilt from all events, threads and stacks, whichever of them the outputs keep.
    let Criteria { from, to, services, pods, application, request, .. } = criteria.clone();
    let criteria = Criteria { from, to, services, pods, application, ..Criteria::default() };
    let input = Input::find(files, &criteria)?;
    let mut filter = Filter::new(criteria);
    filter.starts = input.starts.clone();
    let mut slowest = Slowest::new(1, 0, Selection { request, ..Selection::default() });
    let mut add = |mut batch: Batch| {
        filter.apply_and_show(&mut batch, |batch, _| slowest.add(batch));
    };
    // The second reading gives the same notices.
    input.read(&mut add, |_| {})?;
    slowest.finish();
    Ok(slowest.tracked().next().map(TrackedRequest::footprint))
}
