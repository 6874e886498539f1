//! Tests `jprof -- COMMAND`, and its setting of `DebugNonSafepoints` in the JVMs that it starts.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use jprof_tests::{
    Finished, Jdk, Planted, Sample, Workload, classes, jprof, launch, output, record,
    rig::wait_until, wrapped,
};
use nix::{
    libc::SYS_openat,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::bad_input::expect_refusal;

fn shell(script: &str) -> Command {
    let mut command = jprof("-o /dev/null --format pprof -- sh -c");
    command.arg(script);
    command
}

/// Keeps jprof's summary out of the tests' output.
fn start_quietly(mut command: Command) -> Workload {
    command.stderr(Stdio::null());
    Workload::start(command)
}

fn java_line(jdk: &Jdk, arguments: &str) -> String {
    format!("{}/bin/java -cp {} {arguments}", jdk.home.display(), classes().display())
}

fn is_unnamed_or_cut(sample: &Sample) -> bool {
    sample.is_cut() || sample.has_part("[stale code]") || sample.has_part("[unknown")
}

#[test]
fn a_short_javac_run_is_profiled_whole() {
    for jdk in Jdk::long_term() {
        let folder = tempfile::tempdir().unwrap();
        let mut javac = Command::new(jdk.home.join("bin/javac"));
        javac.arg("-d").arg(folder.path()).args(["-cp".as_ref(), classes().as_os_str()]);
        javac.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/java/Hard.java"));
        let profile = launch("-F 1999", &javac).profile;
        println!(
            "{jdk}: {:.2}% of {} samples are unnamed or cut",
            profile.percent(is_unnamed_or_cut),
            profile.count()
        );
        profile.expect(99.0, "are named and whole", |sample| !is_unnamed_or_cut(sample));
        // These frames show that the profile covers the start of the run, its end, and the JIT
        // compiler.
        for part in [
            "LauncherHelper.checkAndLoadMain",
            "JavaCompiler.generate",
            "C2Compiler::compile_method",
        ] {
            assert!(profile.percent(|sample| sample.has_part(part)) > 0.0, "no {part}");
        }
    }
}

#[test]
fn the_jvms_of_a_script_are_followed_and_no_other() {
    let bystander = Jdk::newest().start("Split");
    let java = java_line(&Jdk::newest(), "-Dmillis=300 Straight");
    let mut script = Command::new("sh");
    // The second JVM outlives its parent, and the third replaces the shell.
    script.arg("-c").arg(format!("{java}; ({java} &); sleep 0.2; exec {java}"));
    let profile = launch("-F 499", &script).profile;
    let working = profile.only(|sample| sample.has("Straight.main"));
    let pids: std::collections::BTreeSet<_> = working.samples.iter().map(|it| it.pid).collect();
    assert_eq!(pids.len(), 3);
    profile.expect(100.0, "are from the command's JVMs", |sample| sample.pid != bystander.pid());
}

#[test]
fn the_commands_exit_status_is_passed_on() {
    let status = |mut command: Command| command.output().unwrap().status.code();
    assert_eq!(status(shell("exit 0")), Some(0));
    assert_eq!(status(shell("exit 42")), Some(42));
    assert_eq!(status(shell("kill -KILL $$")), Some(137));
    assert_eq!(status(shell("kill -40 $$")), Some(168), "a real-time signal");
    assert_eq!(status(shell(&java_line(&Jdk::newest(), "NoSuchClass"))), Some(1));
    assert_eq!(status(jprof("-o /dev/full --format pprof -- true")), Some(1));
    // The status is also passed on if the recording ends before the command.
    let mut command = jprof("-d 100ms -- sh -c");
    command.arg("sleep 0.5; exit 7");
    assert_eq!(status(command), Some(7));
    expect_refusal(jprof("-- no-such-program"), 127, &["no-such-program", "full path"]);
    expect_refusal(jprof("-- /etc/passwd"), 126, &["/etc/passwd", "denied"]);
    let messages = shell("true").output().unwrap().stderr;
    assert!(String::from_utf8(messages).unwrap().contains("started no JVM"));
}

#[test]
fn the_command_runs_as_the_invoking_user_with_their_limits() {
    let jdk = Jdk::newest();
    let home = jdk.moved_to("/mnt/jdk".as_ref()).home;
    let set_up = format!(
        "mount -t tmpfs none /mnt; mkdir /mnt/jdk; mount --rbind {} /mnt/jdk; cp {}/Straight.class /mnt; cd /mnt; ulimit -Sn 777",
        jdk.prefix().display(),
        classes().display()
    );
    let mut inner = jprof("-o - -- sh -c");
    inner.arg(format!(
        "echo $(id -u) $(id -G) $USER $(ulimit -Sn); {}/bin/java -Dmillis=300 Straight",
        home.display()
    ));
    let text =
        output(wrapped("env SUDO_UID=65534 SUDO_GID=65534 unshare --mount", &set_up, &inner));
    assert!(
        text.starts_with("65534 65534 nobody 777\n") && text.contains("Straight.main"),
        "{text}"
    );
}

#[test]
fn signals_and_input_reach_the_command() {
    for (signal, status) in [(Signal::SIGTERM, 143), (Signal::SIGINT, 130), (Signal::SIGHUP, 129)] {
        // Tests that run in the background inherit some signals as ignored, so `env` resets them.
        let inner = jprof(&format!("-o cpu.collapsed -- {}", java_line(&Jdk::newest(), "Split")));
        let mut launched = start_quietly(wrapped("env --default-signal", "", &inner));
        launched.signal(signal);
        assert_eq!(launched.exit_status(), Some(status));
        let stacks = std::fs::read_to_string(launched.folder().join("cpu.collapsed")).unwrap();
        assert!(stacks.contains("Split.round"), "{stacks}");
    }
    assert!(
        start_quietly(jprof(&format!(
            "-o /dev/null --format pprof -- {}",
            java_line(&Jdk::newest(), "Split")
        )))
        .finish()
    );
}

#[test]
fn a_signal_ends_the_wait_for_a_pipes_reader() {
    let folder = tempfile::tempdir().unwrap();
    let inner = jprof("-o pipe.collapsed -- true");
    let mut command = wrapped("env --default-signal", "mkfifo pipe.collapsed", &inner);
    let mut child = command.current_dir(folder.path()).stderr(Stdio::piped()).spawn().unwrap();
    // jprof prints this message just before it opens the output.
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    let first = messages.next().unwrap().unwrap();
    assert!(first.contains("started no JVM"), "{first}");
    let call = || std::fs::read_to_string(format!("/proc/{}/syscall", child.id())).unwrap();
    wait_until("jprof was opening the pipe", || call().starts_with(&format!("{SYS_openat} ")));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    wait_until("jprof had ended", || child.try_wait().unwrap().is_some());
}

#[test]
fn the_command_has_the_terminal_and_one_signal_for_ctrl_c() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = "trap 'n=$((n+1))' INT; test -t 0 && test -t 1 && echo ready; until [ \"$n\" ]; do :; done; sleep 0.3; exit $((10+n))";
    let mut command = wrapped("env --default-signal setsid --ctty", "", &shell(script));
    let [input, output] = [(); 2].map(|()| terminal.slave.try_clone().unwrap());
    let mut child = command.stdin(input).stdout(output).stderr(Stdio::null()).spawn().unwrap();
    let mut keyboard = File::from(terminal.master);
    assert_eq!(BufReader::new(&keyboard).lines().next().unwrap().unwrap().trim(), "ready");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(11));
}

