//! The release: a tarball and a .deb for each architecture.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    build, jdk, selection,
    suite::{Catalog, Suite},
    system, workspace,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The files that jprof prints itself: the arguments for each, and its path below the prefix.
const GENERATED: [(&str, &str); 4] = [
    ("man", "share/man/man1/jprof.1"),
    ("completions bash", "share/bash-completion/completions/jprof"),
    ("completions fish", "share/fish/vendor_completions.d/jprof.fish"),
    ("completions zsh", "share/zsh/vendor-completions/_jprof"),
];
const CRATES: [&str; 6] =
    ["jprof", "jprof-capture", "jprof-common", "jprof-model", "jprof-proto", "jprof-report"];

/// Returns the tarball and the .deb.
pub fn package(sh: &Shell, arch: Arch) -> Result<[PathBuf; 2]> {
    system::need(sh, &[("dpkg-deb", "dpkg")])?;
    let binary = build::static_jprof(sh, arch)?;
    let native = build::jprof(sh)?;
    let dist = sh.create_dir(system::target_dir().join("dist"))?;
    let staging = sh.create_temp_dir()?;
    let root = staging.path().join("root");
    let prefix = root.join("usr");
    cmd!(sh, "install -D {binary} {prefix}/bin/jprof").quiet().run()?;
    cmd!(sh, "install -Dm644 deploy/jprof.service -t {prefix}/lib/systemd/system").quiet().run()?;
    let documents = sh.create_dir(prefix.join("share/doc/jprof"))?;
    cmd!(sh, "cp -r README.md LICENSE-MIT LICENSE-GPL-2.0 docs {documents}").quiet().run()?;
    for (arguments, path) in GENERATED {
        sh.write_file(
            prefix.join(path),
            sh.cmd(&native).args(arguments.split(' ')).read()? + "\n",
        )?;
    }
    cmd!(sh, "gzip -9n {prefix}/share/man/man1/jprof.1").quiet().run()?;
    sh.write_file(root.join("DEBIAN/control"), control(arch))?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;

    let name = format!("jprof-{VERSION}-{}-linux", arch.name());
    let tarball = dist.join(format!("{name}.tar.gz"));
    let rename = format!("s,^usr,{name},");
    cmd!(
        sh,
        "tar -czf {tarball} --owner=0 --group=0 --sort=name --transform={rename} -C {root} usr"
    )
    .quiet()
    .run()?;
    let deb = dist.join(format!("jprof_{VERSION}_{}.deb", arch.in_debian()));
    // The package uses gzip, since an old dpkg cannot read zstd, or a control file in xz.
    cmd!(sh, "dpkg-deb --root-owner-group -Zgzip --build {root} {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    println!("{}\n{}", tarball.display(), deb.display());
    Ok([tarball, deb])
}

fn control(arch: Arch) -> String {
    format!(
        "Package: jprof\nVersion: {VERSION}\nArchitecture: {}\nMaintainer: The jprof project\n\
         Section: devel\nPriority: optional\nRecommends: ca-certificates\n\
         Description: eBPF profiler for Java that loads nothing into the JVM\n",
        arch.in_debian()
    )
}

/// Installs this machine's tarball and .deb outside the checkout, and profiles a JVM with each.
pub fn check_packages(sh: &Shell) -> Result<()> {
    let [tarball, deb] = package(sh, Arch::native())?;
    let folder = sh.create_temp_dir()?;
    let root = folder.path();
    cmd!(sh, "tar -xzf {tarball} --strip-components=1 -C {root}").run()?;
    sh.create_dir(root.join("var/lib/dpkg"))?;
    cmd!(sh, "dpkg --root={root} --log={root}/log --force-not-root,bad-path --install {deb}")
        .run()?;
    run_main_job(sh, &[&root.join("bin/jprof"), &root.join("usr/bin/jprof")])
}

/// Runs `cargo install` with no BPF toolchain, from the last commit and from the packaged crates, and
/// profiles a JVM with each binary.
pub fn check_sources(sh: &Shell) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let root = folder.path();
    let target = system::target_dir();
    let workspace = workspace();
    let selection = CRATES.map(|name| format!("-p{name}"));
    cmd!(sh, "cargo package --locked --no-verify --allow-dirty {selection...}").run()?;
    for name in CRATES {
        cmd!(sh, "tar -xzf {target}/package/{name}-{VERSION}.crate -C {root}").run()?;
    }
    let patch = |name: &&str| format!("--config=patch.crates-io.{name}.path='{name}-{VERSION}'");
    let patches = CRATES[1..].iter().map(patch);
    let outside = sh.push_dir(root);
    // Sharing the target folder reuses only the dependencies. jprof's own crates are built anew.
    cmd!(
        sh,
        "cargo install --locked --git file://{workspace} jprof --root git --target-dir {target}"
    )
    .run()?;
    cmd!(sh, "cargo install {patches...} --path jprof-{VERSION} --locked --root crates --target-dir {target}").run()?;
    drop(outside);
    run_main_job(sh, &[&root.join("git/bin/jprof"), &root.join("crates/bin/jprof")])
}

fn run_main_job(sh: &Shell, binaries: &[&Path]) -> Result<()> {
    let mut suite = Suite::build(sh, &jdk::LONG_TERM[4..])?;
    let tests = selection::only(&Catalog::read(sh)?.usual, &["main_job::a_known_split"])?;
    for binary in binaries {
        suite.jprof = binary.into();
        suite.run(sh, &tests, 1, &[])?;
    }
    Ok(())
}
