//! `jprof report`: a second look at stored profiles.

use anyhow::Result;
use jprof_report::{
    filter::Criteria,
    input::{self, Input},
    summary::{Question, Requests},
};

use super::{pipeline::Pipeline, say};
use crate::{cli::ReportArguments, output::Stream};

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
    let mut pipeline = Pipeline::new(criteria, outputs, Stream::spooled)?;
    pipeline.requests = slowest.map(Question::Slowest).or(story).map(Requests::new);
    pipeline.sources = files.iter().map(|path| input::name(path)).collect();
    pipeline.filter.starts = input.starts();
    input.read(&mut |batch| pipeline.add(batch), |notice| say(format_args!("jprof: {notice}")))?;
    if let Some(reason) = pipeline.filter.why_nothing() {
        return Err(pipeline.filter.refusal(reason));
    }
    pipeline.finish(|| {})
}
