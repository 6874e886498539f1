//! The options of `jprof agent`. Each can also be given as an environment variable.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{
    ArgGroup,
    builder::{BoolishValueParser, PathBufValueParser},
};
use jprof_model::Pid;
use jprof_report::formats::{Format, pyroscope::MAX_LABEL_VALUE_BYTES};
use url::Url;

use super::{
    access::{OtlpAccess, PyroscopeAccess, TracesAccess},
    choices::{
        AppArguments, ContextArguments, EventChoice, alloc_interval, event_parser, format_parser,
    },
    duration, frequency, pid,
    trimmed::Trimmed,
};

/// The longest name of a label that Pyroscope takes.
const MAX_LABEL_NAME_BYTES: usize = 1024;

/// Profile every JVM on this host, continuously, into traces, Pyroscope, OTLP or a folder
///
/// Examples:
///   sudo jprof agent --traces-url http://localhost:4318
///   sudo jprof agent --pyroscope-url http://localhost:4040
///   sudo jprof agent --output-dir profiles --cgroup /system.slice
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment, group = ArgGroup::new("destination").required(true).multiple(true))]
#[command(mut_arg("keys", |it| it.env("JPROF_CONTEXT")))]
#[command(mut_arg("prefixes", |it| it.env("JPROF_APP")))]
pub struct AgentArguments {
    /// The OTLP/HTTP receiver of your traces, such as http://localhost:4318. Each slow request is
    /// explained in its own trace. This turns on the events that it needs
    #[arg(long, env = "JPROF_TRACES_URL", hide_env_values = true, value_name = "URL", value_parser = url, group = "destination")]
    pub traces_url: Option<Url>,

    /// What counts as a slow request, for traces and for /metrics. Without traces, this turns on
    /// the metrics of slow requests [default: 250ms]
    #[arg(long, env = "JPROF_SLOWER_THAN", value_name = "TIME", value_parser = slow_time)]
    pub slower_than: Option<Duration>,

    /// The Pyroscope server to push to, such as http://localhost:4040
    #[arg(long, env = "JPROF_PYROSCOPE_URL", hide_env_values = true, value_name = "URL", value_parser = url, group = "destination")]
    pub pyroscope_url: Option<Url>,

    /// The OTLP/HTTP receiver to export to, such as http://localhost:4318. Headers come from
    /// OTEL_EXPORTER_OTLP_HEADERS. It must speak the alpha profiles of protocol 1.10 or 1.11
    #[arg(long, env = "JPROF_OTLP_URL", hide_env_values = true, value_name = "URL", value_parser = url, group = "destination")]
    pub otlp_url: Option<Url>,

    /// A folder to write a file to, for each service and interval. Under sudo, one that you
    /// can write to yourself
    #[arg(long, env = "JPROF_OUTPUT_DIR", value_name = "DIR", group = "destination")]
    pub output_dir: Option<PathBuf>,

    /// The format of the files in --output-dir
    #[arg(long, env = "JPROF_FORMAT", ignore_case = true, value_parser = format_parser(&Format::FOR_AGENT), default_value = "pprof")]
    pub format: &'static Format,

    /// The most disk space that jprof's files in --output-dir may take. The oldest are deleted
    #[arg(long, env = "JPROF_OUTPUT_DIR_LIMIT", value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub output_dir_limit: u64,

    /// Profile only this process. Repeatable
    #[arg(short, long = "pid", env = "JPROF_PID", value_name = "PID", value_delimiter = ',', value_parser = pid)]
    pub pids: Vec<Pid>,

    /// Profile only processes in or below this cgroup, such as /system.slice. Repeatable
    #[arg(long = "cgroup", env = "JPROF_CGROUP", value_name = "PATH", value_delimiter = ',', value_parser = Trimmed(PathBufValueParser::new()))]
    pub cgroups: Vec<PathBuf>,

    /// Samples for each second of CPU time, for cpu and wall [default: 19]
    #[arg(short = 'F', long, env = "JPROF_FREQUENCY", value_name = "HZ", value_parser = frequency)]
    pub frequency: Option<u32>,

