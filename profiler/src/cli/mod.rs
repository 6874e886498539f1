//! The command line.

mod agent;

use std::{path::PathBuf, time::Duration};

use clap::Parser;

pub use self::agent::{AgentArguments, MAX_LABEL_VALUE_BYTES, PushArguments};
use crate::{output::Format, process::Pid};

/// At this rate the timer alone takes a fifth of a CPU in a virtual machine.
const MAX_FREQUENCY: u32 = 20_000;
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

const ABOUT: &str = "\
Profiles a running HotSpot JVM from the kernel. Nothing is loaded into the JVM.

Examples:
  sudo jprof --pid 42 -d 30s                 print the hottest methods
  sudo jprof --pid 42 -o cpu.pb.gz           record until Ctrl-C, for `go tool pprof`
  sudo jprof -p 42 -p 43 -d 1m -o - | less   collapsed stacks of two JVMs
  sudo jprof agent --pyroscope-url URL       profile every JVM, continuously";

#[derive(Debug, Parser)]
#[command(name = "jprof", version, about = ABOUT, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(flatten)]
    pub record: RecordArguments,

    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Profile every JVM on this host, continuously, into Pyroscope or a folder
    Agent(Box<AgentArguments>),
}

#[derive(Debug, clap::Args)]
pub struct RecordArguments {
    /// The JVM to profile. Repeat it for several; recording ends when the last one exits
    #[arg(short, long = "pid", value_name = "PID", required = true, value_delimiter = ',', value_parser = pid, allow_negative_numbers = true)]
    pub pids: Vec<Pid>,

    /// Where to write the profile: a .pb.gz, .pprof, .collapsed or .folded file, or - for standard
    /// output. Repeatable
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,

    /// The format of outputs whose ending names none [default for -: collapsed]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,

    /// How long to record, such as 30s, 500ms, 2m or a number of seconds [default: until Ctrl-C]
    #[arg(short, long, value_parser = duration, allow_negative_numbers = true)]
    pub duration: Option<Duration>,

    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value = "99", value_parser = frequency, allow_negative_numbers = true)]
    pub frequency: u32,

    /// What to measure
    #[arg(short, long, ignore_case = true, default_value = "cpu")]
    pub event: Event,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Event {
    /// Time that threads spend running
    Cpu,
}

fn pid(text: &str) -> Result<Pid, &'static str> {
    let pid = text.trim().parse().ok().filter(|pid| *pid > 0);
    pid.map(Pid).ok_or("give one process id, such as 42, and repeat --pid for more")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let duration = duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION);
    duration.ok_or("give a time above zero and up to a year, such as 30s, 500ms or 2m")
}

fn frequency(text: &str) -> Result<u32, String> {
    let hertz = text.trim().to_lowercase().trim_end_matches("hz").trim_end().parse().ok();
    let hertz = hertz.filter(|hertz| (1..=MAX_FREQUENCY).contains(hertz));
    hertz.ok_or_else(|| {
        format!("give a whole number of samples a second from 1 to {MAX_FREQUENCY}, such as 99")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_their_usual_forms() {
        let millis = |text| duration(text).map(|it| it.as_millis()).ok();
        assert_eq!(
            ["30", "0.5", "500ms", "2M", " 1m 30s\n"].map(millis),
            [30_000, 500, 500, 120_000, 90_000].map(Some)
        );
        assert_eq!(["0", "0s", "-1", "nan", "inf", "1e18", "soon", ""].map(millis), [None; 8]);
    }

    #[test]
    fn frequencies_are_bounded() {
        assert_eq!(
            ["1", "99Hz", "20000"].map(|text| frequency(text).ok()),
            [1, 99, 20_000].map(Some)
        );
        assert_eq!(["0", "-5", "20001", "9.5", ""].map(|text| frequency(text).ok()), [None; 5]);
    }
}
