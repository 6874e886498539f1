//! `jprof --pid`: one recording.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{say, signals::StopRequest};
use crate::{
    cli::RecordArguments,
    hotspot,
    output::{Output, summary},
    process::Process,
    profile::Profile,
    recorder::{JvmId, Recorder},
    sampler::check_privileges,
    symbolize::ProfileBuilder,
};

/// Samples in code that has been seen before wait for up to this long.
const DRAIN_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(arguments: RecordArguments) -> Result<()> {
    let outputs = arguments.outputs.into_iter().map(|path| Output::new(path, arguments.format));
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    let pids = BTreeSet::from_iter(arguments.pids);
    let processes = pids
        .into_iter()
        .map(|pid| Process::open(pid).map(Arc::new))
        .collect::<Result<Vec<_>, _>>()?;
    outputs.iter().try_for_each(Output::check)?;
    check_privileges()?;

    let stop = StopRequest::install()?;
    let jvms = processes.iter().map(|process| hotspot::attach(process, || !stop.is_made()));
    let jvms = jvms.collect::<Result<Vec<_>, _>>()?;
    let mut recorder = Recorder::new(arguments.frequency)?;
    let mut running = Vec::new();
    for (process, jvm) in processes.into_iter().zip(jvms) {
        running.push((recorder.add(process.clone(), jvm)?, process));
    }
    let profile = record(recorder, running, arguments.duration, &stop)?;
    report(&profile, outputs, &stop)
}

fn record(
    mut recorder: Recorder,
    mut running: Vec<(JvmId, Arc<Process>)>,
    limit: Option<Duration>,
    stop: &StopRequest,
) -> Result<Profile> {
    let mut builder = ProfileBuilder::default();
    recorder.sampler.start()?;
    let (start, began) = (SystemTime::now(), Instant::now());
    let pids: Vec<String> = running.iter().map(|(_, process)| process.pid().to_string()).collect();
    say(format_args!("Profiling {}. Press Ctrl-C to stop.", pids.join(", ")));

    // Draws only on a terminal.
    let progress = ProgressBar::new_spinner();
    let mut next_progress = Duration::ZERO;
    while !running.is_empty() {
        let elapsed = began.elapsed();
        let Some(left) = limit.unwrap_or(Duration::MAX).checked_sub(elapsed) else { break };
        if elapsed >= next_progress {
            let samples: u64 = builder.quality.outcomes.values().sum();
            progress.set_message(format!("{:.1} s, {samples} samples", elapsed.as_secs_f64()));
            next_progress = elapsed + PROGRESS_INTERVAL;
        }
        let exits = running.iter().map(|(_, process)| PollFd::new(&**process, PollFlags::IN));
        let mut events: Vec<_> = exits.collect();
        events.extend([PollFd::new(stop, PollFlags::IN), PollFd::new(&recorder, PollFlags::IN)]);
        // A signal interrupts this, and shows in the next round.
        let _ = poll(&mut events, Some(&Timespec::try_from(left.min(DRAIN_INTERVAL))?));
        let happened: Vec<bool> = events.iter().map(|event| !event.revents().is_empty()).collect();
        if happened[running.len()] {
            break;
        }
        recorder.drain(&mut builder);
        let mut has_exited = happened.into_iter();
        for (id, _) in running.extract_if(.., |_| has_exited.next() == Some(true)) {
            recorder.remove(id, &mut builder);
        }
    }
    recorder.sampler.stop();
    let duration = began.elapsed();
    progress.finish_and_clear();
    while recorder.drain(&mut builder).is_some() {}

    builder.quality.lost = recorder.sampler.lost();
    log::info!("{} samples were walked again in userspace", builder.quality.walked_again);
    let period = recorder.sampler.period();
    drop(recorder);
    Ok(builder.finish(start, duration, period))
}

/// One output that fails costs neither the others nor the summary.
fn report(profile: &Profile, mut outputs: Vec<Output>, stop: &StopRequest) -> Result<()> {
    let mut text = summary(profile);
    let mut failures = Vec::new();
    // Files come first, safe from signals. A pipe can block for ever, so there they must work.
    outputs.sort_by_cached_key(Output::may_block);
    for output in &outputs {
        if output.may_block() {
            stop.release();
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
