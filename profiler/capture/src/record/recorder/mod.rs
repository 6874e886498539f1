//! Samples a changing set of JVMs, and hands the samples over in rounds.
//!
//! [`Recorder`] loads the BPF programs and waits for their records. `intake` decides when records
//! are read and rounds are closed, and gives each record to its `recorded_jvm`. That routes it to
//! the part that deals with it, in `stacks`, `jvm_events`, `waits`, `memory`, `responses`, `replies`, `in_flight` or `stalls`. The parts
//! read the JVM through a `JvmReader`, and write to the open round through an `Output`.

mod clock;
mod early_end;
mod endpoints;
mod in_flight;
mod intake;
mod jvm_events;
mod maintenance;
mod memory;
mod notices;
mod plan;
mod recorded_jvm;
mod replies;
mod responses;
mod round;
mod stacks;
mod stalls;
#[cfg(test)]
mod tests;
mod ticks;
mod unsent;
mod waits;

use std::{
    collections::BTreeSet,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_model::{events::Event, samples::Labels};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::{intake::Intake, maintenance::Maintenance, notices::Notices};
pub use self::{
    intake::JvmId,
    plan::Plan,
    round::Round,
    waits::{Disclosure, DisclosurePolicy},
};
use crate::{
    bpf::{Sampler, SamplerError, Tables},
    hotspot::Jvm,
    record::events::source,
    target::process::Process,
};

/// The kernel wakes jprof when a sample has new code, but not twice in quick succession, and not
/// for a library that has taken another's addresses. While either is likely, samples wait in the
/// ring buffer for at most this long.
const SHORT_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// At other times samples wait for up to this long, since reading many at once costs far less for
/// each.
const LONG_POLL_INTERVAL: Duration = Duration::from_millis(400);

pub struct Recorder {
    pub notices: Notices,
    intake: Intake<Sampler, Tables>,
    maintenance: Maintenance,
    /// The events that are left out, with a notice, of a JVM that cannot give them.
    optional: BTreeSet<Event>,
    /// The optional events that no JVM has been set up for yet. Batches do not list them.
    unavailable: BTreeSet<Event>,
}

/// Totals since the recorder was made.
pub struct Counts {
    /// The stacks that the kernel has walked.
    pub samples: u64,
    /// The stacks that were walked a second time, in userspace.
    pub walked_again: u64,
    /// The samples for which the ring buffer had no room, or no room for their frames.
    pub lost: u64,
    pub failed_map_updates: u64,
}

impl Recorder {
    /// Loads the BPF programs. Sampling begins with [`Self::start`].
    pub fn new(mut plan: Plan) -> Result<Self, SamplerError> {
        let mut notices = Notices::default();
        plan.drop_unsupported_events(&mut notices);
        let (sampler, tables) = Sampler::load(plan.sampler_options())?;
        let needing_set_up = plan.optional.iter().filter(|it| source(**it).set_up.is_some());
        Ok(Self {
            notices,
            intake: Intake::new(sampler, tables, &plan),
            maintenance: Maintenance::new(),
            unavailable: needing_set_up.copied().collect(),
            optional: plan.optional,
        })
    }

    /// Limits what is recorded of the processes that keep a JVM from its CPUs.
    pub fn set_disclosure_policy(&mut self, policy: DisclosurePolicy) {
        self.intake.shared.rivals.policy = Some(policy);
    }

    /// Begins sampling. All threads of the JVMs that have been added are known when this returns.
    pub fn start(&mut self) -> Result<(), SamplerError> {
        self.intake.restart_clocks();
        self.intake.source.start()?;
        // A thread that woke before the first scan would show nothing of the wait that it was in.
        self.intake.look_for_waits();
        Ok(())
    }

    /// Starts sampling a JVM. The samples of JVMs with the same labels go into one batch.
    pub fn add(
        &mut self,
        process: Arc<Process>,
        jvm: Jvm,
        labels: Labels,
    ) -> Result<JvmId, SamplerError> {
        self.intake.add(process, jvm, labels)
    }

    pub fn relabel(&mut self, id: JvmId, labels: Labels) {
        if let Some(jvm) = self.intake.jvms.get_mut(&id) {
            jvm.labels = labels.into();
        }
    }

    /// Installs what each event needs in a JVM, such as probes. One event's failure does not
    /// affect the others. Returns the failures of the events that are not optional.
    pub fn set_up_events(&mut self, id: JvmId) -> Vec<(Event, anyhow::Error)> {
        let mut failures = Vec::new();
        let Intake { source: sampler, maps, shared, jvms, .. } = &mut self.intake;
        let Some(jvm) = jvms.get_mut(&id) else { return failures };
        for &event in shared.round.events() {
            let Some(set_up) = source(event).set_up else { continue };
            match jvm.events.install(event, set_up, &mut jvm.reader, sampler, maps) {
                Ok(()) => {
                    self.unavailable.remove(&event);
                }
                Err(error) if self.optional.contains(&event) => {
                    let pid = jvm.reader.pid();
                    self.notices
                        .add(format!("{} is left out for process {pid}: {error}", event.name));
                }
                Err(error) => failures.push((event, error)),
            }
        }
        failures
    }

    /// Stops sampling a JVM, reads its last samples, and frees all that was kept for it.
    pub fn remove(&mut self, id: JvmId) {
        self.intake.remove(id);
    }

    /// Removes the kernel's unwind rules for JVMs and libraries that are gone. This can read all
    /// of the kernel's rules, so call it rarely.
    pub fn drop_orphaned_rules(&mut self) {
        if let Some(owners) = self.intake.take_remaining_rule_owners() {
            self.intake.maps.keep_rules_of(&owners);
        }
    }

    pub fn counts(&self) -> Counts {
        let Intake { source, maps, shared, .. } = &self.intake;
        Counts {
            samples: shared.samples,
            walked_again: shared.unwinder.walked_again,
            lost: source.lost() + shared.round.lost_stacks(),
            failed_map_updates: maps.failed_updates,
        }
    }

    /// Returns for how long the hooks that only slow work needs have been detached in all.
    pub fn detached_time(&self) -> Duration {
        self.intake.source.detached_time()
    }

    /// Returns the addresses of the nmethods that have been in a sample of any JVM.
    pub fn sampled_nmethods(&self) -> Vec<u64> {
        self.intake.jvms.values().flat_map(|jvm| jvm.reader.sampled_nmethods()).collect()
    }

    pub fn jvm_count(&self) -> usize {
        self.intake.jvms.len()
    }

    /// Waits for a short time, and no longer than `limit`. Then reads the waiting samples, and
    /// removes the JVMs that have ended. Returns whether `stop` is readable.
    pub fn wait(&mut self, stop: &impl AsFd, limit: Duration) -> bool {
        let Some(exited) = self.poll(stop.as_fd(), limit) else { return true };
        self.catch_up(exited);
        false
    }

    /// Does the periodic work that is due, and then sleeps until there is more to do. Returns the
    /// JVMs whose processes have exited, or `None` if `stop` is readable.
    fn poll(&mut self, stop: BorrowedFd<'_>, limit: Duration) -> Option<Vec<JvmId>> {
        let limit = limit.min(self.intake.look_for_waits());
        self.maintenance.trim_caches_if_due(&mut self.intake);
        let Intake { source, shared, jvms, .. } = &mut self.intake;
        let exits = jvms.values().map(|jvm| jvm.reader.process.as_fd());
        let descriptors = [stop, Sampler::as_fd(source)].into_iter().chain(exits);
        let mut polled =
            Vec::from_iter(descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let longest = if shared.polls_soon { SHORT_POLL_INTERVAL } else { LONG_POLL_INTERVAL };
        let timeout = limit.min(longest);
        let began = Instant::now();
        // A signal makes this fail, and then makes `stop` readable for the next call.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        if is_ready(&polled[0]) {
            return None;
        }
        let exited = jvms.keys().zip(&polled[2..]).filter(|(_, fd)| is_ready(fd));
        let exited = exited.map(|(id, _)| *id).collect();
        shared.polls_soon = shared.effort.follows_wake_ups && began.elapsed() < timeout;
        Some(exited)
    }

    /// Reads the waiting records, and then removes the JVMs in `ended` and those that have called
    /// `exec`.
    fn catch_up(&mut self, mut ended: Vec<JvmId>) {
        self.intake.take_waiting_records();
        self.maintenance.review_if_due(&mut self.intake, &mut self.notices);
        for (id, jvm) in self.intake.jvms.iter().filter(|(_, jvm)| jvm.reader.is_replaced()) {
            let pid = jvm.reader.pid();
            self.notices
                .add(format!("process {pid} has called exec, so the JVM that was in it is gone"));
            ended.push(*id);
        }
        ended.into_iter().for_each(|id| self.remove(id));
    }

    /// Returns whether the round is old or large enough to be ended.
    pub fn is_round_due(&self) -> bool {
        self.intake.shared.round.is_due()
    }

    pub fn end_round(&mut self) -> Round {
        self.intake.end_round(&self.unavailable)
    }

    /// Takes the batches of the services with slow requests out of the round, if they are due.
    pub fn end_early_batches(&mut self) -> Option<Round> {
        self.intake.end_early_batches(&self.unavailable)
    }

    /// Stops all sampling, and ends the last round.
    pub fn stop(&mut self) -> Round {
        self.intake.stop(&self.unavailable)
    }
}
