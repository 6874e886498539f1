//! The options of the commands that read stored profiles.

use std::path::PathBuf;

use jprof_report::{
    filter::{Criteria, Moment, Pattern, RequestId},
    formats::Format,
    registry,
};

use super::choices::{
    EventChoice, EventChoices, OutputArguments, PatternArguments, event_parser, format_parser,
};

/// Summarize, filter, merge or convert stored profiles
///
/// It reads JFR files of jprof, the JDK and async-profiler, pprof, collapsed stacks and jprof's
/// flame graphs, and needs no root.
///
/// Examples:
///   jprof report app.jfr
///   jprof report app.jfr --causes
///   jprof report app.jfr --slowest 5
///   jprof report app.jfr --route 'GET /pay' --slowest 5 --json
///   jprof report app.jfr --trace 4bf92f3577b34da6a3ce929d0e0e4736
///   jprof report app.jfr -e wall --from 12.5s --to 14s --thread http- -o spike.html
///   jprof report /var/lib/jprof --service shop --from 14:03 --to 14:05 --causes
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
#[command(group = clap::ArgGroup::new("requests").multiple(true))]
pub struct ReportArguments {
    /// Files or folders, which are merged, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub outputs: OutputArguments,

    /// Keep only what happened from this time on: an offset from the start such as 2.5s, a local time
    /// such as 14:03:20, or RFC 3339. Only JFR files keep the time of each sample
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<Moment>,

    /// Keep only what happened before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<Moment>,

    /// Group the slow requests by cause and culprit, in place of the summary
    #[arg(long, group = "requests", conflicts_with_all = ["slowest", "trace"])]
    pub causes: bool,

    /// List the slowest requests, each with its main cause, in place of the summary
    #[arg(long, value_name = "N", group = "requests", value_parser = request_count, allow_negative_numbers = true)]
    pub slowest: Option<usize>,

    /// What counts as slow: list only requests that took longer. By itself, list up to 20
    /// [default: 250ms for --causes and for tasks]
    #[arg(long, value_name = "TIME", group = "requests", value_parser = slow_nanos, allow_hyphen_values = true)]
    pub slower_than: Option<u64>,

    /// Keep only the request with this id from --slowest, this trace id, or this value in its
    /// logging context. Without -o, list what it ran and waited for, in order of time
    #[arg(long, value_name = "ID", group = "requests")]
    pub trace: Option<RequestId>,

    /// Print the requests of --causes, --slowest or --trace as JSON, on standard output
    #[arg(long, requires = "requests")]
    pub json: bool,

    #[command(flatten)]
    pub choice: ChoiceArguments,
}

/// Rank what changed between two stored profiles
///
/// Examples:
///   jprof diff before.jfr after.jfr
///   jprof diff before.jfr after.jfr -e alloc -o diff.html
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
#[command(mut_arg("outputs", |it| it.help("Where to write: a .html, .pb.gz, .pprof, .collapsed or .folded file, or - for standard output. Repeatable")))]
#[command(mut_arg("format", |it| it.value_parser(format_parser(&formats_for_differences()))))]
pub struct DiffArguments {
    /// The file or folder from before the change, of any kind that `jprof report` reads
    pub before: PathBuf,

    /// The file or folder from after the change
    pub after: PathBuf,

    #[command(flatten)]
    pub outputs: OutputArguments,

    #[command(flatten)]
    pub choice: ChoiceArguments,
}

#[derive(Debug, clap::Args)]
pub struct ChoiceArguments {
    /// Keep only this event. Collapsed stacks without a header are taken to hold this event.
    /// Repeatable [default: every event in the files]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',', ignore_case = true, value_parser = event_parser(false))]
    events: Vec<EventChoice>,

    /// Keep only this service, as the agent names it. Repeatable
    #[arg(long = "service", value_name = "NAME")]
    services: Vec<String>,

    /// Keep only this pod, as NAME or NAMESPACE/NAME, of the agent's JFR files. Repeatable
    #[arg(long = "pod", value_name = "NAME")]
    pods: Vec<String>,

    /// Keep only requests whose route, such as 'GET /orders/{id}', contains a match of this regular
    /// expression. Repeatable
    #[arg(long = "route", value_name = "RE")]
    routes: Vec<Pattern>,

    #[command(flatten)]
    patterns: PatternArguments,
}

impl ChoiceArguments {
    pub fn criteria(&self) -> Criteria {
        let events =
            if self.events.contains(&EventChoice::All) { [].into() } else { self.events.named() };
        let services = self.services.iter().map(|name| name.trim().into()).collect();
        // Kubernetes has only names in lower case.
        let pods =
            self.pods.iter().map(|name| name.trim().trim_end_matches('/').to_lowercase()).collect();
        Criteria { events, services, pods, routes: self.routes.clone(), ..self.patterns.criteria() }
    }
}

fn request_count(text: &str) -> Result<usize, &'static str> {
    let count = text.trim().parse().ok().filter(|count| (1..=10_000).contains(count));
    count.ok_or("give a number of requests from 1 to 10000, such as 5")
}

fn slow_nanos(text: &str) -> Result<u64, &'static str> {
    let nanos =
        jprof_report::duration::parse_option(text).and_then(|it| it.as_nanos().try_into().ok());
    nanos.ok_or("give a time, such as 250ms or 2s")
}

fn formats_for_differences() -> Vec<&'static Format> {
    registry::ALL.into_iter().filter(|format| format.write_difference.is_some()).collect()
}
