//! `jprof agent`.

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

use jprof_tests::{
    Profile,
    rig::{Agent, Cgroup, Receiver},
};

/// An agent that pushes to a strict receiver, and the cgroup that it watches.
pub fn start_pushing_agent(arguments: &str) -> (Cgroup, Receiver, Agent) {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let arguments = format!("--pyroscope-url {} {arguments}", receiver.url());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    (cgroup, receiver, agent)
}

/// Of `Split`, in the Java SDK's spelling.
#[track_caller]
pub fn expect_work(profile: &Profile) {
    profile.expect(50.0, "are in Split.work", |sample| {
        sample.root() == "java/lang/Thread.run" && sample.has("Split.work")
    });
}