    /// What to measure. Repeatable
    #[arg(
        short,
        long = "event",
        env = "JPROF_EVENT",
        value_name = "EVENT",
        value_delimiter = ',',
        value_parser = event_parser(true),
        ignore_case = true,
        default_value = "cpu"
    )]
    pub events: Vec<EventChoice>,

    /// Bytes for each sample of memory, such as 64k. The Java heap gives at most one for each TLAB,
    /// and jprof writes nothing to the JVM to change that [default: 512k, and 64k for native memory]
    #[arg(long, env = "JPROF_ALLOC_INTERVAL", value_name = "SIZE", value_parser = alloc_interval)]
    pub alloc_interval: Option<u32>,

    /// How much time each profile covers
    #[arg(long, env = "JPROF_INTERVAL", value_name = "TIME", default_value = "15s", value_parser = interval)]
    pub interval: Duration,

    /// A label for every profile. Repeatable
    #[arg(long = "label", env = "JPROF_LABEL", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<(String, String)>,

    /// Push thread names as labels. Each name makes a series of its own
    #[arg(long, env = "JPROF_THREAD_LABELS", value_parser = Trimmed(BoolishValueParser::new()))]
    pub thread_labels: bool,

    /// Push each sample's route, and its span's id and name, so that a route or a trace can lead to its profile
    #[arg(long, env = "JPROF_SPANS", value_parser = Trimmed(BoolishValueParser::new()))]
    pub spans: bool,

    /// Like --spans, and over OTLP also send the trace id, as a link. Pyroscope before 2.1 would make a series of each trace
    #[arg(long, env = "JPROF_OTLP_LINKS", value_parser = Trimmed(BoolishValueParser::new()))]
    pub otlp_links: bool,

    #[command(flatten)]
    pub context: ContextArguments,

    #[command(flatten)]
    pub app: AppArguments,

    /// Write each JVM's DebugNonSafepoints flag, so that what it compiles from then on records its
    /// inlining and lines between safepoints too. Code that is already compiled gains nothing, and the flag stays set
    #[arg(long, env = "JPROF_DEBUG_NON_SAFEPOINTS", value_parser = Trimmed(BoolishValueParser::new()))]
    pub debug_non_safepoints: bool,

    /// Serve /healthz, /readyz and /metrics here. A bare port is on loopback
    #[arg(long, env = "JPROF_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,

    /// In a pod: label JVMs by the pods of this node
    #[arg(long, env = "JPROF_KUBERNETES_NODE", value_name = "NAME", value_parser = node)]
    pub kubernetes_node: Option<String>,

    /// Profile only pods with the annotation profiles.grafana.com/java.enabled: "true"
    #[arg(long, env = "JPROF_OPT_IN", value_parser = Trimmed(BoolishValueParser::new()))]
    pub opt_in: bool,

    /// The most bytes to keep for each server that is unreachable. Past that, the service with the most loses its oldest
    #[arg(long, env = "JPROF_QUEUE_LIMIT", value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    pub queue_limit: u64,

    #[command(flatten)]
    pub(super) pyroscope_access: PyroscopeAccess,

    #[command(flatten)]
    pub(super) otlp_access: OtlpAccess,

    #[command(flatten)]
    pub(super) traces_access: TracesAccess,
}

fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("give a URL that begins with http:// or https://")
}

fn node(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    if is_plain && !name.is_empty() {
        Ok(name)
    } else {
        Err("give the name that `kubectl get nodes` shows")
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    bytes.filter(|bytes| *bytes > 0).ok_or("give a size above zero, such as 500MiB")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    // Pyroscope refuses a profile that began over an hour ago.
    let allowed = Duration::from_secs(1)..=Duration::from_secs(30 * 60);
    duration(text).ok().filter(|time| allowed.contains(time)).ok_or("give a time from 1s to 30m")
}

fn slow_time(text: &str) -> Result<Duration, &'static str> {
    // The kernel reports no quicker response.
    let time = duration(text).ok().filter(|time| *time >= Duration::from_millis(100));
    time.ok_or("give a time of 100ms or more, such as 500ms or 2s")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').map(|(name, value)| (name.trim(), value.trim())).unwrap_or_default();
    let is_portable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !name.starts_with("__");
    let fits = (1..=MAX_LABEL_NAME_BYTES).contains(&name.len())
        && (1..=MAX_LABEL_VALUE_BYTES).contains(&value.len());
    if is_portable && fits {
        Ok((name.into(), value.into()))
    } else {
        Err(
            "give NAME=VALUE, with a name of letters, digits and _ that begins with no digit or __, and a value of up to 2,048 bytes",
        )
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase();
    match text.trim_start_matches("localhost").trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => {
            text.parse().or(Err("give a port, such as 9464, or an address, such as 0.0.0.0:9464"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_explicit_address_leaves_loopback() {
        for text in ["9464", ":9464", "localhost:9464", "127.0.0.1:9464", "[::1]:9464"] {
            assert!(address(text).unwrap().ip().is_loopback(), "{text}");
        }
        assert!(address("0.0.0.0:9464").unwrap().ip().is_unspecified());
        assert!(address("everywhere").is_err());
    }

    #[test]
    fn a_label_is_refused_unless_every_server_takes_it() {
        assert_eq!(label(" env = a=b "), Ok(("env".into(), "a=b".into())));
        for text in ["env", "env=", "=a", "1a=b", "a.b=c", "__name__=x"] {
            assert!(label(text).is_err(), "{text}");
        }
    }
}
