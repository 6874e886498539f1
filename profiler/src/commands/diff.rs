//! `jprof diff`: what changed between two stored profiles.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{
    pipeline::{Ending, deliver},
    say,
};
use crate::{
    cli::DiffArguments,
    diff::{self, Comparison},
    events::listed,
    filter::{Criteria, Filter},
    formats::WriteDifference,
    input::{self, Input},
    output::Output,
    profile::{Profile, Totals},
    samples::{Batch, Sink},
};

pub fn run(arguments: &DiffArguments) -> Result<()> {
    let mut outputs = Vec::new();
    for output in arguments.outputs.open()? {
        outputs.push((output.check_difference()?, output.check().map(|()| output)?));
    }
    let criteria = arguments.choice.criteria();
    let (before, lacks_before) = read(&arguments.before, &criteria, &outputs)?;
    let (mut after, lacks_after) = read(&arguments.after, &criteria, &outputs)?;
    match (lacks_before, lacks_after) {
        (Some(reason), Some(_)) => bail!(reason),
        // What only one side has can be a true change.
        (Some(reason), None) | (None, Some(reason)) => say(format_args!("jprof: {reason}")),
        (None, None) => {}
    }
    let [had, has] = [&before, &after].map(|all| listed(all.iter().map(|it| it.event)));
    let pair = |before: Profile| {
        let place = after.iter().position(|after| after.event == before.event)?;
        let sources = [&arguments.before, &arguments.after].map(|path| input::name(path));
        Some(Comparison { sources, ..Comparison::new(before, after.remove(place)) })
    };
    let comparisons: &Vec<_> = &before.into_iter().filter_map(pair).collect();
    let events = Vec::from_iter(comparisons.iter().map(|it| it.after.event));
    outputs.iter().try_for_each(|(_, output)| output.check_events(&events))?;
    let [had, has] =
        [had, has].map(|it| if it.is_empty() { "none of those asked for".into() } else { it });
    if comparisons.is_empty() {
        bail!(
            "the two have no event in common: the first has {had}, and the second {has}; record the same in both"
        );
    } else if had != has {
        say(format_args!(
            "jprof: only {} is in both: the first has {had}, and the second {has}",
            listed(events)
        ));
    }
    let ending = |(write, output): (WriteDifference, Output)| -> Ending<'_> {
        let end = move |output: &Output| output.write(|into| write(comparisons, into));
        (output, Box::new(end))
    };
    let text = Vec::from_iter(comparisons.iter().map(diff::table)).join("\n");
    deliver(text, outputs.into_iter().map(ending).collect(), || {})
}

/// Also returns why the filter kept nothing, if so.
fn read(
    path: &PathBuf,
    criteria: &Criteria,
    outputs: &[(WriteDifference, Output)],
) -> Result<(Vec<Profile>, Option<String>)> {
    let (mut filter, mut totals) = (Filter::new(criteria.clone()), Totals::default());
    let mut add = |mut batch: Batch| {
        diff::make_comparable(&mut batch.table);
        if filter.apply(&mut batch) {
            totals.add(&batch);
        }
    };
    let input = Input::find(std::slice::from_ref(path), criteria)?;
    outputs
        .iter()
        .filter_map(|(_, output)| output.file())
        .try_for_each(|it| input.check_output(it))?;
    input.read(&mut add, |notice| say(format_args!("jprof: {notice}")))?;
    let reason = filter.why_nothing().map(|reason| format!("in {path:?}, {reason}"));
    for notice in filter.notices().iter().filter(|_| reason.is_none()) {
        say(format_args!("jprof: in {path:?}, {notice}"));
    }
    Ok((totals.finish(), reason))
}
