//! Profiles javac as it compiles the bundled workloads.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::{build, jdk, progress::quiet_stage, system, workloads};

pub fn run(sh: &Shell) -> Result<()> {
    let jprof = quiet_stage("Building jprof", || build::jprof_quickly(sh))?;
    let folder = sh.create_dir(system::target_dir().join("demo-run"))?;
    let classes = folder.join("classes");
    let (version, home) = quiet_stage("Compiling the Java program", || {
        let (version, home) = jdk::any(sh)?;
        workloads::compile_java(sh, version, &home, &classes).map(|()| (version, home))
    })?;

    // The workload exits when its input closes, so it cannot outlive this process.
    let mut java = Command::new(home.join("bin/java"))
        .args(["-Dwarmup=3000", "-cp"])
        .arg(classes)
        .arg("Compile")
        .args(workloads::java_files(sh, "tests/java")?)
        .current_dir(&folder)
        .env("LC_ALL", "C.UTF-8")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    eprintln!("Running javac in a loop on JDK {version}, with no flags and no agent.");
    let ready = BufReader::new(java.stdout.take().context("no output")?).lines().next();
    ensure!(ready.is_some(), "the Java program did not start");

    let pid = java.id().to_string();
    let output = folder.join("cpu.html");
    eprintln!("$ sudo jprof --pid {pid} -d 5s -o {}", output.display());
    let result =
        system::as_root(sh, jprof, &[]).args(["--pid", &pid, "-d", "5s", "-o"]).arg(&output).run();
    java.wait()?;
    result?;
    eprintln!("\nOpen {} in a browser.", output.display());
    Ok(())
}
