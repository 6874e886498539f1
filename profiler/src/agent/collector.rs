//! Takes samples in, and ends a window for each service at each interval.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, TryRecvError},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow, bail};

use super::{Labels, SERVICE_NAME, delivery::Window, discovery::Change, metrics::Metrics};
use crate::{
    hotspot::Jvm,
    process::{Pid, Process},
    profile::Event,
    recorder::{Destination, JvmId, Recorder},
    symbolize::ProfileBuilder,
};

/// JVMs with the same labels share a profile: a server could take two for copies of one.
#[derive(Default)]
struct Services {
    labels: HashMap<JvmId, Arc<Labels>>,
    builders: HashMap<(Arc<Labels>, Event), ProfileBuilder>,
}

impl Destination for Services {
    fn builder(&mut self, jvm: JvmId, event: Event) -> &mut ProfileBuilder {
        self.builders.entry((self.labels[&jvm].clone(), event)).or_default()
    }
}

pub struct Collector {
    recorder: Recorder,
    changes: Receiver<Change>,
    services: Services,
    running: HashMap<Pid, JvmId>,
    metrics: Arc<Metrics>,
}

impl Collector {
    pub fn new(recorder: Recorder, changes: Receiver<Change>, metrics: Arc<Metrics>) -> Self {
        Self { recorder, changes, services: Services::default(), running: HashMap::new(), metrics }
    }

    pub fn run(
        mut self,
        interval: Duration,
        stop: &impl AsFd,
        windows: SyncSender<Window>,
    ) -> Result<()> {
        self.recorder.sampler.start()?;
        log::info!("sampling, with a profile every {}", humantime::format_duration(interval));
        let mut is_stopping = false;
        while !is_stopping {
            let (start, began) = (SystemTime::now(), Instant::now());
            while let Some(left) = interval.checked_sub(began.elapsed()).filter(|_| !is_stopping) {
                self.metrics.note_progress();
                is_stopping = self.recorder.wait(stop, left, &mut self.services);
                self.apply_changes()?;
                self.recorder.notices.take().iter().for_each(|notice| log::warn!("{notice}"));
            }
            if is_stopping {
                self.recorder.stop(&mut self.services);
            } else {
                self.recorder.settle(&mut self.services);
            }
            let totals = [
                (&self.metrics.lost, self.recorder.sampler.lost()),
                (&self.metrics.map_errors, self.recorder.failed_map_updates()),
            ];
            for (counter, total) in totals {
                counter.inc_by(total.saturating_sub(counter.get()));
            }
            let window = Window {
                start,
                duration: began.elapsed(),
                period: self.recorder.sampler.period(),
                builders: std::mem::take(&mut self.services.builders),
            };
            windows.send(window).map_err(|_| anyhow!("delivery has stopped; report this"))?;
            self.recorder.drop_orphaned_rules();
        }
        Ok(())
    }

    fn apply_changes(&mut self) -> Result<()> {
        loop {
            match self.changes.try_recv() {
                Ok(Change::Found { process, jvm, labels }) => self.add(process, *jvm, labels),
                Ok(Change::Relabelled(pid, labels)) => {
                    self.services
                        .labels
                        .extend(self.running.get(&pid).map(|id| (*id, labels.into())));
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
        let (pid, version) = (process.pid(), jvm.version);
        jvm.lacks.iter().for_each(|lack| log::warn!("process {pid}: {lack}"));
        match self.recorder.add(process, jvm) {
            Ok(id) => {
                log::info!("profiling process {pid} (JDK {version}) as {:?}", labels[SERVICE_NAME]);
                self.services.labels.insert(id, Arc::new(labels));
                self.running.insert(pid, id);
                if let Err(error) = self.recorder.probe_allocations(id) {
                    self.metrics.attach_errors.inc();
                    log::warn!("cannot profile the allocations of process {pid}: {error}");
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
        self.recorder.remove(id, &mut self.services);
        self.services.labels.remove(&id);
        log::info!("process {pid} is no longer profiled");
    }
}
