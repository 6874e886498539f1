//! What `cargo xtask test` runs, with and without `--full`.

use std::{panic::resume_unwind, thread};

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::{
    arch::Arch,
    build,
    checkpoints::{Checkpoints, Stage},
    checks, deploy, dist, idle, jdk, languages, musl, node, observability, other_systems, peers,
    progress::{leave_out, quiet_stage},
    selection, services,
    suite::{Catalog, Suite},
    system, traced,
    vm::{EVERY_PROGRAM, Kernel, Machine, Verifier},
};

/// These tests check behaviour and mostly wait, so several run at once. Every other test measures
/// something, and has the CPUs to itself.
const SHARING: [&str; 18] = [
    "agent::destinations::",
    "agent::discovery::",
    "agent::faults::",
    "agent::fleet::a_throttled",
    "agent::folder::",
    "agent::kubernetes::",
    "agent::otlp::",
    "agent::spans::",
    "agent::traces::",
    "bad_input::",
    "empty_root::",
    "file_systems::",
    "jfr::",
    "outputs::",
    "report::",
    "resources::",
    "rules::",
    "sudo::",
];
const SHARING_AT_ONCE: u32 = 3;

/// Only `--full` runs these tests. Each takes long, and quicker tests catch most of the same faults.
const SLOW: &[&str] = &[
    "agent::always_on::a_busy_host",
    "agent::always_on::a_crowd",
    "agent::always_on::allocations",
    "agent::always_on::sparse_samples",
    "agent::always_on::the_waits_of_an_idle",
    "agent::events::locks_use",
    "agent::events::survivors",
    "agent::faults::sigterm_stops",
    "agent::fleet::three_hundred",
    "agent::naming::programs_and_services",
    "agent::naming::the_real_tracing_agent",
    "agent::otlp::an_export_has_the_samples",
    "agent::otlp::the_collectors",
    "agent::pyroscope::a_strict_receiver",
    "agent::spans::span_ids_are_pushed_when",
    "allocation::a_longer_interval",
    "allocation::code_that_takes_memory",
    "allocation::sites_that_fall_in_step",
    "allocation::the_split_and_the_total_bytes_are_right_outside",
    "code_cache::perf_names",
    "code_cache::the_listing_agrees",
    "corrupt_memory::corrupt_reads",
    "environments::every_collector",
    "environments::every_jdk_gives",
    "environments::the_code_cache_may_be_segmented",
    "hard_cases::a_late_reader",
    "hard_cases::classes_that_live_100_ms",
    "hard_cases::code_that_is_freed",
    "hard_cases::every_hard_case",
    "hard_cases::javac_warming_up",
    "hard_cases::redefined",
    "hard_cases::under_a_debugger",
    "jfr::a_flight_recording_that_starts_late",
    "languages::",
    "launch::a_short_javac_run",
    "launch::code_that_was_compiled_before",
    "launch::debug_non_safepoints_puts",
    "lifecycle::a_jvm_that_is_still_starting",
    "locks::a_flight_recording",
    "locks::a_holder_that_never_lets_go",
    "locks::a_lock_that_collections_move",
    "locks::a_wait_in_a_queue",
    "locks::brief_waits",
    "locks::locks_are_read_under_each_collector",
    "locks::taking_a_lock_back_after",
    "locks::waits_that_time_out",
    "loss::thousands_of_deep_waits",
    "main_job::without_debug_non_safepoints",
    "native_code::a_stripped_libjvm",
    "native_code::foreign_calls",
    "native_code::unwind_rules_that_fill",
    "native_memory::a_growing",
    "native_memory::a_jni",
    "native_memory::a_storm",
    "native_memory::jemalloc_and_tcmalloc",
    "native_memory::more_blocks",
    "native_memory::unclosed",
    "other_jvms::",
    "page::the_page_holds",
    "page::the_pages_controls",
    "perf_events::a_software_event",
    "perf_events::context_switches",
    "recompile::a_jvm_with_little",
    "recompile::inlined_methods_of_a_warm",
    "recompile::recompiling_works",
    "recompile::when_recompiling",
    "requests::always_on::",
    "requests::consumer::",
    "requests::crowd::",
    "requests::culprits::",
    "requests::reactive::",
    "requests::servlets::",
    "requests::spring::",
    "requests::tracers::",
    "requests::traces::",
    "slow_requests::on_virtual_threads",
    "spans::a_jvm_that_starts",
    "spans::each_collector",
    "spans::each_release",
    "spans::every_event",
    "stack::a_core_from_gcore",
    "stack::a_jvm_that_takes_signals",
    "stack::owners_are_found",
    "states::a_cpu_limit",
    "states::every_long_wait_among",
    "states::pauses_agree",
    "states::the_threads_of_real_libraries",
    "stepping::a_short_run",
    "survivors::a_leak_is_found_under_each_collector",
    "survivors::a_leak_of_humongous",
    "survivors::what_a_failed",
    "threads::names_are_read_whatever",
    "threads::the_count_matches_cpu_time_at_3000",
    "threads::the_vms_own_threads",
    "threads::threads_that_live_for_a_millisecond",
    "time::a_planted_regression",
    "time::several_events_at_once",
    "unmounted::a_virtual_threads_time",
    "unmounted::parked_virtual",
    "unmounted::virtual_threads_are_found_under_each_collector",
    "unmounted::virtual_threads_in_structured",
    "virtual_threads::freezing_and_thawing",
    "virtual_threads::frozen_frames_are_read_under_each_collector",
    "virtual_threads::frozen_frames_are_read_when",
    "waiting::time_spent_waiting",
    "waiting::waits_that_are_too_many",
    "waiting::wall_time_adds_up_for_a_thread_that_switches",
];

