//! What an event can install in one JVM: probes, and a tracker that decides which of its samples
//! count.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result};
use jprof_common::{
    probe::{MemoryStatusRecord, Role},
    record::{Frame, SampleHeader},
};
use jprof_model::events::Measure;

use crate::{
    bpf::{Handler, Probe, Sampler, Tables},
    hotspot::Jvm,
    record::kernel::KernelMaps,
    target::process::{Process, Region},
    unwind::symbolize::WalkedStack,
};

/// Sets an event up in one JVM. Returns a tracker if the event's samples count only once their fate
/// is known.
pub type SetUp = fn(&mut Installer<'_>) -> Result<Option<Box<dyn Tracker>>>;

pub struct Installer<'a> {
    pub process: &'a Process,
    pub jvm: &'a mut Jvm,
    pub sampler: &'a mut Sampler,
    pub tables: &'a mut Tables,
    /// The probes are removed when the JVM or the recording ends.
    pub probes: &'a mut Vec<Probe>,
    /// Notes for the user on what the samples cannot see, each with the fix.
    pub notes: &'a mut Vec<String>,
}

impl Installer<'_> {
    /// Probes a function of the library that is mapped at `region`, unless another event has probed
    /// it already.
    pub fn probe(
        &mut self,
        library: &File,
        region: &Region,
        address: u64,
        role: Role,
    ) -> Result<()> {
        let pid = self.process.pid();
        let layout = &mut self.jvm.layout;
        if layout.probes.role_at(address) != Role::NONE {
            return Ok(());
        }
        layout.probes.add(address, role).with_context(|| {
            format!("process {pid} has too many allocators; preload at most one")
        })?;
        self.tables.add_jvm(pid, layout)?;
        let handlers: &[Handler] = match role {
            Role::YOUNG_COLLECTION_END | Role::EVACUATION_FAILURE | Role::FULL_COLLECTION_START => {
                &[Handler::Collection]
            }
            // The return is probed first, since a call whose return went unseen would seem never to
            // end.
            _ if role.gives_native_memory() => &[Handler::Return, Handler::Call],
            _ => &[Handler::Call],
        };
        for handler in handlers {
            self.probes.push(self.sampler.probe(
                *handler,
                pid,
                library,
                address.wrapping_sub(region.bias()),
            )?);
        }
        Ok(())
    }
}

/// A sample whose fate is not known yet.
pub struct PendingSample {
    /// The sample's stack, but for its frames. Those are kept in `frames`, where many samples can
    /// share them.
    pub stack: WalkedStack<'static>,
    pub frames: Arc<[Frame]>,
    pub measure: Measure,
}

/// What a tracker has decided in one call.
#[derive(Default)]
pub struct Verdicts {
    /// The samples that count.
    pub kept: Vec<PendingSample>,
    /// The number of samples whose fate will never be known.
    pub untracked: u64,
}

/// Keeps an event's samples in one JVM until it is known whether they count.
pub trait Tracker {
    /// Takes a new sample.
    fn hold(&mut self, header: &SampleHeader, sample: PendingSample, verdicts: &mut Verdicts);
    /// Takes a record of what has become of some memory. Every tracker of the JVM gets each record.
    fn take_status(&mut self, record: &MemoryStatusRecord, verdicts: &mut Verdicts);
    /// Drops the samples that can no longer count. This is called about twice a second.
    fn prune(&mut self, _maps: &mut dyn KernelMaps) {}
    /// Decides on all remaining samples, when the recording or the JVM has ended.
    fn finish(self: Box<Self>, maps: &mut dyn KernelMaps, verdicts: &mut Verdicts);
}
