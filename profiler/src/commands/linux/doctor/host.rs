//! Checks the kernel, its settings, and jprof's capabilities.

use std::fs;

use jprof_capture::{
    bpf::{
        BTF_PATH, Handler, Sampler, SamplerError, SamplerOptions, Trigger, check_privileges,
        lockdown_mode,
    },
    target::{
        privileges::{held_capabilities, how_to_gain},
        process::own_pid,
    },
};
use rustix::thread::CapabilitySet;

use super::Report;
use crate::cli::DEFAULT_FREQUENCY;

/// The capabilities that jprof can run without, each with its name and what it is needed for.
const OPTIONAL: [(CapabilitySet, &str, &str); 5] = [
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE", "other users' JVMs"),
    (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH", "other users' JVMs"),
    (
        CapabilitySet::CHECKPOINT_RESTORE,
        "CAP_CHECKPOINT_RESTORE",
        "libraries that were deleted or replaced",
    ),
    (CapabilitySet::SYSLOG, "CAP_SYSLOG", "the names of kernel functions"),
    (
        CapabilitySet::DAC_OVERRIDE,
        "CAP_DAC_OVERRIDE",
        "--debug-non-safepoints on other users' JVMs",
    ),
];

pub fn check(report: &mut Report) {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    report.ok("system", system.unwrap_or("unnamed").trim_matches('"'));
    let names = rustix::system::uname();
    let [release, machine] = [names.release(), names.machine()].map(|it| it.to_string_lossy());
    report.ok("kernel", format_args!("Linux {release} on {machine}"));
    match fs::File::open(BTF_PATH) {
        Ok(_) => report.ok("BTF", BTF_PATH),
        Err(error) => report.fail(
            "BTF",
            format_args!(
                "{BTF_PATH}: {error}; use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys"
            ),
        ),
    }
    capabilities(report);
    lockdown(report);
    settings(report);
    // With no JVM in its maps, the program drops every sample.
    match Sampler::load(SamplerOptions::only(&[Trigger::Timer], DEFAULT_FREQUENCY))
        .and_then(|(mut it, _)| it.start())
    {
        Ok(()) => report.ok("sampling", "the program loads and its timers start"),
        Err(error) => return report.fail("sampling", error),
    }
    other_events(report);
}

fn other_events(report: &mut Report) {
    let load = |triggers: &[Trigger]| {
        Sampler::load(SamplerOptions::only(triggers, DEFAULT_FREQUENCY)).map(|(sampler, _)| sampler)
    };
    let start = |mut sampler: Sampler| sampler.start().map(|()| sampler.wait_limitation());
    match load(&[Trigger::Switch, Trigger::Release]).and_then(start) {
        Ok(None) => report.ok("waits", "the scheduler's switches can be traced"),
        Ok(Some(lack)) => report.warn("waits", lack),
        Err(error) => report.warn("waits", error),
    }
    let start = |mut sampler: Sampler| sampler.start().map(|()| sampler.response_limitation());
    match load(&[Trigger::Response]).and_then(start) {
        Ok(None) => report.ok("responses", "slow responses can be timed at the server's sockets"),
        Ok(Some(limitation)) => report.warn("responses", limitation),
        Err(error) => report.warn("responses", error),
    }
    // The trial probe goes on jprof's own ELF header, which is never executed.
    let try_probe = |mut sampler: Sampler| -> Result<(), SamplerError> {
        let Ok(file) = fs::File::open("/proc/self/exe") else { return Ok(()) };
        sampler.probe(Handler::Call, own_pid(), &file, 0).map(drop)
    };
    match load(&[Trigger::Allocation]).and_then(try_probe) {
        Ok(()) => report.ok("alloc", "uprobes can be set"),
        Err(error) => report.warn("alloc", error),
    }
}

fn capabilities(report: &mut Report) {
    let held = held_capabilities();
    let listed =
        format_args!("user {}, effective set {:#x}", nix::unistd::Uid::effective(), held.bits());
    match check_privileges() {
        Ok(()) => report.ok("capabilities", listed),
        Err(_) => report.fail(
            "capabilities",
            format_args!("{listed}, without CAP_BPF and CAP_PERFMON; {}", how_to_gain("those")),
        ),
    }
    for (_, name, purpose) in OPTIONAL.into_iter().filter(|it| !held.contains(it.0)) {
        report.warn(
            "capabilities",
            format_args!("no {name}, which is for {purpose}; {}", how_to_gain("that")),
        );
    }
}

fn lockdown(report: &mut Report) {
    match lockdown_mode().as_deref() {
        Some("confidentiality") => report.fail("lockdown", SamplerError::Lockdown),
        mode => report.ok("lockdown", mode.unwrap_or("not reported")),
    }
}

fn settings(report: &mut Report) {
    let is_admin = held_capabilities().contains(CapabilitySet::SYS_ADMIN);
    // Each check has a sysctl, its harmless values, and the harm of any other value with its fix.
    let checks = [
        (
            "perf_event_paranoid",
            i64::MIN..=if is_admin { i64::MAX } else { 2 },
            "which on Debian and Ubuntu keeps all but CAP_SYS_ADMIN from sampling; give jprof that, or run `sysctl kernel.perf_event_paranoid=2`",
        ),
        (
            "perf_event_max_sample_rate",
            1000..=i64::MAX,
            "which is the highest --frequency; run `sysctl kernel.perf_event_max_sample_rate=100000`",
        ),
        (
            "kptr_restrict",
            0..=1,
            "which hides the names of kernel functions; run `sysctl kernel.kptr_restrict=1`",
        ),
        (
            "yama.ptrace_scope",
            0..=2,
            "which keeps even root from reading other processes; set it to 2 or less, and reboot",
        ),
    ];
    for (name, harmless, harm) in checks {
        let text = fs::read_to_string(format!("/proc/sys/kernel/{}", name.replace('.', "/")));
        match text.ok().and_then(|text| text.trim().parse::<i64>().ok()) {
            None => report.ok("sysctl", format_args!("kernel.{name} is absent")),
            Some(value) if harmless.contains(&value) => {
                report.ok("sysctl", format_args!("kernel.{name} = {value}"))
            }
            Some(value) => report.warn("sysctl", format_args!("kernel.{name} = {value}, {harm}")),
        }
    }
}
