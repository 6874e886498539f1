//! Records `native-alloc`: the bytes that threads get from `malloc`, its relatives and anonymous
//! `mmap`.

use anyhow::{Result, ensure};
use jprof_common::probe::Role;
use jprof_model::events::Measure;
use procfs::KernelVersion;

use super::{Installer, Instants, Source};
use crate::{
    bpf::Trigger,
    target::process::{Image, read_text},
    unwind::native::Allocator,
};

pub const INSTANTS: Option<Instants> = Some(Instants {
    trigger: Trigger::Native,
    measure: |header, _, _| Measure::of_objects(header.weight, header.object_bytes),
});

pub const SOURCE: Source = Source {
    instants: INSTANTS,
    other_triggers: &[Trigger::Allocation],
    set_up: Some(|installer| set_probes(installer).map(|()| None)),
    ..Source::NONE
};

/// Probes the functions of each allocator in the process. The functions that free memory are probed
/// only if an event needs them.
pub fn set_probes(installer: &mut Installer<'_>) -> Result<()> {
    let process = installer.process.clone();
    let pid = process.pid();
    let has_filter = read_text(pid, "status")?.lines().any(|line| line == "Seccomp:\t2");
    ensure!(
        !(has_filter && KernelVersion::current().is_ok_and(filters_return_probes)),
        "on this kernel, a return probe can kill process {pid}, since it has a seccomp filter; use Linux 6.12.14, 6.13.3 or later"
    );
    let allocators = process.deadline().run(move || Allocator::all_in(&process))?;
    ensure!(
        !allocators.is_empty(),
        "no library of process {pid} has a malloc; check that the JVM still runs"
    );
    let wants_frees = installer.sampler.has(Trigger::Free);
    for Allocator { library, region, functions, has_own_new } in allocators {
        for (role, address) in functions {
            if wants_frees || ![Role::FREE, Role::MUNMAP].contains(&role) {
                installer.probe(&library, &region, address, role)?;
            }
        }
        // `operator new` is not probed. If it threw, the process would end, since no exception can
        // pass a return probe.
        installer.notes.extend(has_own_new.then(|| {
            format!("C++ code in process {pid} gets memory from {} by operator new, which is not probed; without that library preloaded, new calls malloc", region.file_name())
        }));
    }
    Ok(())
}

/// Returns whether a kernel makes a return probe a system call, as some do on x86-64, and lets a
/// process's seccomp filter refuse that call.
fn filters_return_probes(KernelVersion { major, minor, patch }: KernelVersion) -> bool {
    cfg!(target_arch = "x86_64")
        && matches!((major, minor, patch), (6, 11, _) | (6, 12, ..14) | (6, 13, ..3))
}
