//! `jprof --pid`: a recording of JVMs that are running.

use std::{
    collections::BTreeSet,
    panic::resume_unwind,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use jprof_capture::{
    bpf::check_privileges,
    hotspot::{self, Jvm, context::Wanted},
    record::{
        recompile::recompile,
        recorder::{Counts, Recorder},
    },
    target::process::Process,
};
use jprof_model::{Pid, samples::Labels};

use super::{
    recording::{self, Identity, Recording},
    say,
    signals::StopRequest,
};
use crate::cli::{DEFAULT_FREQUENCY, RecordArguments, plan};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(arguments: &RecordArguments) -> Result<()> {
    arguments.outputs.open()?;
    let sets_flag = arguments.debug_non_safepoints.unwrap_or(arguments.recompile);
    ensure!(
        sets_flag || !arguments.recompile,
        "--recompile needs the flag that --debug-non-safepoints=false forbids; leave one of them out"
    );
    let open = |pid: &Pid| Process::open(*pid).map(|process| Arc::new(process.writable(sets_flag)));
    let processes = BTreeSet::from_iter(&arguments.pids).into_iter().map(open);
    let processes = processes.collect::<Result<Vec<_>, _>>()?;
    let mut pipeline = recording::pipeline(arguments)?;
    pipeline.destination.sources = processes.iter().map(|it| format!("pid {}", it.pid())).collect();
    check_privileges()?;

    let stop = StopRequest::install()?;
    let attach = |process: &Arc<Process>| hotspot::attach(process, || !stop.is_made());
    // The JVMs are read while the kernel verifies the programs.
    let (jvms, recording) = thread::scope(|scope| {
        let jvms = scope.spawn(|| processes.iter().map(attach).collect::<Result<Vec<_>, _>>());
        let recording = Recording::new(arguments, pipeline);
        (jvms.join().unwrap_or_else(|panic| resume_unwind(panic)), recording)
    });
    let mut jvms = jvms?;
    let mut recording = recording?;
    for (process, attached) in processes.iter().zip(&mut jvms).filter(|_| sets_flag) {
        attached.debug_non_safepoints(process.pid())?;
    }
    if arguments.recompile {
        try_events(arguments, &processes)?;
        // The JVMs recompile one after another, so that only one of them is slow at a time.
        for (process, attached) in processes.iter().zip(&jvms).take_while(|_| !stop.is_made()) {
            say(format_args!("Recompiling {}.", process.pid()));
            say(format_args!("jprof: {}", recompile(process, attached, &stop)?));
        }
    }
    let pids: Vec<String> = processes.iter().map(|process| process.pid().to_string()).collect();
    let mut limitations = BTreeSet::new();
    for (process, mut attached) in processes.into_iter().zip(jvms) {
        limitations.extend(std::mem::take(&mut attached.jvm.limitations));
        let _ = recording.identities.send(Identity::of(&process, &attached));
        add(&mut recording.recorder, process, attached.jvm)?;
    }
    recording.recorder.start()?;
    say(format_args!("Profiling {}. Press Ctrl-C to stop.", pids.join(", ")));
    record(&mut recording, arguments.duration.unwrap_or(Duration::MAX), &stop);
    let pipeline = recording.stop()?;
    limitations.iter().for_each(|limitation| say(format_args!("jprof: {limitation}")));
    pipeline.finish(|| stop.release())
}

fn add(recorder: &mut Recorder, process: Arc<Process>, jvm: Jvm) -> Result<()> {
    let id = recorder.add(process, jvm, Labels::new())?;
    recorder.set_up_events(id).pop().map_or(Ok(()), |(_, error)| Err(error))
}

/// Starts the events once as a trial, so that no JVM discards its code for a recording that cannot begin.
fn try_events(arguments: &RecordArguments, processes: &[Arc<Process>]) -> Result<()> {
    let plan = plan(&arguments.events, DEFAULT_FREQUENCY, None, false, Wanted::default());
    let mut recorder = Recorder::new(plan)?;
    for process in processes {
        add(&mut recorder, process.clone(), hotspot::attach_now(process)?.jvm)?;
    }
    Ok(recorder.start()?)
}

fn record(recording: &mut Recording, duration: Duration, stop: &StopRequest) {
    // The spinner is drawn only on a terminal.
    let progress = ProgressBar::new_spinner();
    let began = Instant::now();
    let mut next_progress = Duration::ZERO;
    while recording.recorder.jvm_count() > 0 {
        let elapsed = began.elapsed();
        let Some(left) = duration.checked_sub(elapsed) else { break };
        recording.pass_on_if_due();
        if elapsed >= next_progress {
            let Counts { samples, walked_again, .. } = recording.recorder.counts();
            progress.set_message(format!("{:.1} s, {samples} samples", elapsed.as_secs_f64()));
            // The tests turn this line on by its target, which must not change with the module's path.
            log::debug!(target: "jprof::progress", "progress: {samples} samples, {walked_again} walked again");
            next_progress = elapsed + PROGRESS_INTERVAL;
        }
        if recording.recorder.wait(stop, left) {
            break;
        }
        for notice in recording.recorder.notices.take() {
            progress.suspend(|| say(format_args!("jprof: {notice}")));
        }
    }
    progress.finish_and_clear();
    if recording.recorder.jvm_count() == 0 {
        say(format_args!("No JVM is left, so the recording ends."));
    }
}
