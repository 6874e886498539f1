//! The commands, which only wire the stages together.

mod record;
mod signals;

use std::{env, io::Write, process::ExitCode};

use clap::{Parser, error::ErrorKind};

use self::signals::StopRequest;
use crate::{
    agent,
    cli::{Arguments, Command},
    output::OutputError,
};

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    forget_blank_variables();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return fail(cause.replace('\n', " "), BAD_USAGE);
        }
        Err(error) => error.exit(),
    };
    let usual_log = if arguments.command.is_some() { "jprof=info" } else { "off" };
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("JPROF_LOG", usual_log))
        .format_target(false)
        .init();
    let result = match arguments.command {
        None => record::run(arguments.record),
        Some(Command::Agent(arguments)) => match arguments.check() {
            Ok(()) => StopRequest::install()
                .map_err(Into::into)
                .and_then(|stop| agent::run(&arguments, &stop)),
            Err(problem) => return fail(problem, BAD_USAGE),
        },
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(OutputError::UnknownEnding(_))) => {
            fail(error, BAD_USAGE)
        }
        Err(error) => fail(error, FAILURE),
    }
}

/// Templates and unit files leave a variable blank where they mean to leave it out.
fn forget_blank_variables() {
    for (name, value) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"JPROF_")
            && value.as_encoded_bytes().trim_ascii().is_empty()
        {
            // SAFETY: there is no other thread yet.
            unsafe { env::remove_var(name) };
        }
    }
}

fn fail(error: impl std::fmt::Display, status: u8) -> ExitCode {
    say(format_args!("jprof: {error}"));
    ExitCode::from(status)
}

/// Unlike `eprintln!`, survives a terminal that has gone away.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
