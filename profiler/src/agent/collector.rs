//! The thread that takes samples in. It ends a round at the end of each interval, and in between
//! whenever the recorder says that one is due.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, TryRecvError},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use jiff::SignedDuration;
use jprof_capture::{
    hotspot::Jvm,
    record::recorder::{JvmId, Recorder},
    target::process::Process,
};
use jprof_model::Pid;

use super::{Labels, SERVICE_NAME, discovery::Change, metrics::Metrics};
use crate::pipeline::{EndedRound, Ending};

pub struct Collector {
    recorder: Recorder,
    changes: Receiver<Change>,
    running: HashMap<Pid, JvmId>,
    metrics: Arc<Metrics>,
}

impl Collector {
    pub fn new(recorder: Recorder, changes: Receiver<Change>, metrics: Arc<Metrics>) -> Self {
        Self { recorder, changes, running: HashMap::new(), metrics }
    }

    /// Samples until `stop` is readable, and then sends the last round.
    pub fn run(
        mut self,
        interval: Duration,
        stop: &impl AsFd,
        rounds: SyncSender<EndedRound>,
    ) -> Result<()> {
        self.recorder.start()?;
        log::info!("sampling, with a profile every {}", interval_text(interval));
        let send = |round, ending| {
            rounds
                .send(EndedRound { round, ending })
                .map_err(|_| anyhow!("delivery has stopped; report this"))
        };
        let mut is_stopping = false;
        while !is_stopping {
            let began = Instant::now();
            while let Some(left) = interval.checked_sub(began.elapsed()).filter(|_| !is_stopping) {
                self.metrics.record_heartbeat();
                if self.recorder.is_round_due() {
                    send(self.recorder.end_round(), Ending::Round)?;
                } else if let Some(batches) = self.recorder.end_early_batches() {
                    send(batches, Ending::Early)?;
                }
                is_stopping = self.recorder.wait(stop, left);
                self.apply_changes()?;
                let (counter, time) =
                    (&self.metrics.detached_seconds, self.recorder.detached_time());
                counter.inc_by((time.as_secs_f64() - counter.get()).max(0.0));
                self.recorder.notices.take().iter().for_each(|notice| log::warn!("{notice}"));
            }
            let round = if is_stopping { self.recorder.stop() } else { self.recorder.end_round() };
            let counts = self.recorder.counts();
            for (counter, total) in [
                (&self.metrics.lost, counts.lost),
                (&self.metrics.map_errors, counts.failed_map_updates),
            ] {
                counter.inc_by(total.saturating_sub(counter.get()));
            }
            send(round, Ending::Interval)?;
            self.recorder.drop_orphaned_rules();
        }
        Ok(())
    }

    fn apply_changes(&mut self) -> Result<()> {
        loop {
            match self.changes.try_recv() {
                Ok(Change::Found { process, jvm, labels }) => self.add(process, *jvm, labels),
                Ok(Change::Relabelled(pid, labels)) => {
                    if let Some(id) = self.running.get(&pid) {
                        self.recorder.relabel(*id, labels);
                    }
                }
                Ok(Change::Gone(pid)) => self.remove(pid),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => bail!("discovery has stopped; report this"),
            }
        }
        self.metrics.jvms.set(self.recorder.jvm_count() as i64);
        Ok(())
    }

    fn add(&mut self, process: Arc<Process>, jvm: Jvm, labels: Labels) {
        let pid = process.pid();
        let version = jvm.version;
        jvm.limitations.iter().for_each(|limitation| log::warn!("process {pid}: {limitation}"));
        let service = labels[SERVICE_NAME].clone();
        // JVMs with the same labels share a profile, since a server could mistake two such profiles for duplicates.
        match self.recorder.add(process, jvm, labels) {
            Ok(id) => {
                log::info!("profiling process {pid} (JDK {version}) as {service:?}");
                self.running.insert(pid, id);
                for (event, error) in self.recorder.set_up_events(id) {
                    self.metrics.attach_errors.inc();
                    log::warn!("cannot profile {} in process {pid}: {error}", event.name);
                }
            }
            Err(error) => {
                self.metrics.attach_errors.inc();
                log::warn!("cannot profile process {pid}: {error}");
            }
        }
    }

    fn remove(&mut self, pid: Pid) {
        let Some(id) = self.running.remove(&pid) else { return };
        self.recorder.remove(id);
        log::info!("process {pid} is no longer profiled");
    }
}

/// Returns text such as `15s` or `1m 30s`, in ASCII.
fn interval_text(interval: Duration) -> String {
    let interval = SignedDuration::try_from(interval).unwrap_or(SignedDuration::MAX);
    format!("{interval:#}").replace('µ', "u")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gives_the_interval_in_short_units() {
        let texts = [15_000_000, 90_000_000, 1_800_000_000, 1_500_250]
            .map(|micros| interval_text(Duration::from_micros(micros)));
        assert_eq!(texts, ["15s", "1m 30s", "30m", "1s 500ms 250us"]);
    }
}
