//! The recorder's periodic checks for changes that no record announces.

use std::time::{Duration, Instant};

use super::{clock::monotonic_nanos, intake::Intake, memory::NativeCallRate, notices::Notices};
use crate::{
    bpf::{Sampler, Tables, Trigger, highest_frequency},
    target::budget::cache::{self, Cache},
};

/// The limit for the cached names and unwind rules of all JVMs together.
const CACHE_BYTES: usize = 256 << 20;
const CACHE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often jprof looks for new CPUs, a lower limit on the sampling rate, and calls of `exec`.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

pub struct Maintenance {
    caches_checked: Instant,
    reviewed: Option<Instant>,
    native_calls: NativeCallRate,
}

impl Maintenance {
    pub fn new() -> Self {
        Self { caches_checked: Instant::now(), reviewed: None, native_calls: NativeCallRate::new() }
    }

    pub fn trim_caches_if_due(&mut self, intake: &mut Intake<Sampler, Tables>) {
        let libraries = &mut intake.shared.unwinder.libraries;
        if libraries.has_grown() || self.caches_checked.elapsed() >= CACHE_CHECK_INTERVAL {
            let mut tables = libraries.tables();
            let tables = tables.iter_mut().map(|it| it as &mut dyn Cache);
            let of_jvms = intake.jvms.values_mut().flat_map(|jvm| jvm.reader.caches());
            cache::fit(of_jvms.chain(tables).collect(), CACHE_BYTES);
            self.caches_checked = Instant::now();
        }
    }

    pub fn review_if_due(&mut self, intake: &mut Intake<Sampler, Tables>, notices: &mut Notices) {
        if self.reviewed.is_some_and(|it| it.elapsed() < REVIEW_INTERVAL) {
            return;
        }
        self.reviewed = Some(Instant::now());
        let Intake { source: sampler, maps, shared, jvms, .. } = intake;
        let now = monotonic_nanos();
        for jvm in jvms.values_mut().filter(|jvm| !jvm.is_quiet(now, shared)) {
            jvm.reader.check_for_exec();
        }
        notices.add_once(maps.last_failure.take().map(|cause| {
            format!("the kernel refused an update of jprof's maps: {cause}, so stacks can be cut or guessed; give jprof more memory")
        }));
        for jvm in jvms.values_mut() {
            jvm.events.trackers.prune(maps);
        }
        if sampler.has(Trigger::Native) {
            notices.add_once(self.native_calls.review(|| sampler.native_calls()));
        }
        if sampler.has(Trigger::Timer) {
            notices.add_once(highest_frequency().and_then(|it| shared.ticks.note_limit(it)));
        }
        let before = monotonic_nanos();
        match sampler.cover_new_cpus() {
            Ok(false) => {}
            Ok(true) => shared.ticks.started = before,
            Err(error) => {
                notices.add_once(Some(format!("cannot sample a CPU that has come online: {error}")))
            }
        }
    }
}
