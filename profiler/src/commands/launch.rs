//! `jprof -- COMMAND`: a recording of the JVMs that a command starts.

use std::{
    ffi::OsString,
    process::ExitCode,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;

use super::{
    FAILURE, fail,
    record::{finish, new_recorder, report},
    say,
};
use crate::{
    cli::RecordArguments,
    launch::{Child, Follower, Invoker},
    output::Output,
    symbolize::ProfileBuilder,
};

pub fn run(
    arguments: &RecordArguments,
    (program, rest): (&OsString, &[OsString]),
    outputs: Vec<Output>,
) -> Result<ExitCode> {
    outputs.iter().try_for_each(Output::check)?;
    let invoker = Invoker::current();
    let mut recorder = new_recorder(arguments)?;
    let mut follower = Follower::new(arguments.debug_non_safepoints.unwrap_or(true));
    let mut builder = ProfileBuilder::default();
    recorder.sampler.start()?;
    let (start, began) = (SystemTime::now(), Instant::now());
    let mut child = Child::spawn(program, rest, invoker)?;

    let limit = arguments.duration.unwrap_or(Duration::MAX);
    while let Some(left) = limit.checked_sub(began.elapsed()).filter(|_| child.attend().is_none()) {
        let pause = follower.follow(&mut recorder, &mut builder);
        recorder.wait(&child, pause.min(left), &mut builder);
    }
    let profile = finish(recorder, builder, arguments.event, start, began.elapsed());
    for problem in &follower.problems {
        say(format_args!("jprof: {problem}"));
    }
    if follower.jvms_found == 0 {
        say(format_args!(
            "jprof: {program:?} started no JVM that could be profiled; for one that runs already, such as a build daemon, use --pid"
        ));
    }
    drop(follower);
    let written = report(&profile, outputs, || child.set_signals_fatal(true));
    child.set_signals_fatal(false);
    let failure = written.map_err(|error| fail(error, FAILURE)).err();
    Ok(match child.wait() {
        0 => failure.unwrap_or(ExitCode::SUCCESS),
        status => status.into(),
    })
}
