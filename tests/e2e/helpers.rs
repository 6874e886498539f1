//! Tests `list`, `doctor`, the help, the completions and the man page.

use std::{fs, process::Command};

use jprof_tests::{Jdk, Workload, classes, jprof, output, rig::Container, run, wrapped};

use crate::bad_input::expect_refusal;

#[test]
fn list_has_each_jvm_and_none_of_its_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let (jdk, jar) = (Jdk::newest(), folder.path().join("shop.jar"));
    run(&format!(
        "{}/bin/jar cfe {} Trickle -C {} .",
        jdk.home.display(),
        jar.display(),
        classes().display()
    ));
    let from_jar = jdk.start(&format!("-Dpassword=hunter2 -jar {} hunter2", jar.display()));
    let plain: Vec<_> = Jdk::long_term()
        .into_iter()
        .map(|jdk| (jdk.start("-Dwarmup=0 Trickle"), jdk.version))
        .collect();
    let container = Container::java("list", &jdk, "Trickle");
    let mut in_container = Workload::start(container.command());

    let listing = output(jprof("list"));
    let row = |part: &str| {
        let mut rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.find(|row| row.contains(&part)).expect(&listing)
    };
    assert_eq!(row(&from_jar.pid().to_string())[4], "shop.jar");
    for (workload, version) in &plain {
        let row = row(&workload.pid().to_string());
        assert_eq!([row[1], row[4]], ["root", "Trickle"]);
        assert_eq!(row[2].split(['.', 'u']).next().unwrap(), version.to_string());
    }
    assert_ne!(row(&container.id[..12])[1], "root");
    assert!(!listing.contains("hunter2"));
    in_container.finish();
}

#[test]
fn list_tells_root_what_it_lacks_and_not_to_use_sudo() {
    let _unreadable = Jdk::newest().start("Crowded 0");
    let listing = wrapped("setpriv --bounding-set=-all", "", &jprof("list")).output().unwrap();
    let messages = String::from_utf8(listing.stderr).unwrap();
    assert!(messages.contains("CAP_SYS_PTRACE") && !messages.contains("sudo"), "{messages}");
}

#[test]
fn the_pid_of_a_wrapper_is_refused_with_the_pid_of_its_jvm() {
    let java = Jdk::newest().command("-Dwarmup=1100 Trickle");
    let wrapper = Workload::start(wrapped("timeout 100", "", &java));
    let fix = format!("use --pid {}", wrapper.child_pid());
    for command in ["", "stack", "codecache"] {
        expect_refusal(
            jprof(&format!("{command} -p {}", wrapper.pid())),
            1,
            &["\"timeout\"", &fix],
        );
    }
}

#[test]
fn doctor_describes_a_healthy_host_and_jvm() {
    let jdk = Jdk::newest();
    let workload = jdk.start("-XX:+UseParallelGC -Dpassword=hunter2 Trickle");
    let report = output(jprof(&format!("doctor --pid {}", workload.pid())));
    let (kernel, version) = (run("uname -r"), format!("JDK {}", jdk.version));
    for part in [
        kernel.trim(),
        "the program loads",
        "perf_event_paranoid",
        "lockdown",
        &version,
        "+UseParallelGC",
        "build id",
        "have names",
        "uprobes can be set",
        "switches can be traced",
    ] {
        assert!(report.contains(part), "no {part} in:\n{report}");
    }
    assert!(!report.contains("FAIL") && !report.contains("hunter2"), "{report}");
}

#[test]
fn doctor_gives_each_failure_its_fix() {
    let expect_failure = |mut command: Command, cause: &str, fix: &str| {
        let output = command.output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        let mut lines =
            report.lines().skip_while(|it| !(it.starts_with("FAIL") && it.contains(cause)));
        assert!(
            lines.nth(1).is_some_and(|it| it.contains("Fix: ") && it.contains(fix)),
            "{report}"
        );
        assert_eq!(output.status.code(), Some(1));
    };
    let doctor = |wrapper, set_up| wrapped(wrapper, set_up, &jprof("doctor"));
    expect_failure(doctor("setpriv --bounding-set=-all", ""), "CAP_BPF", "give jprof those");
    expect_failure(
        doctor("unshare --mount", "mount -t tmpfs none /sys/kernel/btf"),
        "vmlinux",
        "CONFIG_DEBUG_INFO_BTF",
    );
    let locked_down = "mount -t tmpfs none /sys/kernel; mkdir /sys/kernel/security
        echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown";
    expect_failure(doctor("unshare --mount", locked_down), "confidentiality", "lockdown=integrity");
    expect_failure(jprof("doctor -p 4194304"), "no process", "jprof list");
}

#[test]
fn help_opens_with_examples() {
    for command in ["", "agent", "stack", "codecache", "doctor"] {
        let help = output(jprof(&format!("{command} --help")));
        assert_eq!(help.lines().nth(2), Some("Examples:"), "{help}");
    }
}

#[test]
fn completions_and_the_man_page_have_every_commands_options() {
    let folder = tempfile::tempdir().unwrap();
    let [script, page] = ["completions BASH", "man"].map(|command| {
        let path = folder.path().join(&command[..3]);
        fs::write(&path, output(jprof(command))).unwrap();
        path.display().to_string()
    });
    let mut bash = Command::new("bash");
    bash.arg("-c").arg(format!(
        ". {script}; COMP_WORDS=(jprof stack --mi); COMP_CWORD=2; _jprof jprof --mi stack; echo $COMPREPLY"
    ));
    assert_eq!(output(bash), "--mixed\n");
    let rendered = run(&format!("groff -man -Tascii -P-cbou {page}"));
    for option in ["--debug-non-safepoints", "--pyroscope-url", "--mixed", "--perf-map"] {
        assert!(rendered.contains(option), "{rendered}");
    }
}
