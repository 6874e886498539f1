//! Tests that bad input is refused before any recording, with one line that gives the cause and the
//! fix.

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

use jprof_tests::{Jdk, Sandbox, Workload, classes, jprof, run, wrapped};
use nix::libc;

#[track_caller]
pub fn expect_refusal(mut command: Command, status: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(message.starts_with("jprof: ") && message.lines().count() == 1, "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message} should have {parts:?}");
    assert_eq!(output.stdout, b"");
}

/// Starts a program that is not a JVM. If `library` is given, the program loads a library of that
/// name.
fn impostor(program: &Path, folder: &Path, library: Option<&str>) -> Workload {
    let mut command = Command::new(program);
    if let Some(name) = library {
        fs::copy(classes().join("libcallbacks.so"), folder.join(name)).unwrap();
        command.env("LD_PRELOAD", folder.join(name));
    }
    let mut echo = Workload::spawn(command);
    echo.send_line();
    echo.wait_for("");
    echo
}

#[test]
fn invalid_options_are_refused_with_what_is_valid() {
    expect_refusal(jprof("-p 1 -F 0"), 2, &["--frequency", "from 1 to 20000"]);
    expect_refusal(jprof("-p 1 -F 1000000"), 2, &["--frequency", "from 1 to 20000"]);
    expect_refusal(jprof("-p 1 -d soon"), 2, &["--duration", "such as 30s"]);
    expect_refusal(jprof("-p -4"), 2, &["--pid", "such as 42"]);
    expect_refusal(jprof("-p 1 -o cpu.svg"), 2, &["cpu.svg", ".pb.gz", "--format"]);
    for arguments in ["28270", "-d 1 28270", "stack 28270", "doctor 28270"] {
        expect_refusal(jprof(arguments), 2, &["-p 28270"]);
    }
}

#[test]
fn a_missing_process_or_a_thread_id_is_refused() {
    expect_refusal(jprof("-p 4194304"), 1, &["no process 4194304", "jprof list"]);
    let workload = Jdk::newest().start("-DtellThread=true Split");
    let fix = format!("use --pid {}", workload.pid());
    expect_refusal(jprof(&format!("-p {}", workload.worker_id())), 1, &["is a thread", &fix]);
    expect_refusal(jprof(&format!("-p {} -p 4194304", workload.pid())), 1, &["no process 4194304"]);
}

#[test]
fn programs_that_are_not_hotspot_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (cat, image) = (Path::new("/bin/cat"), folder.path().join("image"));
    run(&format!("objcopy --add-section .svm_heap=/etc/passwd /bin/cat {}", image.display()));
    for (program, library, parts) in [
        (cat, None, ["not a JVM", "jprof list"]),
        (cat, Some("libj9vm29.so"), ["OpenJ9", "HotSpot"]),
        (cat, Some("libjvm.so"), ["does not export gHotSpotVMStructs", "OpenJDK"]),
        (&image, None, ["native image", "perf"]),
    ] {
        let process = impostor(program, folder.path(), library);
        expect_refusal(jprof(&format!("-p {}", process.pid())), 1, &parts);
    }
}

#[test]
fn unwritable_outputs_are_refused() {
    let workload = Jdk::newest().start("Split");
    let folder = workload.folder().join("folder.pprof");
    fs::create_dir(&folder).unwrap();
    for path in ["/no/such/folder/cpu.pb.gz", "/proc/cpu.pb.gz", folder.to_str().unwrap()] {
        expect_refusal(
            jprof(&format!("-p {} -o {path}", workload.pid())),
            1,
            &["cannot write", path],
        );
    }
}

#[test]
fn missing_privileges_are_named_with_the_fix() {
    let workload = Jdk::newest().start("Split");
    let sandbox = Sandbox::create();
    let command = sandbox.command(&format!("-p {}", workload.pid()));
    expect_refusal(command, 1, &["not allowed", "sudo", "CAP_BPF"]);

    // Root in a user namespace has every capability there, but none on the host, where BPF needs
    // them.
    let command =
        wrapped("unshare --user --map-root-user", "", &jprof(&format!("-p {}", workload.pid())));
    expect_refusal(command, 1, &["not allowed", "sudo"]);
}

#[test]
fn a_kernel_without_btf_is_refused() {
    let workload = Jdk::newest().start("Split");
    let hide = "mount -t tmpfs none /sys/kernel/btf";
    let command = wrapped("unshare --mount", hide, &jprof(&format!("-p {}", workload.pid())));
    expect_refusal(command, 1, &["lacks BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn a_kernel_in_lockdown_is_refused() {
    let workload = Jdk::newest().start("Crowded 0");
    let lock = "mount -t tmpfs none /sys/kernel; mkdir /sys/kernel/security
        echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown";
    let command = wrapped("unshare --mount", lock, &jprof(&format!("-p {}", workload.pid())));
    expect_refusal(command, 1, &["locked down", "lockdown=integrity"]);
}

/// CRI-O's default seccomp profile blocks this call. A filter can return either of two errors.
#[test]
fn a_seccomp_filter_that_blocks_perf_events_is_named_with_the_fix() {
    let workload = Jdk::newest().start("Crowded 0");
    for error in [libc::EPERM, libc::ENOSYS] {
        let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_perf_event_open as u32, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let install = move || {
            let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            // SAFETY: the kernel only reads the filter, which outlives the call.
            let status =
                unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
            Ok(nix::Error::result(status).map(drop)?)
        };
        let mut command = jprof(&format!("-p {}", workload.pid()));
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(install) };
        expect_refusal(command, 1, &["seccomp", "seccompProfile.type=Unconfined"]);
    }
}
