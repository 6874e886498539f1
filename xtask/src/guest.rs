//! A whole system for a guest: a shell, the C library, a Java runtime, jprof and its tests.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    build,
    debian::Archive,
    jdk,
    suite::{Suite, harness_words},
    system, traced, workloads,
};

pub const USUAL_JDK: u32 = 21;

/// A system that is ready to boot, and the tests that it will run.
pub struct Guest {
    pub initramfs: PathBuf,
    pub tests: Vec<String>,
}

pub fn provide(sh: &Shell, arch: Arch, version: u32) -> Result<()> {
    if arch.is_native() {
        return system::need(sh, &[("busybox", "busybox-static")]);
    }
    build::c_compiler(sh, arch)?;
    foreign_system(sh, arch, version).map(drop)
}

/// Builds the system. With no `jdk`, a guest of this machine's architecture is small and boots sooner.
pub fn build(sh: &Shell, arch: Arch, jdk: Option<u32>, tests: Vec<String>) -> Result<Guest> {
    let root = system::target_dir().join(format!("guest-{}", arch.name()));
    sh.remove_path(&root)?;
    let jprof = build::static_jprof(sh, arch)?;
    let runner = build::tests(sh, arch)?;
    if arch.is_native() {
        sh.copy_file(which::which("busybox")?, sh.create_dir(root.join("bin"))?.join("busybox"))?;
        copy_libraries(sh, &[runner.clone(), root.join("bin/busybox")], &root)?;
    } else {
        let system = foreign_system(sh, arch, jdk.unwrap_or(USUAL_JDK))?;
        cmd!(sh, "cp -a {system} {root}").quiet().run()?;
    }
    for folder in ["dev", "proc", "sys", "tmp"] {
        sh.create_dir(root.join(folder))?;
    }
    sh.copy_file(jprof, root.join("bin/jprof"))?;
    sh.copy_file(runner, root.join("bin/tests"))?;
    let jdk = jdk.map(|version| add_java(sh, arch, version, &root)).transpose()?;

    let suite = Suite {
        tests: "/bin/tests".into(),
        jprof: "/bin/jprof".into(),
        classes: "/classes".into(),
        traced: "/traced".into(),
        jdks: jdk.map(|version| (version, "/jdk".into())).into_iter().collect(),
    };
    let tests = suite.runnable(tests);
    ensure!(
        !tests.is_empty(),
        "none of these tests runs on this guest's JDK; choose a newer --jdk"
    );
    let variables: String =
        suite.variables().iter().map(|(name, value)| format!("{name}={value} ")).collect();
    let arguments = harness_words(&tests, 1).join(" ");
    let init = format!(
        "#!/bin/busybox sh\n\
         /bin/busybox --install -s /bin\n\
         mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev\n\
         mount -t cgroup2 cgroup /sys/fs/cgroup; mount -t tracefs nodev /sys/kernel/tracing\n\
         ifconfig lo up\n\
         uname -srm\n\
         {variables} JPROF_TEST_GUEST=1 tests --color=never {arguments}\n\
         poweroff -f\n"
    );
    write_script(sh, &root.join("init"), &init)?;
    let initramfs = root.with_extension("cpio");
    let _inside = sh.push_dir(&root);
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet --create --format=newc -O {initramfs}").stdin(files).quiet().run()?;
    Ok(Guest { initramfs, tests })
}

