//! The kernel's perf events, by the names that `perf list` gives them.

use std::fs;

use aya::programs::perf_event::{
    HardwareEvent, HwCacheEvent, HwCacheOp, HwCacheResult, PerfEventConfig, SoftwareEvent,
};

use super::{
    SamplerError,
    programs::{SAMPLE_COUNTER, SAMPLE_TRACED},
};

const TRACING_FOLDERS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const SUGGESTIONS: usize = 4;

const SOFTWARE: [(&str, SoftwareEvent); 10] = [
    ("page-faults", SoftwareEvent::PageFaults),
    ("minor-faults", SoftwareEvent::PageFaultsMin),
    ("major-faults", SoftwareEvent::PageFaultsMaj),
    ("context-switches", SoftwareEvent::ContextSwitches),
    ("cgroup-switches", SoftwareEvent::CgroupSwitches),
    ("cpu-migrations", SoftwareEvent::CpuMigrations),
    ("alignment-faults", SoftwareEvent::AlignmentFaults),
    ("emulation-faults", SoftwareEvent::EmulationFaults),
    ("cpu-clock", SoftwareEvent::CpuClock),
    ("task-clock", SoftwareEvent::TaskClock),
];
const HARDWARE: [(&str, HardwareEvent); 10] = [
    ("cycles", HardwareEvent::CpuCycles),
    ("instructions", HardwareEvent::Instructions),
    ("cache-references", HardwareEvent::CacheReferences),
    ("cache-misses", HardwareEvent::CacheMisses),
    ("branches", HardwareEvent::BranchInstructions),
    ("branch-misses", HardwareEvent::BranchMisses),
    ("bus-cycles", HardwareEvent::BusCycles),
    ("stalled-cycles-frontend", HardwareEvent::StalledCyclesFrontend),
    ("stalled-cycles-backend", HardwareEvent::StalledCyclesBackend),
    ("ref-cycles", HardwareEvent::RefCpuCycles),
];
const CACHES: [(&str, HwCacheEvent); 7] = [
    ("L1-dcache", HwCacheEvent::L1d),
    ("L1-icache", HwCacheEvent::L1i),
    ("LLC", HwCacheEvent::Ll),
    ("dTLB", HwCacheEvent::Dtlb),
    ("iTLB", HwCacheEvent::Itlb),
    ("branch", HwCacheEvent::Bpu),
    ("node", HwCacheEvent::Node),
];
const CACHE_COUNTS: [(&str, HwCacheOp, HwCacheResult); 6] = [
    ("loads", HwCacheOp::Read, HwCacheResult::Access),
    ("load-misses", HwCacheOp::Read, HwCacheResult::Miss),
    ("stores", HwCacheOp::Write, HwCacheResult::Access),
    ("store-misses", HwCacheOp::Write, HwCacheResult::Miss),
    ("prefetches", HwCacheOp::Prefetch, HwCacheResult::Access),
    ("prefetch-misses", HwCacheOp::Prefetch, HwCacheResult::Miss),
];

#[derive(Clone, Debug)]
pub enum PerfSource {
    /// A software event, for which the kernel runs the program at every occurrence.
    Software(PerfEventConfig),
    /// A counter, whose period the kernel adjusts so that samples come at a chosen frequency.
    Counter(PerfEventConfig),
    Tracepoint {
        category: String,
        name: String,
    },
}

impl PerfSource {
    /// Finds the event with this name, in any letter case.
    pub fn named(name: &str) -> Result<Self, SamplerError> {
        let is_it = |known: &str| known.eq_ignore_ascii_case(name);
        if let Some((_, source)) = counters().into_iter().find(|(known, _)| is_it(known)) {
            return Ok(source);
        }
        if let Some(event_id) =
            name.strip_prefix('r').and_then(|it| u64::from_str_radix(it, 16).ok())
        {
            return Ok(Self::Counter(PerfEventConfig::Raw { event_id }));
        }
        let read = |folder| fs::read_to_string(format!("{folder}/available_events")).ok();
        let tracepoints = match TRACING_FOLDERS.into_iter().find_map(read) {
            None if name.contains(':') => return Err(SamplerError::NoTracepoints),
            listed => listed.unwrap_or_default(),
        };
        match tracepoints.lines().find(|it| is_it(it)).and_then(|it| it.split_once(':')) {
            Some((category, name)) => {
                Ok(Self::Tracepoint { category: category.into(), name: name.into() })
            }
            None => {
                let known = counters().into_iter().map(|(name, _)| name);
                let near = nearest(name, known.chain(tracepoints.lines().map(String::from)));
                Err(SamplerError::UnknownPerfEvent(name.into(), near))
            }
        }
    }

    /// Returns the name of the BPF program for this event.
    pub fn program(&self) -> &'static str {
        if matches!(self, Self::Tracepoint { .. }) { SAMPLE_TRACED } else { SAMPLE_COUNTER }
    }
}

/// Lists every event that has a fixed name, which leaves out tracepoints and raw events.
fn counters() -> Vec<(String, PerfSource)> {
    let software = SOFTWARE.map(|(name, event)| {
        let source =
            if name.ends_with("-clock") { PerfSource::Counter } else { PerfSource::Software };
        (name.to_owned(), source(PerfEventConfig::Software(event)))
    });
    let hardware = HARDWARE
        .map(|(name, event)| (name.into(), PerfSource::Counter(PerfEventConfig::Hardware(event))));
    let caches = CACHES.into_iter().flat_map(|(cache, event)| {
        CACHE_COUNTS.map(|(count, operation, result)| {
            (
                format!("{cache}-{count}"),
                PerfSource::Counter(PerfEventConfig::HwCache { event, operation, result }),
            )
        })
    });
    software.into_iter().chain(hardware).chain(caches).collect()
}

/// Lists the known names that are most like `wanted`. A tracepoint is also compared without its
/// category.
fn nearest(wanted: &str, known: impl Iterator<Item = String>) -> String {
    let mut known = Vec::from_iter(known);
    known.sort_by_cached_key(|name| {
        let name = name.to_lowercase();
        let last_part = name.rsplit(':').next().unwrap_or_default();
        let likeness =
            [&*name, last_part].map(|it| strsim::normalized_damerau_levenshtein(wanted, it));
        ((1.0 - likeness[0].max(likeness[1])) * 1000.0) as u32
    });
    known.truncate(SUGGESTIONS);
    known.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_any_case_and_a_near_miss_is_suggested() {
        let found = |name| format!("{:?}", PerfSource::named(name).map_err(|it| it.to_string()));
        assert_eq!(found("Page-Faults"), "Ok(Software(Software(PageFaults)))");
        assert_eq!(found("cache-misses"), "Ok(Counter(Hardware(CacheMisses)))");
        assert_eq!(found("r01c2"), "Ok(Counter(Raw { event_id: 450 }))");
        assert!(found("llc-store-misses").contains("event: Ll, operation: Write, result: Miss"));
        assert!(found("page-fault").contains("are page-faults, "), "{}", found("page-fault"));
    }
}
