//! What an event can ask for in one JVM: probes, and a say in which of its samples count.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result};
use jprof_common::{
    probe::{FateRecord, Role},
    record::{Frame, SampleHeader},
};
use jprof_model::events::Measure;

use crate::{
    bpf::{Handler, Probe, Sampler, Tables},
    hotspot::Jvm,
    target::process::{Process, Region},
    unwind::symbolize::WalkedStack,
};

/// Returns a tracker if the event's samples count only once their fate is known.
pub type SetUp = fn(&mut Installer<'_>) -> Result<Option<Box<dyn Tracker>>>;

pub struct Installer<'a> {
    pub process: &'a Process,
    pub jvm: &'a mut Jvm,
    pub sampler: &'a mut Sampler,
    pub tables: &'a mut Tables,
    /// They go when the JVM does, or jprof.
    pub probes: &'a mut Vec<Probe>,
    /// What the samples cannot see, with the fix.
    pub notes: &'a mut Vec<String>,
}

impl Installer<'_> {
    /// Probes a function of the library that is mapped at `region`, unless another event has.
    pub fn probe(
        &mut self,
        library: &File,
        region: &Region,
        address: u64,
        role: Role,
    ) -> Result<()> {
        let (pid, layout) = (self.process.pid(), &mut self.jvm.layout);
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
            // A call whose return went unseen would seem to go on.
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

/// A sample whose fate is open.
pub struct Held {
    /// Without its frames, which many share.
    pub stack: WalkedStack<'static>,
    pub frames: Arc<[Frame]>,
    pub measure: Measure,
}

#[derive(Default)]
pub struct Verdicts {
    /// The samples that count.
    pub kept: Vec<Held>,
    /// How many will never be known.
    pub untracked: u64,
}

pub trait Tracker {
    fn hold(&mut self, header: &SampleHeader, sample: Held, verdicts: &mut Verdicts);
    fn learn(&mut self, record: &FateRecord, verdicts: &mut Verdicts);
    /// Called about twice a second.
    fn tidy(&mut self, _tables: &mut Tables) {}
    /// The recording or the JVM has ended.
    fn finish(self: Box<Self>, tables: &mut Tables, verdicts: &mut Verdicts);
}
