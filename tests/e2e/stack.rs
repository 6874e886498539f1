//! Tests `jprof stack` against jstack.

use std::{collections::BTreeMap, fs, path::Path};

use jprof_tests::{Jdk, Workload, jprof, output, rig::wait_until, run, wrapped};
use nix::sys::{ptrace, signal::Signal};
use serde_json::{Value, json};

use crate::bad_input::expect_refusal;

/// The arguments that run `Hung`. It reserves little memory, since gcore would write all of it out.
const HUNG: &str = "-Xmx32m -XX:CompressedClassSpaceSize=16m -XX:ReservedCodeCacheSize=16m Hung";
const SPINNING: &str = "spinning\n\x1b[2J线程";
const STUCK: [&str; 14] = [
    "main",
    "Finalizer",
    "holder",
    "blocked",
    "blocked-on-class",
    "parked",
    "waiting",
    "waiting-a-while",
    "reflecting",
    "left-first",
    "right-first",
    "monitor-first",
    "lock-first",
    "compiled",
];

fn stack(arguments: &str) -> String {
    output(jprof(&format!("stack {arguments}")))
}

/// Returns the lines below each stuck thread's heading, without the details that only jprof or only
/// jstack prints.
fn stuck_threads(dump: &str) -> BTreeMap<&str, Vec<String>> {
    let comparable = |line: &str| match line.trim().split_once(['(', '<']) {
        _ if line.contains("- locked") || line.contains("- held by") => None,
        Some((name, place)) if name.starts_with("at ") => {
            // JDK 8 ends a generated class's name with a hash, and some other JDKs end it with an
            // address.
            let name = match name.split_once('/') {
                Some((class, rest)) => format!("{class}.{}", rest.rsplit('.').next().unwrap()),
                None => name.into(),
            };
            Some(format!("{name}({}", place.rsplit('/').next().unwrap()))
        }
        // The awaited object is in a variable that compiled code may have dropped, so it is not
        // compared.
        Some((verb, _)) if verb == "- waiting on " => Some(verb.into()),
        // JDK 11 says this in place of "locked".
        Some(("- waiting to re-lock in wait", _)) => None,
        _ => Some(line.trim().into()),
    };
    let threads = dump.split("\n\n").filter_map(|paragraph| {
        let name = paragraph.strip_prefix('"')?.split_once("\" #")?.0;
        Some((name, paragraph.lines().skip(1).filter_map(comparable).collect()))
    });
    let threads: BTreeMap<_, _> = threads.filter(|(name, _)| STUCK.contains(name)).collect();
    assert_eq!(threads.len(), STUCK.len(), "{dump}");
    threads
}

fn thread<'a>(dump: &'a Value, name: &str) -> &'a Value {
    let mut threads = dump["threads"].as_array().unwrap().iter();
    threads.find(|it| it["name"] == name).unwrap_or_else(|| panic!("no {name} in {dump:#}"))
}

fn expect_locks_and_deadlocks(dump: &Value) {
    for (name, how, class, owner) in [
        ("blocked", "enter", "java.lang.Object", json!("holder")),
        ("blocked-on-class", "enter", "java.lang.Class for Hung", json!("holder")),
        ("parked", "park", "java.util.concurrent.locks.ReentrantLock$NonfairSync", json!("holder")),
        ("waiting", "wait", "java.lang.Object", Value::Null),
        ("left-first", "enter", "Hung$Right", json!("right-first")),
    ] {
        let lock = &thread(dump, name)["waits_for"];
        assert_eq!(
            [&lock["how"], &lock["class"], &lock["owner"]["name"]],
            [&json!(how), &json!(class), &owner],
            "{name}"
        );
    }
    let ids = |names: [&str; 2]| names.map(|name| thread(dump, name)["java_id"].clone());
    let cycles = [ids(["left-first", "right-first"]), ids(["monitor-first", "lock-first"])];
    assert_eq!(dump["deadlocks"], json!(cycles));
    let frames = thread(dump, SPINNING)["frames"].as_array().unwrap();
    assert_eq!(frames.last().unwrap()["name"], "java.lang.Thread.run");
}

