//! `jprof report`: summarizes, filters, merges or converts stored profiles.

use std::sync::Arc;

use anyhow::Result;
use jprof_report::{
    filter::{Criteria, Filter},
    input::{self, Input},
    summary::{Question, Requests},
};

use super::{results::Results, say};
use crate::{cli::ReportArguments, output::Stream, pipeline::Pipeline};

pub fn run(arguments: &ReportArguments) -> Result<()> {
    let ReportArguments { files, from, to, slowest, trace, choice, outputs } = arguments;
    let criteria = Criteria { from: *from, to: *to, request: trace.clone(), ..choice.criteria() };
    let outputs = outputs.open()?;
    let mut input = Input::find(files, &criteria)?;
    input.needs_time |= slowest.is_some();
    let story = (trace.is_some() && outputs.is_empty()).then_some(Question::Story);
    outputs
        .iter()
        .filter_map(|output| output.file())
        .try_for_each(|path| input.check_output(path))?;
    let mut results = Results::new(&criteria, outputs, Stream::spooled)?;
    results.requests = slowest.map(Question::Slowest).or(story).map(Requests::new);
    results.sources = files.iter().map(|path| input::name(path)).collect();
    let mut filter = Filter::new(criteria);
    filter.starts = input.starts();
    let mut pipeline = Pipeline::new(Some(filter), results);
    let mut add = |batch| pipeline.add(Arc::default(), batch);
    input.read(&mut add, |notice| say(format_args!("jprof: {notice}")))?;
    pipeline.check_matches()?;
    pipeline.finish(|| {})
}
