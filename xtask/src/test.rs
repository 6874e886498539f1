//! What `cargo xtask test` runs, with and without `--full`.

use std::{panic::resume_unwind, thread};

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::{
    arch::Arch,
    build, checks, deploy, dist, idle, jdk, languages, node, peers,
    progress::{leave_out, quiet_stage, stage},
    selection,
    suite::{Catalog, Suite},
    system, traced,
    vm::{EVERY_PROGRAM, Kernel, Machine, Verifiers},
};

/// Tests that check what happens, and mostly wait. Any other has the CPUs to itself.
const SHARING: [&str; 16] = [
    "agent::destinations::",
    "agent::discovery::",
    "agent::faults::",
    "agent::fleet::a_throttled",
    "agent::folder::",
    "agent::kubernetes::",
    "agent::otlp::",
    "agent::spans::",
    "bad_input::",
    "empty_root::",
    "file_systems::",
    "jfr::",
    "outputs::",
    "report::",
    "rules::",
    "sudo::",
];
const SHARING_AT_ONCE: u32 = 3;

/// Each takes long, and the others notice most of what it would.
const SLOW: &[&str] = &[
    "agent::events::survivors",
    "agent::fleet::three_hundred",
    "agent::naming::the_real_tracing_agent",
    "agent::otlp::the_collectors",
    "agent::pyroscope::a_strict_receiver",
    "code_cache::perf_names",
    "code_cache::the_listing_agrees",
    "environments::every_collector",
    "environments::every_jdk_gives",
    "environments::the_code_cache_may_be_segmented",
    "hard_cases::a_late_reader",
    "hard_cases::classes_that_live_100_ms",
    "hard_cases::code_that_is_freed",
    "hard_cases::javac_warming_up",
    "hard_cases::redefined",
    "hard_cases::under_a_debugger",
    "languages::",
    "launch::code_that_was_compiled_before",
    "launch::debug_non_safepoints_puts",
    "lifecycle::a_jvm_that_is_still_starting",
    "locks::a_holder_that_never_lets_go",
    "locks::a_lock_that_collections_move",
    "locks::brief_waits",
    "locks::locks_are_read_under_each_collector",
    "locks::waits_that_time_out",
    "loss::thousands_of_deep_waits",
    "main_job::without_debug_non_safepoints",
    "native_code::a_stripped_libjvm",
    "native_code::foreign_calls",
    "native_memory::a_growing",
    "native_memory::a_jni",
    "native_memory::a_storm",
    "native_memory::more_blocks",
    "native_memory::jemalloc_and_tcmalloc",
    "native_memory::unclosed",
    "other_jvms::",
    "page::the_page_holds",
    "page::the_page_agrees_with_the_command_line_in_firefox",
    "perf_events::context_switches",
    "recompile::recompiling_works",
    "recompile::when_recompiling",
    "slow_requests::on_virtual_threads",
    "spans::a_jvm_that_starts",
    "spans::each_collector",
    "spans::each_release",
    "spans::every_event",
    "stack::a_core_from_gcore",
    "stack::owners_are_found",
    "states::the_threads_of_real_libraries",
    "stepping::a_short_run",
    "survivors::a_leak_is_found_under_each_collector",
    "survivors::a_leak_of_humongous",
    "survivors::what_a_failed",
    "threads::names_are_read_whatever",
    "threads::the_count_matches_cpu_time_at_3000",
    "threads::the_vms_own_threads",
    "threads::threads_that_live_for_a_millisecond",
    "unmounted::a_virtual_threads_time",
    "unmounted::parked_virtual",
    "unmounted::virtual_threads_are_found_under_each_collector",
    "virtual_threads::freezing_and_thawing",
    "virtual_threads::frozen_frames_are_read_under_each_collector",
    "waiting::time_spent_waiting",
    "waiting::waits_that_are_too_many",
];

/// Each event and each kind of frame once. `cargo xtask vm` runs more.
const GUEST_TESTS: [&str; 6] = [
    EVERY_PROGRAM,
    "a_known_split_comes_out",
    "a_deep_cycle",
    "threads_in_the_kernel",
    "on_any_kernel",
    "whole_machine::",
];
/// Linux 5.17 to 6.15 has a program of its own for the end of a wait, which no other guest runs.
const WAIT_TESTS: [&str; 4] = [
    "programs::",
    "ways_to_wait_are_told_apart",
    "each_lock_has_its_holder",
    "a_cpu_limit_is_named",
];

