//! Tests which span labels and logging context the agent sends to a server.

use std::collections::HashSet;

use jprof_tests::{
    Jdk, LIBRARY_YEARS, Profile, Workload,
    rig::{Cgroup, Receiver, wait_until},
};

use super::start_pushing_agent;
use crate::spans::{SPANS, expected_name, true_spans};

/// Starts the `Spans` workload under the service name `traced`.
pub fn start_traced(cgroup: &Cgroup) -> Workload {
    let mut command =
        cgroup.around(&Jdk::newest().with_libraries(LIBRARY_YEARS[2], &format!("{SPANS} logback")));
    command.env("OTEL_SERVICE_NAME", "traced");
    Workload::start(command)
}

/// Discards the first push, in which the JVM is still loading its libraries. Then waits for enough
/// samples in spans that a few bad ones cannot fail a check, however busy the machine is.
pub fn wait_for_spans(receiver: &Receiver) {
    receiver.wait_for("traced", 1);
    receiver.clear_pushes();
    wait_until("spans had samples", || {
        receiver.profile_of("traced").only(|it| expected_name(it).is_some()).count() >= 200
    });
}

/// Checks that the samples in spans have the right values for `labels`. The workload logs a trace
/// id, a span id and a name for each span, and `labels` must name the last of those columns.
#[track_caller]
pub fn expect_labels(profile: &Profile, workload: &Workload, labels: &[&str]) {
    let ending =
        |line: &String| line.split(' ').skip(3 - labels.len()).collect::<Vec<_>>().join(" ");
    let truth: HashSet<String> = true_spans(workload).iter().map(ending).collect();
    profile.only(|it| expected_name(it).is_some()).expect(95.0, "have their span", |it| {
        truth.contains(&Vec::from_iter(labels.iter().map(|name| it.label(name))).join(" "))
            && Some(it.label("span_name")) == expected_name(it)
    });
}

/// The mock server also checks the labels: it refuses a trace id, and any label that Pyroscope
/// would not accept.
#[test]
fn span_ids_are_pushed_when_asked_for_and_values_are_bounded() {
    let (cgroup, receiver, agent) = start_pushing_agent("-e wall --spans --context tenant,x-id");
    let workload = start_traced(&cgroup);
    wait_for_spans(&receiver);
    receiver.wait_for("traced", 2);
    let (log, profile) = (agent.stop(), receiver.profile_of("traced"));
    expect_labels(&profile, &workload, &["span_id", "span_name"]);
    let values = |name| HashSet::<&str>::from_iter(profile.samples.iter().map(|it| it.label(name)));
    assert_eq!(values("tenant"), ["", "computes", "sleeps", "locks", "delegates"].into());
    assert!(
        values("x_id").len() <= 52
            && values("x_id").contains("[other]")
            && values("span_id").len() > 100
    );
    assert_eq!(log.matches("too many routes, span names or context values").count(), 1, "{log}");
}

#[test]
fn span_ids_are_written_to_files_but_not_pushed_by_default() {
    let folder = tempfile::tempdir().unwrap();
    let (cgroup, receiver, agent) =
        start_pushing_agent(&format!("-e wall --output-dir {}", folder.path().display()));
    let workload = start_traced(&cgroup);
    receiver.wait_for("traced", 3);
    agent.stop();
    receiver
        .profile_of("traced")
        .expect(100.0, "have only a state", |it| it.labels.keys().eq(["state"]));
    let mut files = Vec::from_iter(folder.path().read_dir().unwrap().map(|it| it.unwrap().path()));
    files.sort();
    expect_labels(
        &Profile::read(&files[files.len() - 2]),
        &workload,
        &["trace_id", "span_id", "span_name"],
    );
}
