//! Plants every kind of incident in a set-up, and checks the cause and the culprit that jprof names.

mod planting;
mod table;

use std::{
    io::{self, Write},
    thread::sleep,
    time::Duration,
};

use jprof_tests::{
    Browser, Sandbox,
    services::{Call, QUICK_PATH, setups::Setup},
};
use serde_json::{Value, json};

pub use self::planting::{Threads, cpus};
use self::{
    planting::{MILLIS, Scene},
    table::{INCIDENTS, Incident, Resource, Trouble},
};
use super::{
    listing::{Listed, record_always_on, record_in},
    traffic::{Sent, with_background},
};

/// In each set-up, jprof must be right about this share of the incidents, and wrong about none.
const PERCENT_RIGHT: usize = 90;
/// A request that was quicker than this has not suffered its incident.
const MIN_MILLIS: f64 = 100.0;
/// The number of round trips is an estimate, which may be off by this share.
const TRIPS_TOLERANCE: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Right,
    /// jprof has left out something that it should have named.
    Incomplete,
    /// jprof has blamed a request, a thread or a process that was innocent.
    Wrong,
}

/// Plants the incidents among a few quick requests, and records them by hand.
pub fn expect_culprits(setup: &Setup, threads: Threads) {
    expect_culprits_in(&Sandbox::create(), &Scene::new(setup, threads), setup);
}

/// Leaves the recording in the sandbox, and returns what was sent and what jprof lists.
fn expect_culprits_in(sandbox: &Sandbox, scene: &Scene, setup: &Setup) -> (Sent, Vec<Listed>) {
    let plant = || Sent { planted: plant_all(scene), others: Vec::new() };
    let work = || with_background(&scene.service, plant);
    let (sent, listed) = record_in(sandbox, &scene.service.workload, "all", work);
    expect_right(&sent.planted, &listed, scene, setup, |_, causes| &causes[0]);
    (sent, listed)
}

/// Plants the incidents while quick requests keep every core busy, and has the agent record them.
pub fn expect_culprits_from_agent(setup: &Setup, threads: Threads) {
    let scene = Scene::new(setup, threads);
    let (planted, listed) = record_always_on(&scene.service, || plant_all(&scene));
    let quick_route = setup.program.patterns.route(QUICK_PATH);
    expect_right(&planted, &listed, &scene, setup, |incident, causes| {
        // A request that computes shares the CPUs with the quick ones. It gets about half of one, so
        // its wait for them can truly be the longer part. Its computing must then come next.
        let (first, culprit) = (&causes[0], &causes[0]["culprits"][0]);
        let is_its_wait = incident.kinds == ["cpu"]
            && first["kind"] == "cpu-wait"
            && first["method"].as_str().is_some_and(|it| it.ends_with(incident.method))
            && (culprit.is_null()
                || quick_route.as_ref().is_some_and(|it| culprit["route"] == *it));
        &causes[usize::from(is_its_wait)]
    });
}

/// Plants the incidents, and has each browser go from the recording's page to their culprits.
pub fn expect_culprits_on_page(setup: &Setup, threads: Threads) {
    let (scene, sandbox) = (Scene::new(setup, threads), Sandbox::create());
    let (sent, listed) = expect_culprits_in(&sandbox, &scene, setup);
    let named = INCIDENTS.iter().zip(&sent.planted).filter_map(|(incident, call)| {
        let found = &find(&listed, call, setup)?.json;
        let is_right = judge(incident, &found["causes"][0], &scene, setup) == Verdict::Right;
        let id = found["trace_id"].as_str().or(found["id"].as_str());
        is_right.then(|| json!({"id": id, "culprits": incident.culprits}))
    });
    let planted = [("JPROF_TEST_PLANTED", Value::from_iter(named).to_string())];
    drop(scene);
    sandbox.run("report app.jfr -o app.html");
    for browser in [Browser::Chromium, Browser::Firefox] {
        browser.expect_passing(&sandbox, &["service"], &planted);
    }
}

fn plant_all(scene: &Scene) -> Vec<Call> {
    let plant = |incident| {
        sleep(Duration::from_millis(150));
        scene.plant(incident)
    };
    INCIDENTS.iter().map(plant).collect()
}