#[test]
fn killing_jprof_leaves_its_jvm_running() {
    let mut launched = start_quietly(jprof(&format!("-- {}", java_line(&Jdk::newest(), "Split"))));
    let jvm = launched.child_pid();
    launched.signal(Signal::SIGKILL);
    assert!(output(jprof(&format!("-p {jvm} -d 300ms"))).contains("Split.round"));
    // `finish` closes the input that the JVM shares with jprof, so the JVM exits too.
    assert!(!launched.finish());
}

/// Returns the percentage of the work that is in `Straight.threeQuarters`, and the number of
/// samples in the work.
fn share_of_three_quarters(run: &Finished) -> (f64, u64) {
    let working = run.profile.only(|sample| sample.has("Straight.main"));
    (working.percent(|sample| sample.has("Straight.threeQuarters")), working.count())
}

/// Returns the percentage of samples that the summary calls approximate.
fn approximate(run: &Finished) -> f64 {
    let line = run.summary.lines().find(|line| line.contains("are approximate"));
    line.map_or(0.0, |line| {
        line[3..line.find('%').unwrap()].trim_start_matches(['<', '>']).parse().unwrap()
    })
}

#[test]
fn debug_non_safepoints_puts_time_in_the_inlined_method_that_spent_it() {
    Jdk::each_in_parallel(|jdk| {
        let command = jdk.command("-Dmillis=1500 Straight");
        let [with, without] = ["", "--debug-non-safepoints=false"]
            .map(|it| launch(&format!("-F 9973 {it}"), &command));
        let [(share, samples), (share_without_flag, _)] =
            [&with, &without].map(share_of_three_quarters);
        println!(
            "{jdk}: 75% comes out as {share:.1}% with the flag, and {share_without_flag:.1}% without"
        );
        // The drift is for the loop around the two methods, and for the time before they are
        // compiled.
        Planted { share: 75.0, drift: 2.0, resolution: 5.0 }.expect(share, samples, &with.profile);
        assert!((share_without_flag - 75.0).abs() > 15.0, "{}", without.profile);
        assert!(
            approximate(&with) < 2.0 && approximate(&without) > 70.0,
            "{}{}",
            with.summary,
            without.summary
        );
    });
}

#[test]
fn code_that_was_compiled_before_debug_non_safepoints_counts_as_approximate() {
    Jdk::each_in_parallel(|jdk| {
        // With on-stack replacement, the outermost loop would be compiled after the flag is set.
        let workload = jdk.start("-XX:-UseOnStackReplacement -Dwarmup=1500 Split");
        let doctor = || output(jprof(&format!("doctor -p {}", workload.pid())));
        record(&workload, "-d 100ms");
        assert!(doctor().contains("recorded only at calls"), "recording alone writes nothing");
        for option in ["--debug-non-safepoints", ""] {
            let run = record(&workload, &format!("-d 300ms -F 499 {option}"));
            assert!(approximate(&run) > 80.0, "{}", run.summary);
        }
        assert!(doctor().contains("since DebugNonSafepoints was set"));
    });
}
