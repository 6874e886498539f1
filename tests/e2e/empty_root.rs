//! Tests the static binary in a root folder that holds nothing else.

use std::{fs, path::Path, process::Command};

use jprof_tests::{
    Jdk, copy_program, jprof, output,
    rig::{Agent, Cgroup, Receiver, make_certificates},
    run, static_binary, wrapped,
};

use crate::{bad_input::expect_refusal, main_job::SPLIT};

fn inside(root: &Path, outer: &Command) -> Command {
    copy_program(&static_binary(), &root.join("jprof"));
    let mut inner = Command::new("chroot");
    inner.arg(root).arg("/jprof").args(outer.get_args());
    let set_up = format!(
        "cd {}; for it in proc sys; do mkdir -p $it; mount --rbind /$it $it; done",
        root.display()
    );
    let mut command = wrapped("unshare --mount", &set_up, &inner);
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("JPROF_INTERVAL", "1s");
    command
}

/// Writes a file in `/etc` of `root`. Also writes an `nsswitch.conf` with a missing module, which
/// would end every look-up if the binary consulted it.
fn add_to_etc(root: &Path, name: &str, text: &str) {
    fs::create_dir_all(root.join("etc/ssl/certs")).unwrap();
    let switch = ["hosts", "passwd"].map(|it| format!("{it}: sss [UNAVAIL=return] files\n"));
    fs::write(root.join("etc/nsswitch.conf"), switch.concat()).unwrap();
    fs::write(root.join("etc").join(name), text).unwrap();
}

#[test]
fn users_are_listed_by_number_unless_the_passwd_file_names_them() {
    assert!(
        !run(&format!("readelf --program-headers {}", static_binary().display()))
            .contains("INTERP")
    );
    let (root, workload) = (tempfile::tempdir().unwrap(), Jdk::newest().start("Trickle"));
    let user = || {
        let listing = output(inside(root.path(), &jprof("list")));
        let mut rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.find(|row| row[0] == workload.pid().to_string()).unwrap()[1].to_owned()
    };
    assert_eq!(user(), "0");
    add_to_etc(root.path(), "passwd", "chief:x:0:0::/:/bin/sh\n");
    assert_eq!(user(), "chief");
}

#[test]
fn the_agent_resolves_host_names_and_trusts_the_installed_root_certificates() {
    let (cgroup, [root, keys]) = (Cgroup::create(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    make_certificates(keys.path());
    let (plain, secure) = (Receiver::start(), Receiver::start_with_tls(keys.path()));
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let agent = |url: &str| {
        inside(root.path(), &Agent::command(&cgroup, &format!("--pyroscope-url {url}")))
    };
    let running = Agent::start(agent(&plain.url()));
    assert!(plain.wait_for("shop", 1).profile.percent(|sample| sample.has("Split.work")) > 0.0);
    running.stop();

    let url = format!("https://localhost:{}", secure.address.port());
    add_to_etc(root.path(), "hosts", "127.0.0.1 localhost\n");
    expect_refusal(agent(&url), 1, &["TLS", "--ca-file"]);
    add_to_etc(
        root.path(),
        "ssl/certs/ca-certificates.crt",
        &fs::read_to_string(keys.path().join("ca.crt")).unwrap(),
    );
    let _running = Agent::start(agent(&url));
    secure.wait_for("shop", 1);
}
