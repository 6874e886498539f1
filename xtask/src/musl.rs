//! Runs the end-to-end tests that depend on the C library on a JVM for musl.

use anyhow::Result;
use xshell::Shell;

use crate::{
    jdk, musl_jdk,
    progress::quiet_stage,
    selection,
    suite::{Catalog, Suite},
    traced, workloads,
};

/// These cover each event and state, the holders of locks, requests, and each way through the library.
pub const TESTS: [&str; 23] = [
    "musl::",
    "a_known_split_comes_out",
    "threads_in_the_kernel",
    "threads_that_live_for_a_millisecond",
    "the_vms_own_threads",
    "hard_cases::every_hard_case",
    "java_to_native_to_java",
    "the_vdso_its_callers",
    "ways_to_wait_are_told_apart",
    "sockets_disks_sleeps_and_idle_pools",
    "pauses_agree_with_the_jvms_log",
    "each_kind_of_lock_has_its_share",
    "taking_a_lock_back_after",
    "waits_have_their_peer",
    "sites_have_their_classes",
    "survivors_are_followed",
    "a_perf_event_is_sampled",
    "a_jni_librarys_leaks",
    "virtual_threads_have_their_locks",
    "on_platform_threads_the_slowest",
    "sparse_samples_keep_totals",
    "stuck_threads_match_jstack",
    "the_jvms_of_a_script_are_followed",
];

/// Runs the tests whose names contain one of `filters`, or the usual ones if there are no filters.
pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    let home = quiet_stage("Building a JDK for musl", || musl_jdk::install(sh))?;
    let usual = Suite::build(sh, &[musl_jdk::VERSION])?;
    let (version, tools) = jdk::for_building(&usual.jdks)?;
    traced::provide(sh, tools)?;
    let classes = workloads::compile_for_musl(sh, version, tools)?;
    let suite = Suite { classes, jdks: [(musl_jdk::VERSION, home)].into(), ..usual };
    let all = Catalog::read(sh)?.all();
    let tests = if filters.is_empty() {
        selection::only(&all, &TESTS)
    } else {
        selection::only(&all, filters)
    };
    suite.run(sh, &tests?, 1, &[])
}
