//! Why sampling could not start, and what to do about it.

use std::io;

use aya::programs::ProgramError;

use super::host;
use crate::target::privileges::how_to_gain;

#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    #[error(
        "not allowed to load BPF programs or sample CPUs; {}",
        how_to_gain(
            "CAP_BPF and CAP_PERFMON (CAP_SYS_ADMIN where kernel.perf_event_paranoid is above 2)"
        )
    )]
    Privileges,
    #[error(
        "not allowed to load BPF programs or sample CPUs, although jprof has the capabilities; let its seccomp filter pass bpf and perf_event_open, in the chart with seccompProfile.type=Unconfined"
    )]
    Seccomp,
    #[error(
        "the kernel is locked down for confidentiality, which keeps BPF from reading it; boot with lockdown=integrity"
    )]
    Lockdown,
    #[error(
        "this kernel lacks {0}; jprof needs Linux 5.10 or later, built with CONFIG_BPF_SYSCALL, CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF"
    )]
    KernelLacks(String),
    #[error(
        "this kernel allows at most {0} samples a second; lower --frequency, or raise kernel.perf_event_max_sample_rate"
    )]
    Frequency(u32),
    #[error(
        "not allowed to set the uprobes that events of memory need; {}",
        how_to_gain("CAP_SYS_ADMIN")
    )]
    ProbePrivileges,
    #[error(
        "this kernel offers no uprobes, which events of memory need; use one that is built with CONFIG_UPROBE_EVENTS, and mount /sys"
    )]
    NoProbes,
    #[error("there is no perf event {0:?}; the nearest are {1}, and `perf list` has all")]
    UnknownPerfEvent(String, String),
    #[error(
        "cannot read the kernel's list of tracepoints; run `mount -t tracefs nodev /sys/kernel/tracing`, and jprof as root"
    )]
    NoTracepoints,
    #[error(
        "this machine has no counter for that perf event, as most virtual machines have none; choose a software event or a tracepoint, such as perf:page-faults"
    )]
    NoCounter,
    #[error("jprof samples one perf event at a time; run one jprof for each")]
    SeveralPerfEvents,
    #[error("jprof follows the objects of at most 64 JVMs; narrow it with --pid or --cgroup")]
    TooManyFollowed,
    #[error("the kernel gives no hardware watchpoint: {0}")]
    Watchpoint(io::Error),
    #[error("jprof follows at most 1,024 JVMs; narrow it with --pid or --cgroup")]
    TooManyJvms,
    #[error(
        "the kernel refused jprof's BPF program: {0}; report this with the output of `JPROF_LOG=debug jprof doctor`"
    )]
    Refused(String),
}

impl SamplerError {
    pub(super) fn from_aya(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        const STATISTICS: [&str; 4] =
            ["processed ", "verification time", "stack depth", "subprog "];
        let error = anyhow::Error::new(error);
        log::debug!("{error:#}");
        let os_error =
            error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        let verdict = match error.downcast_ref() {
            Some(ProgramError::LoadError { verifier_log, .. }) => verifier_log.to_string(),
            _ => String::new(),
        };
        // The verifier also fails with "permission denied". Its log then gives a reason, which
        // tells that case from a lack of privileges.
        let is_statistic = |line: &str| STATISTICS.iter().any(|start| line.starts_with(start));
        let mut reasons =
            verdict.lines().rev().filter(|line| !line.is_empty() && !is_statistic(line));
        match (reasons.next(), os_error.map(rustix::io::Errno::from_raw_os_error)) {
            (Some(reason), _) => Self::Refused(reason.to_owned()),
            (None, Some(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS)) => {
                host::cause_of_refusal()
            }
            // Some seccomp filters answer as if the kernel lacked the system call.
            (None, Some(rustix::io::Errno::NOSYS))
                if crate::target::privileges::has_seccomp_filter() =>
            {
                host::cause_of_refusal()
            }
            (None, Some(rustix::io::Errno::NOSYS)) => {
                Self::KernelLacks("BPF or perf events".into())
            }
            _ => Self::Refused(format!("{error:#}").replace('\n', " ")),
        }
    }
}
