//! `jprof --pid`: one recording.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use super::{say, signals::StopRequest};
use crate::{
    cli::{DEFAULT_FREQUENCY, RecordArguments, unused_frequency},
    hotspot,
    output::{Output, summary},
    process::{Pid, Process},
    profile::{Event, Profile},
    recorder::Recorder,
    sampler::check_privileges,
    symbolize::{NativeNames, ProfileBuilder},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(arguments: &RecordArguments, outputs: Vec<Output>) -> Result<()> {
    let sets_flag = arguments.debug_non_safepoints == Some(true);
    let open = |pid: &Pid| Process::open(*pid).map(|process| Arc::new(process.writable(sets_flag)));
    let processes = BTreeSet::from_iter(&arguments.pids).into_iter().map(open);
    let processes = processes.collect::<Result<Vec<_>, _>>()?;
    outputs.iter().try_for_each(Output::check)?;
    check_privileges()?;

    let stop = StopRequest::install()?;
    let jvms = processes.iter().map(|process| hotspot::attach(process, || !stop.is_made()));
    let jvms = jvms.collect::<Result<Vec<_>, _>>()?;
    let mut recorder = new_recorder(arguments)?;
    let pids: Vec<String> = processes.iter().map(|process| process.pid().to_string()).collect();
    let mut lacks = BTreeSet::new();
    for (process, mut attached) in processes.into_iter().zip(jvms) {
        lacks.extend(std::mem::take(&mut attached.jvm.lacks));
        if sets_flag {
            attached.debug_non_safepoints(process.pid())?;
        }
        let id = recorder.add(process, attached.jvm)?;
        recorder.probe_allocations(id)?;
    }
    let profile = record(recorder, &pids, arguments, &stop)?;
    lacks.iter().for_each(|lack| say(format_args!("jprof: {lack}")));
    report(&profile, outputs, || stop.release())
}

pub fn new_recorder(arguments: &RecordArguments) -> Result<Recorder> {
    let mut recorder =
        Recorder::new(&[arguments.event], arguments.frequency.unwrap_or(DEFAULT_FREQUENCY))?;
    recorder.notices.add_once(unused_frequency(arguments.frequency, &[arguments.event]));
    Ok(recorder)
}

fn record(
    mut recorder: Recorder,
    pids: &[String],
    arguments: &RecordArguments,
    stop: &StopRequest,
) -> Result<Profile> {
    let mut builder = ProfileBuilder::default();
    recorder.sampler.start()?;
    let (start, began) = (SystemTime::now(), Instant::now());
    say(format_args!("Profiling {}. Press Ctrl-C to stop.", pids.join(", ")));

    // Draws only on a terminal.
    let progress = ProgressBar::new_spinner();
    let mut next_progress = Duration::ZERO;
    while recorder.jvm_count() > 0 {
        let elapsed = began.elapsed();
        let Some(left) = arguments.duration.unwrap_or(Duration::MAX).checked_sub(elapsed) else {
            break;
        };
        if elapsed >= next_progress {
            let samples = builder.quality.samples();
            progress.set_message(format!("{:.1} s, {samples} samples", elapsed.as_secs_f64()));
            log::debug!("progress: {samples} samples, {} walked again", recorder.walked_again());
            next_progress = elapsed + PROGRESS_INTERVAL;
        }
        if recorder.wait(stop, left, &mut builder) {
            break;
        }
        for notice in recorder.notices.take() {
            progress.suspend(|| say(format_args!("jprof: {notice}")));
        }
    }
    progress.finish_and_clear();
    if recorder.jvm_count() == 0 {
        say(format_args!("No JVM is left, so the recording ends."));
    }
    Ok(finish(recorder, builder, arguments.event, start, began.elapsed()))
}

pub fn finish(
    mut recorder: Recorder,
    mut builder: ProfileBuilder,
    event: Event,
    start: SystemTime,
    duration: Duration,
) -> Profile {
    recorder.stop(&mut builder);
    recorder.notices.take().iter().for_each(|notice| say(format_args!("jprof: {notice}")));
    builder.quality.lost = recorder.sampler.lost();
    log::info!("{} samples were walked again in userspace", recorder.walked_again());
    let period = recorder.sampler.period();
    drop(recorder);
    let names = NativeNames::of(&builder);
    builder.finish(&names, event, start, duration, period)
}

/// One output that fails costs neither the others nor the summary.
pub fn report(
    profile: &Profile,
    mut outputs: Vec<Output>,
    release_signals: impl Fn(),
) -> Result<()> {
    let mut text = summary(profile);
    let mut failures = Vec::new();
    // Files come first, safe from signals. A pipe can block for ever, so there they must work.
    outputs.sort_by_cached_key(Output::may_block);
    for output in &outputs {
        if output.may_block() {
            release_signals();
        }
        match output.write(profile) {
            Ok(()) => text.extend(output.file().map(|path| format!("Wrote {}\n", path.display()))),
            Err(error) => failures.push(error.to_string()),
        }
    }
    let mut stream: Box<dyn Write> =
        if outputs.is_empty() { Box::new(io::stdout()) } else { Box::new(io::stderr()) };
    let _ = stream.write_all(text.as_bytes());
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\njprof: "))) }
}
