//! `jprof diff`: what changed between two stored profiles.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jprof_model::{
    events::{Event, listed},
    samples::{Batch, Sink},
    state::State,
};
use jprof_report::{
    diff::{self, Comparison},
    filter::{Criteria, Filter},
    formats::WriteDifference,
    input::{self, Input},
    profile::{Profile, Sum, Totals},
    summary,
};

use super::{
    results::{PendingOutput, write_outputs},
    say,
};
use crate::{cli::DiffArguments, output::Output};

pub fn run(arguments: &DiffArguments) -> Result<()> {
    let mut outputs = Vec::new();
    for output in arguments.outputs.open()? {
        outputs.push((output.check_difference()?, output.check().map(|()| output)?));
    }
    let criteria = arguments.choice.criteria();
    let (mut before, lacks_before) = read(&arguments.before, &criteria, &outputs)?;
    let (mut after, lacks_after) = read(&arguments.after, &criteria, &outputs)?;
    match (lacks_before, lacks_after) {
        (Some(error), Some(_)) => return Err(error),
        // If the filter matches on only one side, that may be the very change that the user looks for.
        (Some(reason), None) | (None, Some(reason)) => say(format_args!("jprof: {reason}")),
        (None, None) => {}
    }
    match_unknown_event(&before, &mut after, &arguments.after);
    match_unknown_event(&after, &mut before, &arguments.before);
    let [had, has] = [&before, &after].map(|all| listed(all.iter().map(|it| it.event)));
    let pair = |before: Profile| {
        let place = after.iter().position(|after| after.event == before.event)?;
        let sources = [&arguments.before, &arguments.after].map(|path| input::name(path));
        let shows_idle = criteria.states.contains(&State::Idle);
        Some(Comparison { sources, shows_idle, ..Comparison::new(before, after.remove(place)) })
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
    let pending = |(write, output): (WriteDifference, Output)| -> PendingOutput<'_> {
        let end = move |output: &Output| output.write(|into| write(comparisons, into));
        (output, Box::new(end))
    };
    let text = Vec::from_iter(comparisons.iter().map(summary::comparison_table)).join("\n");
    write_outputs(text, outputs.into_iter().map(pending).collect(), || {})
}

/// If `one` does not say what it measures, turns the CPU profile in `other` into a plain count, so that
/// the two can be compared by their shares. Such a file most often counts samples of CPU time.
fn match_unknown_event(one: &[Profile], other: &mut Vec<Profile>, other_path: &Path) {
    let is_unknown = matches!(one, [only] if only.event.is_unknown());
    let cpu = other.iter().position(|profile| profile.event == Event::CPU);
    let Some(mut cpu) = cpu.filter(|_| is_unknown).map(|place| other.remove(place)) else { return };
    say(format_args!(
        "jprof: the amounts without a unit are compared with the cpu samples of {other_path:?}"
    ));
    let bare = |count: u64| Sum { count: 0, weight: count, variance: count as f64 };
    for place in 0..cpu.stacks.len() {
        cpu.stacks[place].sum = bare(cpu.amount(cpu.stacks[place].sum));
    }
    *other = vec![Profile { event: Event::UNKNOWN, total: bare(cpu.amount(cpu.total)), ..cpu }];
}

/// Returns the profiles of one side. If the filter kept nothing, also returns the reason.
fn read(
    path: &PathBuf,
    criteria: &Criteria,
    outputs: &[(WriteDifference, Output)],
) -> Result<(Vec<Profile>, Option<anyhow::Error>)> {
    let mut filter = Filter::new(criteria.clone());
    let mut totals = Totals::default();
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
    let reason =
        filter.why_nothing().map(|reason| filter.refusal(format!("in {path:?}, {reason}")));
    for notice in filter.notices().iter().filter(|_| reason.is_none()) {
        say(format_args!("jprof: in {path:?}, {notice}"));
    }
    Ok((totals.finish(), reason))
}
