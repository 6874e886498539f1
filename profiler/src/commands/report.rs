//! `jprof report`: a second look at stored profiles.

use anyhow::{Result, bail};

use super::{pipeline::Pipeline, say};
use crate::{cli::ReportArguments, filter::Criteria, input::Input, output::Stream};

pub fn run(arguments: &ReportArguments) -> Result<()> {
    let ReportArguments { files, from, to, choice, outputs } = arguments;
    let criteria = Criteria { from: *from, to: *to, ..choice.criteria() };
    let outputs = outputs.open()?;
    let input = Input::find(files, &criteria)?;
    outputs
        .iter()
        .filter_map(|output| output.file())
        .try_for_each(|path| input.check_output(path))?;
    let mut pipeline = Pipeline::new(criteria, outputs, Stream::spooled)?;
    pipeline.filter.starts = input.starts();
    input.read(&mut |batch| pipeline.add(batch), |notice| say(format_args!("jprof: {notice}")))?;
    if let Some(reason) = pipeline.filter.why_nothing() {
        bail!(reason);
    }
    pipeline.finish(|| {})
}
