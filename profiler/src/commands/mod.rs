//! The commands. Each only connects parts that other modules and crates provide.

mod diff;
#[cfg_attr(not(target_os = "linux"), path = "not_linux.rs")]
mod linux;
mod manual;
mod report;
mod results;

use std::{
    env,
    fmt::Display,
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Result, anyhow};
use clap::{
    Parser,
    error::{ContextKind, ErrorKind},
};
use jprof_report::filter::BadPattern;

use crate::{
    cli::{Arguments, Command, LinuxCommand},
    output::OutputError,
};

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    unset_blank_variables();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return fail(cause.replace('\n', " "), BAD_USAGE);
        }
        Err(error) => match bare_number(&error) {
            Some(pid) => {
                return fail(
                    format!("{pid} is no option; for a process, give -p {pid}"),
                    BAD_USAGE,
                );
            }
            None => error.exit(),
        },
    };
    let is_agent = matches!(arguments.command, Some(Command::Linux(LinuxCommand::Agent(_))));
    let default_log = if is_agent { "jprof=info" } else { "off" };
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("JPROF_LOG", default_log))
        .format_target(false)
        .init();
    run(arguments).unwrap_or_else(|error| {
        let status = match error.downcast_ref() {
            Some(
                OutputError::UnknownEnding(_)
                | OutputError::SeveralEvents(..)
                | OutputError::NoDifference(_),
            ) => BAD_USAGE,
            _ if error.is::<BadPattern>() => BAD_USAGE,
            _ => FAILURE,
        };
        fail(error, status)
    })
}

fn run(Arguments { record, command }: Arguments) -> Result<ExitCode> {
    match command {
        None => return linux::record(&record),
        Some(Command::Linux(command)) => return linux::run(command),
        Some(Command::Report(arguments)) => report::run(&arguments)?,
        Some(Command::Diff(arguments)) => diff::run(&arguments)?,
        Some(Command::Completions { shell }) => manual::completions(shell)?,
        Some(Command::Man) => manual::man_page()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the number that clap has refused as an argument, if any. Users give a bare pid out of
/// habit, since jstack and similar tools take one.
fn bare_number(error: &clap::Error) -> Option<u32> {
    let places = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg];
    places.into_iter().find_map(|place| error.get(place)?.to_string().parse().ok())
}

/// Removes jprof's variables that are blank, since that is how templates and unit files leave one out.
fn unset_blank_variables() {
    for (name, value) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"JPROF_")
            && value.as_encoded_bytes().trim_ascii().is_empty()
        {
            // SAFETY: no other thread exists yet, so none can read the environment meanwhile.
            unsafe { env::remove_var(name) };
        }
    }
}

fn fail(error: impl Display, status: u8) -> ExitCode {
    say(format_args!("jprof: {error}"));
    ExitCode::from(status)
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if the terminal has gone away.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints to standard output. Unlike `print!`, it succeeds if a reader such as `head` closes the pipe.
fn print(text: impl Display) -> Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    match write!(output, "{text}").and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow!("cannot write to standard output: {error}; send it where there is room"))
        }
        _ => Ok(()),
    }
}
