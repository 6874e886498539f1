//! Starts a small service, plants two incidents in it, and prints their culprits.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::Path,
    process::{Command, Stdio},
    thread::{self, sleep},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build, jdk, progress::quiet_stage, system, workloads};

/// Each incident has a request that takes something for long, and another that needs it.
const INCIDENTS: [[&str; 2]; 2] = [["/reload", "/pay"], ["/export", "/receipt"]];
const VICTIMS: usize = 3;

pub fn run(sh: &Shell) -> Result<()> {
    let jprof = quiet_stage("Building jprof", || build::jprof_quickly(sh))?;
    let folder = sh.create_dir(system::target_dir().join("demo-run"))?;
    let classes = folder.join("classes");
    let (version, home) = quiet_stage("Compiling the Java program", || {
        let (version, home) = jdk::any(sh)?;
        workloads::compile_java(sh, version, &home, &classes).map(|()| (version, home))
    })?;

    // The service exits when its input closes, so it cannot outlive this process.
    let mut java = Command::new(home.join("bin/java"))
        .arg("-cp")
        .arg(classes)
        .arg("Checkout")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    eprintln!(
        "Running tests/java/Checkout.java on JDK {version}, with no flags, agent or tracing."
    );
    let line = BufReader::new(java.stdout.take().context("no output")?).lines().next();
    let port = line.context("the service did not start")??.trim_start_matches("port ").parse()?;

    let [recording, page] = ["app.jfr", "app.html"].map(|it| folder.join(it));
    let recorded = record(sh, &jprof, java.id(), &recording, || plant_incidents(port));
    java.wait()?;
    recorded?;
    eprintln!("\n$ jprof report {} --causes", recording.display());
    cmd!(sh, "{jprof} report {recording} --causes").quiet().run()?;
    cmd!(sh, "{jprof} report {recording} -o {page}").quiet().ignore_stderr().run()?;
    eprintln!(
        "\nThe groups that waited are the two incidents. Those that slept are the culprits' own requests, which were slow too."
    );
    eprintln!("For the timeline and the flame graphs, open {} in a browser.", page.display());
    Ok(())
}

/// Records every event of a process, and runs `work` once sampling has begun.
fn record(
    sh: &Shell,
    jprof: &Path,
    pid: u32,
    file: &Path,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let options = format!("--pid {pid} -e all -d 5s -o");
    eprintln!("$ sudo jprof {options} {}", file.display());
    let mut command =
        Command::from(system::as_root(sh, jprof, &[]).args(options.split(' ')).arg(file));
    let mut recording = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (mut log, mut text) =
        (BufReader::new(recording.stderr.take().context("no log")?), String::new());
    while !text.contains("Profiling") && log.read_line(&mut text)? != 0 {}
    let worked = work();
    log.read_to_string(&mut text)?;
    ensure!(recording.wait()?.success(), "{text}");
    worked
}

fn plant_incidents(port: u16) -> Result<()> {
    for [culprit, victim] in INCIDENTS {
        eprintln!(
            "Sending {culprit}, and then {VICTIMS} requests for {victim}, which it holds up."
        );
        thread::scope(|scope| {
            let send = |path| {
                sleep(Duration::from_millis(100));
                scope.spawn(move || get(port, path))
            };
            let requests = Vec::from_iter([culprit].into_iter().chain([victim; VICTIMS]).map(send));
            requests.into_iter().try_for_each(|it| it.join().ok().context("a client failed")?)
        })?;
    }
    Ok(())
}

fn get(port: u16, path: &str) -> Result<()> {
    let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(connection.read_to_end(&mut Vec::new()).map(drop)?)
}
