//! A whole system for a guest: a shell, the C library, a Java runtime, jprof and its tests.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{arch::Arch, build, debian::Archive, jdk, system, test::Suite};

pub const PASSED: &str = "the guest's tests passed";
pub const USUAL_JDK: u32 = 21;

pub fn provide(sh: &Shell, arch: Arch, version: u32) -> Result<()> {
    if arch.is_native() {
        return system::need(sh, &[("busybox", "busybox-static")]);
    }
    build::c_compiler(sh, arch)?;
    foreign_system(sh, arch, version).map(drop)
}

pub fn initramfs(sh: &Shell, arch: Arch, version: u32, filters: &[&str]) -> Result<PathBuf> {
    let root = system::target_dir().join(format!("guest-{}", arch.name()));
    sh.remove_path(&root)?;
    let (host_version, home) = match system::has("micromamba") {
        true => jdk::provide(sh, &[version.max(USUAL_JDK)])?.pop_last().context("no JDK")?,
        false => jdk::any(sh)?,
    };
    let version = if arch.is_native() { host_version } else { version };
    let (jprof, tests) = (build::static_jprof(sh, arch)?, build::tests(sh, arch)?);
    if arch.is_native() {
        copy_own_system(sh, &home, &tests, &root)?;
    } else {
        let system = foreign_system(sh, arch, version)?;
        cmd!(sh, "cp -a {system} {root}").quiet().run()?;
    }
    for folder in ["dev", "proc", "sys", "tmp"] {
        sh.create_dir(root.join(folder))?;
    }
    sh.copy_file(jprof, root.join("bin/jprof"))?;
    sh.copy_file(tests, root.join("bin/tests"))?;
    let classes = root.join("classes");
    jdk::compile_workloads(sh, host_version, &home, &classes)?;
    jdk::compile_extras(sh, arch, host_version, &home, &classes)?;

    let guest = Suite {
        tests: "/bin/tests".into(),
        jprof: "/bin/jprof".into(),
        classes: "/classes".into(),
        jdks: [(version, "/jdk".into())].into(),
    };
    let variables: String =
        guest.variables().iter().map(|(name, value)| format!("{name}={value} ")).collect();
    let (filters, left_out) = (filters.join(" "), guest.left_out().join(" "));
    let init = format!(
        "#!/bin/busybox sh\n\
         /bin/busybox --install -s /bin\n\
         mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev\n\
         printf '#!/bin/sh\\nexec /jdk/bin/java -m jdk.jcmd/sun.tools.jstack.JStack $1\\n' > /jdk/bin/jstack\n\
         chmod +x /jdk/bin/jstack\n\
         echo \"$(uname -srm), JDK {version}\"\n\
         {variables} tests --test-threads=1 --color=never --include-ignored {filters} {left_out} && echo \"{PASSED}\"\n\
         poweroff -f\n"
    );
    sh.write_file(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let archive = root.with_extension("cpio");
    let _inside = sh.push_dir(&root);
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet --create --format=newc -O {archive}").stdin(files).quiet().run()?;
    Ok(archive)
}

fn copy_own_system(sh: &Shell, home: &Path, tests: &Path, root: &Path) -> Result<()> {
    sh.copy_file(which::which("busybox")?, sh.create_dir(root.join("bin"))?.join("busybox"))?;
    cmd!(sh, "{home}/bin/jlink --add-modules java.base,jdk.management,jdk.jcmd --no-header-files --output {root}/jdk")
        .quiet()
        .run()?;
    // Without this archive, each start takes several times as long.
    cmd!(sh, "{root}/jdk/bin/java -Xshare:dump").quiet().ignore_stdout().run()?;
    let linked =
        ["bin/busybox", "jdk/bin/java", "jdk/lib/server/libjvm.so"].map(|it| root.join(it));
    let libraries = cmd!(sh, "ldd {tests} {linked...}").ignore_status().ignore_stderr().read()?;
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

/// Debian 13's libraries sign their return addresses on aarch64.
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
