//! The command line.

mod access;
mod agent;
mod choices;
mod inspect;
#[cfg(target_os = "linux")]
mod settings;
mod stored;
mod trimmed;

use std::{ffi::OsString, time::Duration};

use clap::{ArgGroup, Parser, builder::BoolishValueParser};
use jprof_model::{
    Pid,
    events::{Event, Unit},
};

use self::choices::{
    ContextArguments, EventChoice, OutputArguments, PatternArguments, event_parser,
};
#[cfg(target_os = "linux")]
pub use self::settings::plan;
pub use self::{
    agent::AgentArguments,
    choices::EventChoices,
    inspect::{CodeCacheArguments, DoctorArguments, StackArguments},
    stored::{DiffArguments, ReportArguments},
};

pub const DEFAULT_FREQUENCY: u32 = 99;
/// At this frequency the timer alone takes a fifth of a CPU in a virtual machine.
const MAX_FREQUENCY: u32 = 20_000;
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Profile HotSpot JVMs from the kernel, with nothing loaded into them
///
/// Examples:
///   sudo jprof --pid 42 -d 30s                    print the hottest methods
///   sudo jprof --pid 42 -o cpu.html               a flame graph and timeline, until Ctrl-C
///   sudo jprof --pid 42 -e all -o app.jfr         CPU, waits, locks and allocation, with times
///   sudo jprof --pid 42 -e lock-holder -d 30s     who waited for which lock, and who held it
///   jprof report app.jfr --from 12s --to 14s      summarize two seconds of that recording
///   jprof report app.jfr --slowest 5              its slowest requests, and why
///   sudo jprof -o cpu.pb.gz -- java -jar app.jar  launch and profile
///   sudo jprof stack --pid 42                     every thread's stack, now
///   sudo jprof agent --pyroscope-url URL          every JVM, continuously
#[derive(Debug, Parser)]
#[command(name = "jprof", version, verbatim_doc_comment, arg_required_else_help = true)]
#[command(
    override_usage = "jprof [OPTIONS] --pid <PID>\n       jprof [OPTIONS] -- <PROGRAM>...\n       jprof <COMMAND>"
)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(flatten)]
    pub record: RecordArguments,

    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Report(ReportArguments),
    Diff(DiffArguments),
    #[command(flatten)]
    Linux(LinuxCommand),
    /// Print the script that completes jprof's options in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

// These commands parse on every system, and run only on Linux. This is no doc comment, since clap
// would put that in the help.
#[derive(Debug, clap::Subcommand)]
pub enum LinuxCommand {
    Agent(Box<AgentArguments>),
    Stack(StackArguments),
    #[command(name = "codecache")]
    CodeCache(CodeCacheArguments),
    /// List the JVMs on this host
    List,
    Doctor(DoctorArguments),
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct RecordArguments {
    /// The JVM to profile. Repeat it for several; recording ends when the last one exits
    #[arg(short, long = "pid", value_name = "PID", group = "target", value_delimiter = ',', value_parser = pid, allow_negative_numbers = true)]
    pub pids: Vec<Pid>,

    #[command(flatten)]
    pub outputs: OutputArguments,

    /// How long to record, such as 30s, 500ms, 2m or a number of seconds [default: until Ctrl-C]
    #[arg(short, long, value_parser = duration, allow_negative_numbers = true)]
    pub duration: Option<Duration>,

    /// Samples for each second of CPU time, for cpu, wall and hardware counters [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, allow_negative_numbers = true)]
    pub frequency: Option<u32>,

    /// What to measure. Repeatable
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',', ignore_case = true, value_parser = event_parser(true), default_value = "cpu")]
    pub events: Vec<EventChoice>,

    /// Bytes allocated between samples, such as 64k. The Java heap gives at most one sample for each
    /// TLAB, and jprof writes nothing to the JVM to change that [default: 512k, and 64k for native memory]
    #[arg(long, value_name = "SIZE", value_parser = choices::alloc_interval)]
    pub alloc_interval: Option<u32>,

    #[command(flatten)]
    pub patterns: PatternArguments,

    #[command(flatten)]
    pub context: ContextArguments,

    /// Write the JVM's DebugNonSafepoints flag, so that what it compiles from now on records its
    /// inlining and lines between safepoints too. Code that is already compiled gains nothing, and the flag stays set
    /// [default: only for a launched program]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub debug_non_safepoints: Option<bool>,

    /// Set DebugNonSafepoints, have the JVM discard its compiled code, and record once that code has
    /// been compiled again. The JVM loads JFR for this, pauses briefly, and is slow until it has warmed up again.
    /// jprof waits up to a minute for that. Up to JDK 24 it works only if JFR has not run yet
    #[arg(long, conflicts_with = "launch")]
    pub recompile: bool,

    /// Run this program as the user who ran sudo, and profile the JVMs that it starts. Each JVM is
    /// stopped with ptrace for a moment at its start and at its exit
    #[arg(last = true, value_name = "PROGRAM", group = "target")]
    pub launch: Vec<OsString>,
}

/// Returns a warning if `--frequency` or `--alloc-interval` was given and applies to none of the events.
pub fn unused_rates(
    frequency: Option<u32>,
    interval: Option<u32>,
    events: &[EventChoice],
) -> Option<String> {
    let has = |test: fn(&Event) -> bool| events.all().iter().any(test);
    if frequency.is_some() && !has(|event| event.is_periodic() || event.unit == Unit::Count) {
        return Some(
            "--frequency has no effect, since only cpu and wall are sampled by time; leave it out"
                .into(),
        );
    }
    (interval.is_some() && !has(|event| event.unit == Unit::Bytes))
        .then(|| "--alloc-interval has no effect, since none of the events measures memory; add -e alloc, or leave it out".into())
}

fn pid(text: &str) -> Result<Pid, &'static str> {
    let pid = text.trim().parse().ok().filter(|pid| *pid > 0);
    pid.map(Pid).ok_or("give one process id, such as 42, and repeat --pid for more")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = jprof_report::duration::parse_option(text);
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
    use std::path::PathBuf;

    use jprof_model::events::Event;

    use super::*;

    #[test]
    fn a_duration_is_in_seconds_or_has_units_and_is_above_zero() {
        let millis = |text| duration(text).map(|it| it.as_millis()).ok();
        assert_eq!(
            ["30", "0.5", "500ms", "2M", " 1m 30s\n"].map(millis),
            [30_000, 500, 500, 120_000, 90_000].map(Some)
        );
        assert_eq!(["0", "0s", "-1", "nan", "inf", "1e18", "soon", ""].map(millis), [None; 8]);
    }

    #[test]
    fn a_format_without_an_output_is_refused() {
        assert!(Arguments::try_parse_from(["jprof", "-p1", "--format=pprof"]).is_err());
    }

    #[test]
    fn spaces_around_the_values_of_a_list_are_ignored() {
        let words = ["jprof", "agent", "--output-dir=a", "--event=cpu, Wall\n", "--cgroup=/a, /b"];
        let Some(Command::Linux(LinuxCommand::Agent(agent))) = Arguments::parse_from(words).command
        else {
            panic!()
        };
        assert_eq!(agent.events.all(), [Event::CPU, Event::WALL].into());
        assert_eq!(agent.cgroups, ["/a", "/b"].map(PathBuf::from));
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