/// The tests on Linux 5.10 cover each event and each kind of frame once. `cargo xtask vm` runs more.
const GUEST_TESTS: [&str; 6] = [
    EVERY_PROGRAM,
    "a_known_split_comes_out",
    "a_deep_cycle",
    "threads_in_the_kernel",
    "on_any_kernel",
    "whole_machine::",
];
/// On Linux 5.17 to 6.15, jprof uses another BPF program for the end of a wait, which no other
/// guest runs.
const WAIT_TESTS: [&str; 6] = [
    "waits_have_their_peer",
    "the_accept_queue_counts",
    "programs::",
    "ways_to_wait_are_told_apart",
    "each_lock_has_its_holder",
    "a_cpu_limit_is_named",
];

/// The programs that the tests run, each with its Debian package.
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
    /// Add every JDK and collector, the slow tests, a JVM on musl, tests in guests of both architectures, the
    /// packages, a kubelet, systemd, and clippy for macOS and Windows. Stages that have passed on the
    /// present source are skipped
    #[arg(long)]
    full: bool,
    /// Also run the stages of --full that have already passed
    #[arg(long, requires = "full")]
    restart: bool,
    /// Print the names of the end-to-end tests
    #[arg(long)]
    list: bool,
    /// Run only the end-to-end tests whose names contain one of these, such as stack::
    names: Vec<String>,
    /// Options for the test harness, such as --nocapture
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
        let suite = build_suite(sh, options)?;
        return run_end_to_end(sh, &suite, options, &Checkpoints::default(), None);
    }
    // Options for the harness can leave tests out, so a stage that passes with them proves less.
    let is_resumable = options.full && options.harness.is_empty();
    let checkpoints = &if is_resumable {
        Checkpoints::open(sh, options.restart)?
    } else {
        Checkpoints::default()
    };
    let oldest_kernel = |arch| Machine::new(Kernel::Linux5_10, arch);
    let guests = Arch::ALL.into_iter().filter(|arch| options.full || arch.is_native());
    let guests: Vec<_> = guests.map(oldest_kernel).collect();
    let usual_kernel = Machine::new(Kernel::Linux6_1, Arch::native());
    // The first build needs the C compiler, so it cannot be installed in the background.
    system::need(sh, &PROGRAMS[..1])?;
    thread::scope(|scope| {
        // Downloads need little CPU time, so they run beside the compiler.
        let own_shell = sh.clone();
        let guests = &guests;
        let providing = scope.spawn(move || {
            provide(&own_shell, options)?;
            guests
                .iter()
                .chain(options.full.then_some(&usual_kernel))
                .try_for_each(|guest| guest.provide(&own_shell).map(drop))
        });
        checkpoints.quiet_stage(&Stage::new("rustfmt and clippy"), || checks::lint_rust(sh))?;
        let unit_tests = Stage::new("Unit tests, with the build of all dependencies");
        checkpoints.quiet_stage(&unit_tests, || checks::unit_tests(sh))?;
        providing.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    checkpoints
        .quiet_stage(&Stage::new("Page scripts, and clippy for BPF"), || checks::lint_others(sh))?;
    let suite = build_suite(sh, options)?;
    let verifier = (!options.full).then(|| Verifier::build(sh)).transpose()?;
    // Building the guests' static binary has replaced the usual binary, so that one is restored.
    build::jprof(sh)?;
    // One failure should not hide another.
    let mut results = vec![if takes_bpf(sh, &suite)? {
        run_end_to_end(sh, &suite, options, checkpoints, verifier.as_ref())
    } else {
        leave_out(
            "this machine's kernel, which takes no BPF programs, and all tests that a guest cannot run",
        );
        // The verifier's guest must end first, since building another guest replaces its files.
        let verified = beside(sh, verifier.as_ref(), || Ok(()));
        verified.and(run_guests(sh, checkpoints, &[(usual_kernel, &[])]))
    }];
    if options.full {
        let on_musl = Stage::new("End-to-end tests on musl").depending_on(&musl::TESTS);
        results.push(checkpoints.stage(&on_musl, || musl::run(sh, &[])));
        let clippy = Stage::new("clippy for macOS and Windows");
        results.push(checkpoints.quiet_stage(&clippy, || other_systems::lint(sh)));
        let packages = Stage::new("The tarball and the .deb");
        results.push(checkpoints.quiet_stage(&packages, || dist::check_packages(sh)));

        let guests = guests.iter().map(|machine| (*machine, &GUEST_TESTS[..]));
        let (single_threaded, others): (Vec<_>, Vec<_>) = guests
            .chain([(usual_kernel, &WAIT_TESTS[..])])
            .partition(|(machine, _)| machine.is_single_threaded());
        results.push(run_guests(sh, checkpoints, &single_threaded));
        results.extend(others.into_iter().map(|guest| run_guests(sh, checkpoints, &[guest])));

        results.push(if node::can_run() {
            // A test runs the `kubectl` lines of this page, and changes to the docs reset no stage.
            let manual = [include_str!("../../docs/kubernetes.md")];
            let stage = Stage::new("All of `cargo xtask node`").depending_on(&manual);
            checkpoints.stage(&stage, || node::run(sh, &[]))
        } else {
            // This call only reports what the machine lacks, which must not count as a pass.
            node::run(sh, &[])
        });
    } else {
        leave_out(
            "JVMs in guests and on musl, the other architecture, the packages, a kubelet, systemd, and clippy for macOS and Windows: add --full",
        );
    }
    leave_out("Linux 6.12, and the hard workloads in guests: `cargo xtask vm`");
    leave_out(
        "the long runs: `cargo xtask step`, `soak`, `accuracy`, `bench`, `wine` and `dist --check`",
    );
    results.into_iter().collect()
}

/// Runs guests side by side, each with the tests that its filters select, and as a stage of its own.
fn run_guests(sh: &Shell, checkpoints: &Checkpoints, guests: &[(Machine, &[&str])]) -> Result<()> {
    let mut prepared = Vec::new();
    for (machine, filters) in guests {
        let stage = Stage::new(machine.name()).depending_on(filters);
        if checkpoints.is_due(&stage) {
            let name = format!("Building the guest for {}", machine.name());
            prepared.push((stage, quiet_stage(&name, || machine.prepare(sh, filters))?));
        }
    }
    thread::scope(|scope| {
        let running = Vec::from_iter(prepared.iter().map(|(stage, guest)| {
            let sh = sh.clone();
            scope.spawn(move || checkpoints.stage(stage, || guest.boot(&sh)))
        }));
        let results =
            running.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        results.fold(Ok(()), Result::and)
    })
}

/// Runs the ignored tests whose names contain `part`. They take too long even for `--full`.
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
        // Building the static binary has replaced the usual binary, so that one is restored.
        build::jprof(sh).map(|_| suite)
    })
}

