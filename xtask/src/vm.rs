//! Runs the main job's tests in a QEMU guest, on one of Debian's kernels.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{jdk, system, test::Suite};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The tests that need nothing but a JVM, and hold under emulation.
const FILTER: &str = "main_job:: on_any_kernel";
const PASSED: &str = "the guest's tests passed";
const TIME_LIMIT: &str = "15m";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Kernel {
    /// Its version, and the Debian release that has it.
    fn source(self) -> (&'static str, &'static str) {
        match self {
            Self::Linux5_10 => ("5.10", "bullseye"),
            Self::Linux6_1 => ("6.1", "bookworm"),
            Self::Linux6_12 => ("6.12", "bookworm"),
        }
    }
}

pub fn run(sh: &Shell, kernel: Kernel) -> Result<()> {
    system::need(
        sh,
        &[
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("cpio", "cpio"),
            ("busybox", "busybox-static"),
        ],
    )?;
    let image = kernel_image(sh, kernel)?;
    let initramfs = initramfs(sh)?;
    let machine = "-accel tcg -cpu max -m 3G -smp 2 -nographic -nic none -no-reboot".split(' ');
    let boot = "console=ttyS0 quiet loglevel=3 panic=-1";
    let console = cmd!(sh, "timeout {TIME_LIMIT} qemu-system-x86_64 {machine...} -kernel {image} -initrd {initramfs} -append {boot}")
        .stdin("")
        .ignore_status()
        .read()?;
    // What comes before is the firmware, which clears the screen.
    println!(
        "{}",
        console.find("Linux ").map_or(&*console, |start| &console[start..]).replace('\r', "")
    );
    ensure!(console.contains(PASSED), "the tests failed on Linux {}", kernel.source().0);
    Ok(())
}

/// The Debian archive that this machine installs from, unless `DEBIAN_MIRROR` names another.
fn mirror(sh: &Shell) -> Result<String> {
    if let Ok(mirror) = std::env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let field = "$(REPO_URI)";
    system::need(sh, &[("apt-get", "apt")])?;
    let sources = cmd!(sh, "apt-get indextargets --no-release-info --format {field}").read()?;
    let mirror = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    mirror
        .map(str::to_owned)
        .context("this machine has no Debian source; set DEBIAN_MIRROR to a mirror's URL")
}

/// Uses apt with lists of its own, so that the machine's sources stay as they are.
pub fn kernel_image(sh: &Shell, kernel: Kernel) -> Result<PathBuf> {
    let (version, release) = kernel.source();
    let image = system::cache(&format!("kernels/vmlinuz-{version}-amd64"))?;
    if image.exists() {
        return Ok(image);
    }
    if !Path::new(KEYRING).exists() {
        system::install(sh, &["debian-archive-keyring"])?;
    }
    let mirror = mirror(sh)?;
    let folder = sh.create_temp_dir()?;
    let _inside = sh.push_dir(folder.path());
    sh.write_file(
        "sources.list",
        format!("deb [arch=amd64 signed-by={KEYRING}] {mirror} {release} main\n"),
    )?;
    sh.create_dir("lists/partial")?;
    let places = [
        ("Etc::sourcelist", "sources.list"),
        ("Etc::sourceparts", "none"),
        ("State::lists", "lists"),
        ("Cache", "."),
        ("State::status", "status"),
    ];
    sh.write_file("status", "")?;
    let options = places
        .map(|(option, name)| format!("-oDir::{option}={}", folder.path().join(name).display()));
    let options = &options;
    cmd!(sh, "apt-get -qq {options...} update").quiet().run()?;
    let names = cmd!(sh, "apt-cache {options...} pkgnames linux-image-{version}.").read()?;
    let numbers = |name: &&str| {
        name.split(|it: char| !it.is_ascii_digit())
            .filter_map(|it| it.parse().ok())
            .collect::<Vec<u32>>()
    };
    let package = names.lines().filter(|name| name.ends_with("-cloud-amd64")).max_by_key(numbers);
    let package = package.with_context(|| format!("Debian {release} has no Linux {version}"))?;
    eprintln!("Fetching {package}");
    cmd!(sh, "apt-get -qq {options...} download {package}").quiet().run()?;
    let archive =
        sh.read_dir(".")?.into_iter().find(|path| path.extension().is_some_and(|it| it == "deb"));
    let archive = archive.context("apt downloaded nothing")?;
    cmd!(sh, "dpkg-deb --extract {archive} files").quiet().run()?;
    let unfinished = image.with_extension("part");
    sh.create_dir(system::cache("kernels")?)?;
    sh.copy_file(format!("files/boot/{}", package.replace("linux-image", "vmlinuz")), &unfinished)?;
    fs::rename(unfinished, &image)?;
    Ok(image)
}

/// A whole system: a shell, the C library, a small Java runtime, jprof and its tests.
fn initramfs(sh: &Shell) -> Result<PathBuf> {
    let versions = if system::has("micromamba") { vec![21] } else { vec![jdk::any(sh)?.0] };
    let host = Suite::build(sh, &versions)?;
    let (version, home) = host.jdks.last_key_value().context("no JDK")?;
    let root = system::target_dir().join("guest");
    sh.remove_path(&root)?;
    for folder in ["bin", "dev", "proc", "sys", "tmp"] {
        sh.create_dir(root.join(folder))?;
    }
    let classes = &host.classes;
    cmd!(sh, "{home}/bin/jlink --add-modules java.base,jdk.management --no-header-files --output {root}/jdk")
        .quiet()
        .run()?;
    cmd!(sh, "cp -r {classes} {root}/classes").quiet().run()?;
    let programs =
        [(which::which("busybox")?, "busybox"), (host.jprof, "jprof"), (host.tests, "tests")];
    for (program, name) in &programs {
        sh.copy_file(program, root.join("bin").join(name))?;
    }
    let linked =
        ["bin/busybox", "bin/jprof", "bin/tests", "jdk/bin/java", "jdk/lib/server/libjvm.so"]
            .map(|it| root.join(it));
    let libraries = cmd!(sh, "ldd {linked...}").ignore_status().ignore_stderr().read()?;
    for library in libraries
        .split_whitespace()
        .filter(|it| it.starts_with("/lib") || it.starts_with("/usr/lib"))
    {
        let copy = root.join(&library[1..]);
        sh.create_dir(copy.parent().unwrap_or(&root))?;
        sh.copy_file(library, copy)?;
    }

    let guest = Suite {
        tests: "/bin/tests".into(),
        jprof: "/bin/jprof".into(),
        classes: "/classes".into(),
        jdks: [(*version, "/jdk".into())].into(),
    };
    let variables: String =
        guest.variables().iter().map(|(name, value)| format!("{name}={value} ")).collect();
    let left_out = guest.left_out().unwrap_or_default();
    let init = format!(
        "#!/bin/busybox sh\n\
         /bin/busybox --install -s /bin\n\
         mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev\n\
         uname -sr\n\
         {variables} tests --test-threads=1 --color=never {FILTER} {left_out} && echo \"{PASSED}\"\n\
         poweroff -f\n"
    );
    sh.write_file(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let archive = system::target_dir().join("guest.cpio");
    let _inside = sh.push_dir(&root);
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet --create --format=newc -O {archive}").stdin(files).quiet().run()?;
    Ok(archive)
}
