//! `jprof -- COMMAND`: a recording of the JVMs that a command starts.

use std::{
    ffi::OsString,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use jprof_capture::record::launch::{Child, Follower, Invoker};

use super::{
    FAILURE, fail,
    recording::{self, Identity, Recording},
    say,
};
use crate::cli::RecordArguments;

pub fn run(
    arguments: &RecordArguments,
    (program, rest): (&OsString, &[OsString]),
) -> Result<ExitCode> {
    let pipeline = recording::pipeline(arguments)?;
    let invoker = Invoker::current();
    let mut recording = Recording::new(arguments, pipeline)?;
    let identities = recording.identities.clone();
    let mut follower = Follower::new(
        arguments.debug_non_safepoints.unwrap_or(true),
        Box::new(move |process, attached| _ = identities.send(Identity::of(process, attached))),
    );
    recording.recorder.start()?;
    let began = Instant::now();
    let mut child = Child::spawn(program, rest, invoker)?;

    let limit = arguments.duration.unwrap_or(Duration::MAX);
    while let Some(left) = limit.checked_sub(began.elapsed()).filter(|_| child.attend().is_none()) {
        recording.pass_on_if_due();
        let pause = follower.follow(&mut recording.recorder);
        recording.recorder.wait(&child, pause.min(left));
    }
    let pipeline = recording.stop();
    for problem in &follower.problems {
        say(format_args!("jprof: {problem}"));
    }
    if follower.jvms_found == 0 {
        say(format_args!(
            "jprof: {program:?} started no JVM that could be profiled; for one that runs already, such as a build daemon, use --pid"
        ));
    }
    drop(follower);
    let written = pipeline.and_then(|it| it.finish(|| child.set_signals_fatal(true)));
    child.set_signals_fatal(false);
    let failure = written.map_err(|error| fail(error, FAILURE)).err();
    Ok(match child.wait() {
        0 => failure.unwrap_or(ExitCode::SUCCESS),
        status => status.into(),
    })
}