fn json_of(arguments: &str) -> Value {
    serde_json::from_str(&stack(&format!("--json {arguments}"))).unwrap()
}

#[test]
fn stuck_threads_match_jstack_frame_for_frame() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start(HUNG);
        let target = format!("--pid {}", workload.pid());
        wait_until("main was reading", || stack(&target).contains("FileInputStream.readBytes"));
        let (ours, theirs) =
            (stack(&target), run(&format!("{}/bin/jstack {}", jdk.home.display(), workload.pid())));
        assert_eq!(stuck_threads(&ours), stuck_threads(&theirs));
        assert!(ours.ends_with("Found 2 deadlocks.\n") && theirs.contains("Found 2 deadlocks."));
        assert!(
            ours.contains("\"spinning\u{fffd}\u{fffd}[2J线程\"") && ours.contains("\"VM Thread\""),
            "{ours}"
        );

        let mixed = stack(&format!("{target} --mixed"));
        let compiled = mixed.split("\n\n").find(|it| it.starts_with("\"compiled\"")).unwrap();
        for part in
            ["Unsafe_Park(libjvm.so) [native]", "(Native Method) [native method]", "[inlined]"]
        {
            assert!(compiled.contains(part), "{compiled}");
        }
        assert!(!mixed.contains("[unknown"), "{mixed}");
        expect_locks_and_deadlocks(&json_of(&target));
    }
}

#[test]
fn owners_are_found_whatever_the_locking_and_the_shape_of_objects() {
    Jdk::each_in_parallel(|jdk| {
        let mut shapes: Vec<_> = jdk.collectors().into_iter().map(|it| it.1).collect();
        shapes.retain(|flags| flags.contains("ZGC") || flags.contains("Shenandoah"));
        shapes.push("-XX:-UseCompressedOops -XX:-UseCompressedClassPointers -Xshare:off");
        match jdk.version {
            21 => shapes.push("-XX:+UnlockExperimentalVMOptions -XX:LockingMode=2"),
            25 => shapes.extend(["-XX:LockingMode=1", "-XX:+UseCompactObjectHeaders"]),
            _ => {}
        }
        for shape in shapes {
            let workload = jdk.start(&format!("{shape} -Dwarmup=50 -Xmx128m Hung"));
            expect_locks_and_deadlocks(&json_of(&format!("--pid {}", workload.pid())));
        }
    });
}

/// Returns the letter of each thread's state, and whether any thread is being traced.
fn states(workload: &Workload) -> (String, bool) {
    let tasks = fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap();
    let statuses: Vec<_> = tasks.flat_map(|it| fs::read(it?.path().join("status"))).collect();
    let statuses = statuses.iter().map(|bytes| String::from_utf8_lossy(bytes));
    let letters = statuses.clone().flat_map(|it| it.split_once("State:\t")?.1.chars().next());
    (letters.collect(), statuses.clone().any(|it| !it.contains("TracerPid:\t0\n")))
}

#[test]
fn a_jvm_is_left_running_or_stopped_as_it_was() {
    let mut workload = Jdk::newest().start(HUNG);
    let target = format!("--pid {}", workload.pid());
    stack(&target);
    let (letters, is_traced) = states(&workload);
    assert!(!letters.contains(['T', 't']) && !is_traced, "{letters}");

    workload.signal(Signal::SIGSTOP);
    let is_stopped = || states(&workload).0.chars().all(|letter| letter == 'T');
    wait_until("the JVM had stopped", is_stopped);
    expect_locks_and_deadlocks(&json_of(&target));
    wait_until("the JVM was stopped again", is_stopped);
    workload.signal(Signal::SIGCONT);
    assert!(workload.finish());
}

#[test]
fn a_jvm_that_takes_signals_all_the_time_loses_none() {
    for case in ["Hard$Safepoints", "Hard$Throwing"] {
        let mut workload = Jdk::all()[0].start(&format!("Hard {case}"));
        for _ in 0..15 {
            let dump = stack(&format!("--pid {}", workload.pid()));
            assert!(dump.contains("Workload$1.run") && !dump.contains("[stale code]"), "{dump}");
        }
        assert!(workload.finish());
    }
}

