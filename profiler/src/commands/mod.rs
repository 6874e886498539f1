//! The commands, which only wire the stages together.

mod code_cache;
mod diff;
mod doctor;
mod launch;
mod list;
mod manual;
mod record;
mod recording;
mod report;
mod results;
mod signals;
mod stack;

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
use jprof_capture::record::launch::SpawnError;
use jprof_report::filter::BadPattern;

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
    let is_agent = matches!(arguments.command, Some(Command::Agent(_)));
    // These use the same large buffers again and again, and soon end.
    #[cfg(target_env = "gnu")]
    if !matches!(arguments.command, Some(Command::Report(_) | Command::Diff(_))) {
        give_large_buffers_back();
    }
    let usual_log = if is_agent { "jprof=info" } else { "off" };
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("JPROF_LOG", usual_log))
        .format_target(false)
        .init();
    run(arguments).unwrap_or_else(|error| {
        let status = match (error.downcast_ref(), error.downcast_ref::<SpawnError>()) {
            (
                Some(
                    OutputError::UnknownEnding(_)
                    | OutputError::SeveralEvents(..)
                    | OutputError::NoDifference(_),
                ),
                _,
            ) => BAD_USAGE,
            _ if error.is::<BadPattern>() => BAD_USAGE,
            (_, spawn) => spawn.map_or(FAILURE, SpawnError::status),
        };
        fail(error, status)
    })
}

fn run(Arguments { record, command }: Arguments) -> Result<ExitCode> {
    match command {
        None => match (record.context.check(), record.launch.split_first()) {
            (Err(problem), _) => return Ok(fail(problem, BAD_USAGE)),
            (Ok(()), Some(command)) => return launch::run(&record, command),
            (Ok(()), None) => record::run(&record)?,
        },
        Some(Command::Report(arguments)) => report::run(&arguments)?,
        Some(Command::Diff(arguments)) => diff::run(&arguments)?,
        Some(Command::Agent(arguments)) => match arguments.settings() {
            Ok(settings) => agent::run(settings, &StopRequest::install()?)?,
            Err(problem) => return Ok(fail(problem, BAD_USAGE)),
        },
        Some(Command::Stack(arguments)) => stack::run(&arguments)?,
        Some(Command::CodeCache(arguments)) => code_cache::run(&arguments)?,
        Some(Command::List) => list::run()?,
        Some(Command::Doctor(arguments)) => return doctor::run(arguments.pid),
        Some(Command::Completions { shell }) => manual::completions(shell)?,
        Some(Command::Man) => manual::man_page()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// jstack and its kin take a pid with no option before it.
fn bare_number(error: &clap::Error) -> Option<u32> {
    let places = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg];
    places.into_iter().find_map(|place| error.get(place)?.to_string().parse().ok())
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

/// By default glibc raises this threshold to the largest buffer that was freed. Every thread that
/// has read a symbol table would then keep megabytes for good.
#[cfg(target_env = "gnu")]
fn give_large_buffers_back() {
    // SAFETY: it only sets a number, and there is no other thread yet.
    unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 << 10) };
}

fn fail(error: impl Display, status: u8) -> ExitCode {
    say(format_args!("jprof: {error}"));
    ExitCode::from(status)
}

/// Unlike `eprintln!`, survives a terminal that has gone away.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Unlike `print!`, takes it well when a reader such as `head` has had enough.
fn print(text: impl Display) -> Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    match write!(output, "{text}").and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow!("cannot write to standard output: {error}; send it where there is room"))
        }
        _ => Ok(()),
    }
}
