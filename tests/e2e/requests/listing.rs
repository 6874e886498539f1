//! Records a service, and reads what `report --slowest --json` says of that recording.

use std::{thread::sleep, time::Duration};

use jiff::Timestamp;
use jprof_tests::{Recording, Sandbox, Workload, jprof, rig::Agent, services::Service};
use serde_json::Value;

/// The most requests that `--slowest` takes.
const ALL: u32 = 10_000;

/// A request or a task, as jprof lists it.
pub struct Listed {
    /// In milliseconds since 1970.
    pub start: f64,
    pub millis: f64,
    /// The method and the pattern. It is unknown if the entry has the name of a task or a span, or
    /// only the method.
    pub route: Option<String>,
    pub trace_id: Option<String>,
    pub json: Value,
}

impl Listed {
    /// Fails unless the causes are in order of size, and add up to the length.
    fn new(json: &Value) -> Self {
        let text = |name: &str| json[name].as_str().map(String::from);
        let start: Timestamp = json["start"].as_str().unwrap().parse().unwrap();
        let millis = json["duration_ms"].as_f64().unwrap();
        let causes = json["causes"].as_array().unwrap();
        let parts = Vec::from_iter(causes.iter().map(|it| it["ms"].as_f64().unwrap()));
        assert!(parts.is_sorted_by(|a, b| a >= b), "the largest cause must be first: {json}");
        let sum: f64 = parts.iter().sum();
        assert!((sum - millis).abs() < 0.01, "the causes add up to {sum} ms: {json}");
        Self {
            start: start.as_microsecond() as f64 / 1e3,
            millis,
            route: text("route").filter(|it| it.starts_with("GET /")),
            trace_id: text("trace_id"),
            json: json.clone(),
        }
    }

    /// Returns a field of the largest cause, or an empty text if that is unknown.
    pub fn main_cause(&self, field: &str) -> &str {
        self.json["causes"][0][field].as_str().unwrap_or_default()
    }
}

/// Records every event while `work` runs. Returns its result, and all that jprof lists.
pub fn record<T>(workload: &Workload, work: impl FnOnce() -> T) -> (T, Vec<Listed>) {
    record_events(workload, "all", work)
}

pub fn record_events<T>(
    workload: &Workload,
    events: &str,
    work: impl FnOnce() -> T,
) -> (T, Vec<Listed>) {
    record_in(&Sandbox::create(), workload, events, work)
}

/// Leaves the recording in the sandbox, as `app.jfr`.
pub fn record_in<T>(
    sandbox: &Sandbox,
    workload: &Workload,
    events: &str,
    work: impl FnOnce() -> T,
) -> (T, Vec<Listed>) {
    let file = sandbox.path("app.jfr");
    let mut recording = Recording::start(jprof(&format!(
        "-p {} -e {events} -o {}",
        workload.pid(),
        file.display()
    )));
    recording.catch_up();
    let result = work();
    recording.stop();
    (result, slowest(sandbox, "app.jfr"))
}

/// Does as [`record`] does, but with the agent, and while quick requests keep every core busy.
pub fn record_always_on<T>(service: &Service, work: impl FnOnce() -> T) -> (T, Vec<Listed>) {
    let sandbox = Sandbox::create();
    let load = service.full_load();
    let agent = Agent::recording_all(&service.workload, &sandbox.path("files"));
    // At first the agent has budget to spare, and so keeps more detail than it can keep up.
    sleep(Duration::from_secs(3));
    let result = work();
    let detached = agent.metric("jprof_hooks_detached_seconds_total");
    agent.stop();
    drop(load);
    println!("The hooks were detached for {detached:.1} s");
    assert!(detached > 0.0);
    (result, slowest(&sandbox, "files"))
}

fn slowest(sandbox: &Sandbox, input: &str) -> Vec<Listed> {
    let [text, notes] = sandbox.run(&format!("report {input} --slowest {ALL} --json"));
    print!("{notes}");
    let json: Value = serde_json::from_str(&text).expect(&text);
    json["requests"].as_array().expect(&text).iter().map(Listed::new).collect()
}