#[test]
fn a_blocked_thread_that_a_debugger_holds_still_has_its_stack() {
    let workload = Jdk::newest().start(HUNG);
    let target = format!("--pid {}", workload.pid());
    let before = json_of(&target);
    let id = thread(&before, "parked")["thread_id"].as_i64().unwrap();
    // A separate thread is the tracer, because the kernel detaches it when that thread ends.
    let after = std::thread::spawn(move || {
        ptrace::seize(nix::unistd::Pid::from_raw(id as i32), ptrace::Options::empty()).unwrap();
        json_of(&target)
    });
    assert_eq!(thread(&after.join().unwrap(), "parked"), thread(&before, "parked"));
}

fn start_dumpable(jdk: &Jdk) -> Workload {
    let mut workload = Workload::start(wrapped(
        "env MALLOC_ARENA_MAX=1",
        "ulimit -c unlimited",
        &jdk.command(HUNG),
    ));
    let target = format!("--pid {}", workload.pid());
    wait_until("main was reading", || stack(&target).contains("FileInputStream.readBytes"));
    assert!(workload.is_running());
    workload
}

fn expect_same_as_live(core: &Path, live: &str) {
    let source = format!("--core {}", core.display());
    assert_eq!(stuck_threads(&stack(&source)), stuck_threads(live));
    expect_locks_and_deadlocks(&json_of(&source));
    let mixed = stack(&format!("{source} --mixed"));
    assert!(mixed.contains("Unsafe_Park") && mixed.contains("\"VM Thread\""), "{mixed}");
    assert!(!mixed.contains("[unknown"), "{mixed}");
}

#[test]
fn a_core_from_gcore_gives_what_the_live_jvm_did() {
    Jdk::each_in_parallel(|jdk| {
        let workload = start_dumpable(jdk);
        let (pid, folder) = (workload.pid(), workload.folder().display());
        let live = stack(&format!("--pid {pid}"));
        run(&format!("gcore -o {folder}/core {pid}"));
        expect_same_as_live(Path::new(&format!("{folder}/core.{pid}")), &live);
    });
}

#[test]
fn a_core_from_the_kernel_gives_what_the_live_jvm_did() {
    Jdk::each_in_parallel(|jdk| {
        let mut workload = start_dumpable(jdk);
        let live = stack(&format!("--pid {}", workload.pid()));
        workload.signal(Signal::SIGABRT);
        assert_eq!(workload.exit_status(), None);
        let core = workload.folder().read_dir().unwrap().next().expect("a core dump");
        expect_same_as_live(&core.unwrap().path(), &live);
    });
}

#[test]
fn a_core_whose_jdk_has_moved_needs_the_jdk_option_and_a_damaged_core_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::newest().copy(folder.path());
    let workload = start_dumpable(&jdk);
    let (pid, folder) = (workload.pid(), folder.path().display());
    let live = stack(&format!("--pid {pid}"));
    run(&format!("gcore -o {folder}/core {pid}"));
    drop(workload);
    run(&format!("mv {folder}/jdk {folder}/moved"));

    let refused = |options: &str, parts: &[&str]| {
        expect_refusal(jprof(&format!("stack {options}")), 1, parts)
    };
    let source = format!("--core {folder}/core.{pid}");
    refused(&source, &["cannot find", "libjvm.so", "--jdk"]);
    refused(&format!("{source} --jdk /usr/share"), &["cannot find", "--jdk"]);
    let moved = stack(&format!("{source} --jdk {folder}/moved/"));
    assert_eq!(stuck_threads(&moved), stuck_threads(&live));

    run(&format!("cp /bin/cat {folder}/moved/lib/server/libjvm.so"));
    refused(&format!("{source} --jdk {folder}/moved"), &["not the build", "--jdk"]);
    for size in ["-1000000", "100000", "200"] {
        run(&format!("truncate -s {size} {folder}/core.{pid}"));
        refused(&source, &["cut off", "ulimit -c"]);
    }
    refused("--core /bin/cat", &["not the core dump", "unpack"]);
    refused("--core /no/such/core", &["cannot read", "No such file"]);
}
