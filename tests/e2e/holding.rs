//! Tests that a JVM keeps running, whatever happens to jprof while it has the JVM's threads
//! stopped.

use std::{fs, io::Write, os::unix::process::CommandExt, process::Stdio};

use jprof_tests::{Jdk, Workload, jprof, rig::wait_until, wrapped};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

fn status(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap()
}

#[test]
fn no_signal_that_can_be_handled_leaves_a_jvm_stopped() {
    // With this many threads, jprof holds the JVM for long enough that the test can signal it
    // meanwhile.
    let mut workload = Jdk::newest().start("Crowded 3000");
    let is_held = || !status(workload.pid()).contains("TracerPid:\t0\n");
    let suspending = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];
    for signal in suspending.into_iter().chain([Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1]) {
        let mut command =
            wrapped("env --default-signal", "", &jprof(&format!("stack -p {}", workload.pid())));
        // The kernel suspends a process group only if a parent outside it could resume it, so the
        // job gets its own group. Its output is never read.
        let mut job = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        while !is_held() {
            assert!(job.try_wait().unwrap().is_none());
        }
        kill(Pid::from_raw(job.id() as i32), signal).unwrap();
        let state = if suspending.contains(&signal) { "State:\tT" } else { "State:\tZ" };
        wait_until(&format!("{signal} had its usual effect"), || status(job.id()).contains(state));
        wait_until("jprof had released the JVM", || !is_held());
        job.kill().and_then(|()| job.wait()).unwrap();
    }
    assert!(workload.finish());
}

#[test]
fn the_jvm_is_released_even_if_jprof_blocks_on_its_log() {
    let (_reader, mut writer) = std::io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
    writer.write_all(&vec![0; capacity]).unwrap();
    let java = Jdk::newest().command("Split");
    let mut command = jprof("--");
    // At this log level, jprof writes to its log while it holds the starting JVM.
    command
        .arg(java.get_program())
        .args(java.get_args())
        .env("JPROF_LOG", "jprof_capture::hotspot=debug");
    command.stderr(writer);
    let launched = Workload::start(command);
    let threads = fs::read_dir(format!("/proc/{}/task", launched.pid())).unwrap();
    let mut calls = threads.flat_map(|it| fs::read_to_string(it?.path().join("syscall")));
    assert!(calls.any(|call| call.starts_with(&format!("{} 0x2 ", nix::libc::SYS_write))));
}