pub fn write_script(sh: &Shell, path: &Path, text: &str) -> Result<()> {
    sh.write_file(path, text)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// Adds `/classes` and `/traced`, and `/jdk` unless it came with the system for another architecture.
/// Returns the version of the guest's JDK.
pub fn add_java(sh: &Shell, arch: Arch, version: u32, root: &Path) -> Result<u32> {
    let (host_version, home) = match system::has("micromamba") {
        true => jdk::provide(sh, &[version.max(USUAL_JDK)])?.pop_last().context("no JDK")?,
        false => jdk::any(sh)?,
    };
    let classes = workloads::compile_all(sh, arch, host_version, &home)?;
    cmd!(sh, "cp -a {classes} {root}/classes").quiet().run()?;
    traced::provide(sh, &home)?;
    let traced = traced::folder();
    let copy = sh.create_dir(root.join("traced"))?;
    cmd!(sh, "cp -a {traced}/classes {traced}/2022 {copy}").quiet().run()?;
    if arch.is_native() {
        add_runtime(sh, &home, &root.join("jdk"))?;
        // Without an archive of shared classes, each start of a JVM takes several times as long.
        cmd!(sh, "{root}/jdk/bin/java -Xshare:dump").quiet().ignore_stdout().run()?;
        let linked = ["jdk/bin/java", "jdk/lib/server/libjvm.so"].map(|it| root.join(it));
        copy_libraries(sh, &linked, root)?;
    }
    let jstack = "#!/bin/sh\nexec /jdk/bin/java -m jdk.jcmd/sun.tools.jstack.JStack $1\n";
    write_script(sh, &root.join("jdk/bin/jstack"), jstack)?;
    Ok(if arch.is_native() { host_version } else { version })
}

/// Makes a small Java runtime with jlink. Copies the whole JDK if it lacks the `jmods` that jlink needs.
fn add_runtime(sh: &Shell, home: &Path, copy: &Path) -> Result<()> {
    let modules = "java.base,java.logging,jdk.management,jdk.jcmd";
    let command = match home.join("jmods").exists() {
        true => {
            cmd!(sh, "{home}/bin/jlink --add-modules {modules} --no-header-files --output {copy}")
        }
        false => cmd!(sh, "cp -rL {home} {copy}"),
    };
    Ok(command.quiet().run()?)
}

/// Copies this machine's libraries that `programs` need to the same paths below `root`.
pub fn copy_libraries(sh: &Shell, programs: &[PathBuf], root: &Path) -> Result<()> {
    let libraries = cmd!(sh, "ldd {programs...}").ignore_status().ignore_stderr().read()?;
    for library in libraries
        .split_whitespace()
        .filter(|it| it.starts_with("/lib") || it.starts_with("/usr/lib"))
    {
        let copy = root.join(&library[1..]);
        sh.create_dir(copy.parent().unwrap_or(root))?;
        sh.copy_file(library, copy)?;
    }
    Ok(())
}

/// Returns a root folder with a shell, the C library and a Java runtime for another architecture. The
/// libraries are Debian 13's, which sign their return addresses on aarch64.
fn foreign_system(sh: &Shell, arch: Arch, version: u32) -> Result<PathBuf> {
    let root = system::cache(&format!("systems/{}-jdk-{version}", arch.name()))?;
    if root.exists() {
        return Ok(root);
    }
    let unfinished = root.with_extension("part");
    sh.remove_path(&unfinished)?;
    sh.create_dir(&unfinished)?;
    let runtime = format!("openjdk-{version}-jre-headless");
    let base = ["busybox-static", "libc6", "libgcc-s1", "libstdc++6", "zlib1g"];
    let sources = match version {
        17 => vec![("bookworm", vec![&*runtime]), ("trixie", base.to_vec())],
        _ => vec![("trixie", [&base[..], &[&runtime]].concat())],
    };
    for (release, packages) in sources {
        let archive = Archive::open(sh, release, arch)?;
        let files = archive.unpack(sh, &packages)?;
        cmd!(sh, "cp -a {files}/. {unfinished}").quiet().run()?;
    }
    let home = format!("usr/lib/jvm/java-{version}-openjdk-{}", arch.in_debian());
    for (target, link) in
        [("usr/bin", "bin"), ("usr/lib", "lib"), ("usr/lib64", "lib64"), (&home, "jdk")]
    {
        symlink(target, unfinished.join(link))?;
    }
    fs::rename(unfinished, &root)?;
    Ok(root)
}