fn takes_bpf(sh: &Shell, suite: &Suite) -> Result<bool> {
    let probe = selection::only(&Catalog::read(sh)?.usual, &["this_kernel_takes_bpf"])?;
    Ok(suite.run(sh, &probe, 1, &[]).is_ok())
}

fn beside(
    sh: &Shell,
    verifier: Option<&Verifier>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match verifier {
        Some(verifier) => verifier.run_beside(sh, work),
        None => work(),
    }
}

/// Runs the tests on this machine's kernel. The guest of `verifier` runs beside the tests that mostly wait.
fn run_end_to_end(
    sh: &Shell,
    suite: &Suite,
    options: &Options,
    checkpoints: &Checkpoints,
    verifier: Option<&Verifier>,
) -> Result<()> {
    let all = Catalog::read(sh)?.usual;
    let (sharing, _) = selection::split(&all, &SHARING)?;
    let mut tests = suite.runnable(selection::only(&all, &options.names)?);
    let is_quick = !options.full && options.names.is_empty();
    let slow =
        SLOW.iter().copied().filter(|_| is_quick).map(|part| (part, "add --full".to_owned()));
    // The single-stepper's tests exist only on x86-64.
    let slow = slow.filter(|(part, _)| Arch::X86_64.is_native() || !part.starts_with("stepping"));
    for (part, reason) in [deploy::provide(sh)?, without_kernel_cores(sh)?, slow.collect()].concat()
    {
        let (lacking, _) = selection::split(&all, &[part])?;
        for test in tests.extract_if(.., |test| lacking.contains(test)) {
            leave_out(format!("{test}: {reason}"));
        }
    }
    // Each name that the user gave must match a test that has not been left out.
    selection::only(&tests, &options.names)?;
    if tests.iter().any(|test| test.contains("the_collectors") || test.contains("tail_samples")) {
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
    if tests.iter().any(|test| test.starts_with("requests::")) {
        let (_, home) = jdk::for_building(&suite.jdks)?;
        let folder = quiet_stage("Building the services", || services::provide(sh, home))?;
        sh.set_var("JPROF_TEST_SERVICES", folder);
    }
    if tests.iter().any(|test| test.starts_with("requests::traces::")) {
        let jaeger = quiet_stage("Building Jaeger", || observability::jaeger(sh))?;
        sh.set_var("JPROF_TEST_JAEGER", jaeger);
        sh.set_var("JPROF_TEST_PROMETHEUS", observability::prometheus(sh)?);
    }
    if tests.iter().any(|test| test.contains("firefox")) {
        sh.set_var("JPROF_TEST_FIREFOX", checks::provide_firefox(sh)?);
    }
    let (shared, alone): (Vec<_>, Vec<_>) = tests.into_iter().partition(|it| sharing.contains(it));
    let jdks = Vec::from_iter(suite.jdks.keys());
    let run = |name: &str, tests: Vec<String>, at_once| {
        if tests.is_empty() {
            return Ok(());
        }
        let stage = Stage::new(name).depending_on(&tests).depending_on(&jdks);
        checkpoints.stage(&stage, || suite.run(sh, &tests, at_once, &options.harness))
    };
    // The browser's test measures no speed, so it can run while the guest finishes.
    let (in_browser, alone) = alone
        .into_iter()
        .partition(|it| it.starts_with("page::the_page_agrees_with_the_command_line_in_chromium"));
    let first = beside(sh, verifier, || {
        let first = run("End-to-end tests that share the CPUs", shared, SHARING_AT_ONCE);
        first.and(run("The page in Chromium", in_browser, 1))
    });
    if !options.full {
        return first.and(run("End-to-end tests that run alone", alone, 1));
    }
    // With a stage for each area, an interruption or a failure costs only that area.
    let mut result = first;
    for (area, tests) in selection::by_area(alone) {
        result = result.and(run(&format!("End-to-end tests that run alone: {area}"), tests, 1));
    }
    result
}

/// Leaves out the test of the kernel's core dumps if the kernel does not write them to the working folder.
fn without_kernel_cores(sh: &Shell) -> Result<Vec<selection::Omission>> {
    if !sh.read_file("/proc/sys/kernel/core_pattern")?.contains(['/', '|']) {
        return Ok(Vec::new());
    }
    let fix = "run `sysctl kernel.core_pattern=core`";
    ensure!(!system::is_ci(), "core dumps do not go to the working folder; {fix}");
    Ok(vec![("a_core_from_the_kernel", fix.into())])
}