const PROGRAMS: [(&str, &str); 15] = [
    ("cc", "build-essential"),
    ("bindfs", "bindfs"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("gcore", "gdb"),
    ("go", "golang-go"),
    ("groff", "groff-base"),
    ("npm", "npm"),
    ("objcopy", "binutils"),
    ("openssl", "openssl"),
    ("perf", "linux-perf"),
    ("pgrep", "procps"),
    ("runc", "runc"),
    ("unshare", "util-linux"),
    ("xz", "xz-utils"),
];

pub const ALLOCATORS: [(&str, &str); 2] =
    [("libjemalloc.so.2", "libjemalloc2"), ("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4")];

#[derive(clap::Args)]
pub struct Options {
    /// Add every JDK and collector, the slow tests, tests in guests of both architectures, the packages, a kubelet and systemd
    #[arg(long)]
    full: bool,
    /// Print the names of the end-to-end tests
    #[arg(long)]
    list: bool,
    /// Run only the end-to-end tests whose names contain one of these, such as stack::
    names: Vec<String>,
    /// For the test harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

impl Options {
    fn jdks(&self) -> &'static [u32] {
        if self.full { &jdk::ALL } else { &jdk::OLDEST_AND_NEWEST }
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if options.list {
        println!("{}", selection::only(&Catalog::read(sh)?.usual, &options.names)?.join("\n"));
        return Ok(());
    }
    if !options.full {
        leave_out(format!("JDKs other than {:?}: add --full", options.jdks()));
    }
    if !options.names.is_empty() {
        provide(sh, options)?;
        return run_end_to_end(sh, &build_suite(sh, options)?, options, None);
    }
    let oldest_kernel = |arch| Machine::new(Kernel::Linux5_10, arch);
    let guests = Arch::ALL.into_iter().filter(|arch| options.full || arch.is_native());
    let guests: Vec<_> = guests.map(oldest_kernel).collect();
    let usual_kernel = Machine::new(Kernel::Linux6_1, Arch::native());
    // The compiler needs it at once.
    system::need(sh, &PROGRAMS[..1])?;
    thread::scope(|scope| {
        // Downloads leave the CPUs to the compiler.
        let (spare, guests) = (sh.clone(), &guests);
        let providing = scope.spawn(move || {
            provide(&spare, options)?;
            guests
                .iter()
                .chain([&usual_kernel])
                .try_for_each(|guest| guest.provide(&spare).map(drop))
        });
        quiet_stage("rustfmt and clippy", || checks::lint_rust(sh))?;
        quiet_stage("Unit tests, with the build of all dependencies", || checks::unit_tests(sh))?;
        providing.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    quiet_stage("Biome, tsc and clippy for BPF", || checks::lint_others(sh))?;
    let suite = build_suite(sh, options)?;
    let kernels = [Kernel::Linux5_10, Kernel::Linux6_1];
    let verifiers = (!options.full).then(|| Verifiers::build(sh, kernels)).transpose()?;
    // The guests' static binary has taken the usual one's place.
    build::jprof(sh)?;
    // One failure should not hide another.
    let mut results = vec![if takes_bpf(sh, &suite)? {
        run_end_to_end(sh, &suite, options, verifiers.as_ref())
    } else {
        leave_out(
            "this machine's kernel, which takes no BPF programs, and all tests that a guest cannot run",
        );
        let in_guest = || stage(&usual_kernel.name(), || usual_kernel.run(sh, &[]));
        // That guest's files would replace those of the others.
        beside(sh, verifiers.as_ref(), || Ok(())).and(in_guest())
    }];
    if options.full {
        results.push(quiet_stage("The tarball and the .deb", || dist::check_packages(sh)));
        results.extend(guests.iter().map(|it| stage(&it.name(), || it.run(sh, &GUEST_TESTS))));
        results.push(stage(&usual_kernel.name(), || usual_kernel.run(sh, &WAIT_TESTS)));
        results.push(node::run(sh, &[]));
    } else {
        leave_out(
            "JVMs in guests, the other architecture, the packages, a kubelet and systemd: add --full",
        );
    }
    leave_out("Linux 6.12, and the hard workloads in guests: `cargo xtask vm`");
    leave_out("the long runs: `cargo xtask step`, `soak`, `accuracy`, `bench` and `dist --check`");
    results.into_iter().collect()
}

/// Runs tests that are too long for every change.
pub fn run_long(sh: &Shell, part: &str) -> Result<()> {
    system::need(sh, &PROGRAMS)?;
    let tests = selection::only(&Catalog::read(sh)?.special, &[part])?;
    Suite::build(sh, &jdk::LONG_TERM)?.run(sh, &tests, 1, &["--nocapture".into()])
}

fn provide(sh: &Shell, options: &Options) -> Result<()> {
    system::need(sh, &PROGRAMS)?;
    system::need_libraries(sh, &ALLOCATORS)?;
    checks::provide_node_modules(sh)?;
    let jdks = jdk::provide(sh, options.jdks())?;
    let (_, newest) = jdk::for_building(&jdks)?;
    peers::provide(sh, newest)?;
    traced::provide(sh, newest)?;
    deploy::provide(sh).map(drop)
}

fn build_suite(sh: &Shell, options: &Options) -> Result<Suite> {
    quiet_stage("Building jprof and its end-to-end tests", || {
        let suite = Suite::build(sh, options.jdks())?;
        sh.set_var("JPROF_TEST_STATIC_BINARY", build::static_jprof(sh, Arch::native())?);
        // Cargo has put the static binary in the usual one's place.
        build::jprof(sh).map(|_| suite)
    })
}

fn takes_bpf(sh: &Shell, suite: &Suite) -> Result<bool> {
    let probe = selection::only(&Catalog::read(sh)?.usual, &["this_kernel_takes_bpf"])?;
    Ok(suite.run(sh, &probe, 1, &[]).is_ok())
}

fn beside(
    sh: &Shell,
    verifiers: Option<&Verifiers>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match verifiers {
        Some(verifiers) => verifiers.run_beside(sh, work),
        None => work(),
    }
}

/// The guests of `verifiers` run beside the tests that mostly wait.
fn run_end_to_end(
    sh: &Shell,
    suite: &Suite,
    options: &Options,
    verifiers: Option<&Verifiers>,
) -> Result<()> {
    let all = Catalog::read(sh)?.usual;
    let (sharing, _) = selection::split(&all, &SHARING)?;
    let mut tests = suite.runnable(selection::only(&all, &options.names)?);
    let is_quick = !options.full && options.names.is_empty();
    let slow =
        SLOW.iter().copied().filter(|_| is_quick).map(|part| (part, "add --full".to_owned()));
    // The stepper is x86-64's alone.
    let slow = slow.filter(|(part, _)| Arch::X86_64.is_native() || !part.starts_with("stepping"));
    for (part, reason) in [deploy::provide(sh)?, without_kernel_cores(sh)?, slow.collect()].concat()
    {
        let (lacking, _) = selection::split(&all, &[part])?;
        for test in tests.extract_if(.., |test| lacking.contains(test)) {
            leave_out(format!("{test}: {reason}"));
        }
    }
    // A name must still stand for a test.
    selection::only(&tests, &options.names)?;
    if tests.iter().any(|test| test.contains("the_collectors")) {
        sh.set_var(
            "JPROF_TEST_COLLECTOR",
            quiet_stage("Building a Collector", || traced::collector(sh))?,
        );
    }
    if tests.iter().any(|test| test.starts_with("languages::")) {
        sh.set_var("JPROF_TEST_LANGUAGES", languages::provide(sh)?);
    }
    if tests.iter().any(|test| test.contains("real_libraries_are_idle")) {
        sh.set_var("JPROF_TEST_IDLE", idle::provide(sh, jdk::for_building(&suite.jdks)?.1)?);
    }
    if tests.iter().any(|test| test.contains("firefox")) {
        sh.set_var("JPROF_TEST_FIREFOX", checks::provide_firefox(sh)?);
    }
    let (shared, alone): (Vec<_>, Vec<_>) = tests.into_iter().partition(|it| sharing.contains(it));
    let run = |name, tests: Vec<String>, at_once| match tests.is_empty() {
        true => Ok(()),
        false => stage(name, || suite.run(sh, &tests, at_once, &options.harness)),
    };
    // The browser needs one core for a minute, and the last guest then has the other.
    let (in_browser, alone) = alone
        .into_iter()
        .partition(|it| it.starts_with("page::the_page_agrees_with_the_command_line_in_chromium"));
    let first = beside(sh, verifiers, || {
        let first = run("End-to-end tests that share the CPUs", shared, SHARING_AT_ONCE);
        first.and(run("The page in Chromium", in_browser, 1))
    });
    first.and(run("End-to-end tests that run alone", alone, 1))
}

/// Leaves out the test of the kernel's core dumps, where those go elsewhere.
fn without_kernel_cores(sh: &Shell) -> Result<Vec<selection::Omission>> {
    if !sh.read_file("/proc/sys/kernel/core_pattern")?.contains(['/', '|']) {
        return Ok(Vec::new());
    }
    let fix = "run `sysctl kernel.core_pattern=core`";
    ensure!(!system::is_ci(), "core dumps do not go to the working folder; {fix}");
    Ok(vec![("a_core_from_the_kernel", fix.into())])
}