/// `pick` chooses the one among a request's causes that must be the planted one.
fn expect_right(
    planted: &[Call],
    listed: &[Listed],
    scene: &Scene,
    setup: &Setup,
    pick: impl for<'a> Fn(&Incident, &'a Value) -> &'a Value,
) {
    let verdicts = Vec::from_iter(INCIDENTS.iter().zip(planted).map(|(incident, call)| {
        assert!(call.millis >= MIN_MILLIS, "the request has not suffered: {call:?}");
        let found = find(listed, call, setup);
        let cause = found.map_or(&Value::Null, |it| pick(incident, &it.json["causes"]));
        let verdict = judge(incident, cause, scene, setup);
        println!(
            "{:12}{:11}{:5.0} ms  {}",
            incident.name,
            format!("{verdict:?}"),
            call.millis,
            cause["text"]
        );
        if verdict != Verdict::Right {
            println!("  {call:?}\n  {}", found.map_or(&Value::Null, |it| &it.json));
        }
        verdict
    }));
    let count = |verdict| verdicts.iter().filter(|it| **it == verdict).count();
    let [right, wrong] = [Verdict::Right, Verdict::Wrong].map(count);
    // The harness hides what `println!` prints in a test that passes.
    let (all, mut out) = (verdicts.len(), io::stdout().lock());
    writeln!(out, "{right} of {all} incidents are right, and {wrong} have a wrong culprit")
        .unwrap();
    assert!(wrong == 0 && right * 100 >= verdicts.len() * PERCENT_RIGHT);
}

/// Returns the entry whose times are closest to those of the call, if they are close and its labels fit.
fn find<'a>(listed: &'a [Listed], call: &Call, setup: &Setup) -> Option<&'a Listed> {
    let route = setup.program.patterns.route(&call.path);
    let trace = call.trace.map(|it| it.id());
    let error = |it: &&Listed| (it.start - call.start).abs() + (it.millis - call.millis).abs();
    let fits = |it: &&Listed| {
        error(it) <= call.millis / 4.0
            && (it.route.is_none() || it.route == route)
            && (it.trace_id.is_none() || it.trace_id == trace)
    };
    let rank = |it: &&Listed| (it.json["is_task"] == true, it.route.is_none(), error(it) as u64);
    listed.iter().filter(fits).min_by_key(rank)
}

fn judge(incident: &Incident, cause: &Value, scene: &Scene, setup: &Setup) -> Verdict {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let culprit = &cause["culprits"][0];
    let is_guilty = incident
        .culprits
        .iter()
        .any(|it| text(&culprit["method"]).ends_with(it) || culprit["process"] == *it);
    let export = setup.program.patterns.route(&format!("/export/{}-{MILLIS}", incident.name));
    let has_innocent_route = matches!(incident.trouble, Trouble::Exports(_) | Trouble::CpuLimit)
        && text(&culprit["route"]).starts_with("GET /")
        && export.is_some_and(|it| culprit["route"] != it);
    if !culprit.is_null() && (!is_guilty || has_innocent_route) {
        return Verdict::Wrong;
    }
    let resource = text(&cause["resource"]);
    let peer = resource.split(' ').next().unwrap_or_default();
    let has_resource = match incident.resource {
        Resource::Any => true,
        Resource::Database => peer == scene.service.database(),
        Resource::Supplier => peer == scene.service.supplier(),
        Resource::Archive => resource == scene.archive.to_string_lossy(),
        Resource::With(parts) => parts.iter().any(|it| resource.contains(it)),
    };
    let has_count = incident.trips_per_milli.is_none_or(|rate| {
        let ratio = cause["count"].as_f64().unwrap_or(0.0) / (rate * f64::from(MILLIS));
        (ratio - 1.0).abs() <= TRIPS_TOLERANCE
    });
    let is_right = incident.kinds.contains(&&*text(&cause["kind"]))
        && text(&cause["text"]).contains(incident.method)
        && (is_guilty || incident.culprits.is_empty())
        && has_resource
        && has_count;
    if is_right { Verdict::Right } else { Verdict::Incomplete }
}
