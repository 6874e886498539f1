//! Time that threads wait for locks.

use super::{Definition, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words};
use crate::{
    hotspot::Jvm,
    process::Process,
    sampler::{Probe, Sampler, Tables},
};

pub static EVENT: Definition = Definition {
    name: "lock",
    aliases: &["locks"],
    help: "Time that threads wait for monitors and java.util.concurrent locks",
    is_in_all: true,
    unit: Unit::ThreadTime,
    has_class_leaf: true,
    instants: None,
    waits: Waits::Locks,
    set_up: Some(check),
    words: Words {
        total: "of waiting for locks",
        leaves: "Top locks by time",
        why_empty: "No thread had to wait for a lock",
        more_samples: None,
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "lock_samples",
        weight: "lock",
        period: "lock",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "mutex", types: ["contentions", "delay"] },
    jfr: JfrTypes { own: "jprof.LockSample", standard: Some(StandardType::Lock) },
};

pub fn check(
    process: &Process,
    jvm: &mut Jvm,
    _: &mut Sampler,
    _: &mut Tables,
) -> anyhow::Result<Vec<Probe>> {
    anyhow::ensure!(
        jvm.layout.lock.pending_monitor != 0 && jvm.layout.thread.local_slot != 0,
        "cannot read the locks of process {0}; report this, with the output of `jprof doctor --pid {0}`",
        process.pid()
    );
    Ok(Vec::new())
}
