//! Tests `jprof agent`.

mod always_on;
mod destinations;
mod discovery;
mod events;
mod faults;
mod fleet;
mod folder;
mod kubernetes;
mod naming;
mod otlp;
mod pyroscope;
mod soak;
mod spans;
mod traces;

use jprof_tests::{
    Profile,
    rig::{Agent, Cgroup, Receiver},
};

/// Starts an agent that watches a new cgroup and pushes to a new mock server.
pub fn start_pushing_agent(arguments: &str) -> (Cgroup, Receiver, Agent) {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let arguments = format!("--pyroscope-url {} {arguments}", receiver.url());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    (cgroup, receiver, agent)
}

/// Checks that most samples are in `Split.work`. Pushed profiles have slashes in class names, as
/// those of Pyroscope's Java SDK do.
#[track_caller]
pub fn expect_work(profile: &Profile) {
    profile.expect(50.0, "are in Split.work", |sample| {
        sample.root() == "java/lang/Thread.run" && sample.has("Split.work")
    });
}
