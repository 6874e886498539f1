//! The commands, which only wire the stages together.

mod record;
mod signals;

use std::{io::Write, process::ExitCode};

use clap::{Parser, error::ErrorKind};

use crate::{cli::Arguments, output::OutputError};

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("JPROF_LOG", "off")).init();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return fail(cause.replace('\n', " "), BAD_USAGE);
        }
        Err(error) => error.exit(),
    };
    match record::run(arguments.record) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(OutputError::UnknownEnding(_))) => {
            fail(error, BAD_USAGE)
        }
        Err(error) => fail(error, FAILURE),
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
