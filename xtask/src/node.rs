//! The disks of a guest with systemd, containerd and a kubelet, and the tests that boot it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    debian, deploy, dist, guest, image, observability,
    progress::{leave_out, quiet_stage},
    selection,
    suite::{Catalog, Suite},
    system,
};

const RELEASE: &str = "trixie";
const PACKAGES: &str = "apparmor,containerd,containernetworking-plugins,dbus,iproute2,libstdc++6,\
                        linux-image-cloud-amd64,procps,systemd-sysv,udev";
/// A systemd unit that runs the commands which the test sends to the second serial port. `cat` keeps
/// the shell from seeing a terminal.
const SHELL_UNIT: &str = r#"[Service]
ExecStart=/bin/sh -c 'stty raw -echo; echo "the command'"'"'s status is 0"; cat | sh'
TTYPath=/dev/ttyS1
StandardInput=tty
StandardOutput=tty
"#;
const PROGRAMS: [(&str, &str); 5] = [
    ("buildah", "buildah"),
    ("busybox", "busybox-static"),
    ("mke2fs", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-system-x86_64", "qemu-system-x86"),
];

pub fn can_run() -> bool {
    Arch::X86_64.is_native() && system::has("micromamba")
}

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    if !can_run() {
        ensure!(!system::is_ci(), "the kubelet's guest needs x86-64 and micromamba");
        leave_out(
            "the image under a kubelet and the .deb under systemd: they need x86-64 and micromamba",
        );
        return Ok(());
    }
    let tests =
        selection::only(&selection::only(&Catalog::read(sh)?.special, &["node::"])?, names)?;
    system::need(sh, &PROGRAMS)?;
    deploy::provide(sh)?;
    let disks = sh.create_dir(system::target_dir().join("node"))?;
    quiet_stage("The image, and a guest with systemd and containerd", || {
        let system = debian_system(sh)?;
        for name in ["vmlinuz", "initrd.img", "root.ext4"] {
            cmd!(sh, "ln -sf {system}/{name} {disks}").quiet().run()?;
        }
        payload(sh, &disks.join("payload.ext4"))
    })?;
    sh.set_var("JPROF_TEST_NODE", disks);
    sh.set_var("JPROF_TEST_JAEGER", quiet_stage("Building Jaeger", || observability::jaeger(sh))?);
    let suite = Suite::build(sh, &[guest::USUAL_JDK])?;
    quiet_stage("A real kubelet, and real systemd", || {
        suite.run(sh, &tests, 1, &["--nocapture".into()])
    })
}

fn make_disk(sh: &Shell, folder: &Path, disk: &Path, size: &str) -> Result<()> {
    sh.remove_path(disk)?;
    // The file is created first, so that it belongs to the user and not to root.
    sh.write_file(disk, "")?;
    let mke2fs = system::as_root(sh, "mke2fs", &[]).args(["-q", "-F", "-t", "ext4", "-d"]);
    Ok(mke2fs.arg(folder).arg(disk).arg(size).run()?)
}

fn debian_system(sh: &Shell) -> Result<PathBuf> {
    let system = system::cache(&format!("systems/node-{RELEASE}"))?;
    if system.exists() {
        return Ok(system);
    }
    let unfinished = sh.create_dir(system.with_extension("part"))?;
    let (root, unit) = (unfinished.join("root"), unfinished.join("shell.service"));
    let remove_root =
        || system::as_root(sh, "rm", &[]).args(["-rf", "--one-file-system"]).arg(&root).run();
    remove_root()?;
    sh.write_file(&unit, SHELL_UNIT)?;
    // Compiling Debian's own AppArmor profiles would take minutes. containerd loads its own.
    let set_up = format!(
        "cp {} \"$1/etc/systemd/system\"
         systemctl() {{ chroot \"$root\" systemctl \"$@\"; }}; root=$1
         systemctl add-wants multi-user.target shell.service
         systemctl mask apparmor.service; systemctl disable containerd.service
         : > \"$1/etc/resolv.conf\"
         for name in vmlinuz initrd.img; do install -m 644 \"$1/$name\" {}; done",
        unit.display(),
        unfinished.display(),
    );
    system::as_root(sh, "mmdebstrap", &[])
        .args([
            "--quiet",
            "--variant=apt",
            &format!("--include={PACKAGES}"),
            &format!("--customize-hook={set_up}"),
        ])
        .arg(RELEASE)
        .arg(&root)
        .arg(debian::mirror(sh)?)
        .run()?;
    make_disk(sh, &root, &unfinished.join("root.ext4"), "4G")?;
    remove_root()?;
    fs::rename(unfinished, &system)?;
    Ok(system)
}

/// Makes the disk that has the .deb, the kubelet, a JDK with the workloads, and the images.
fn payload(sh: &Shell, disk: &Path) -> Result<()> {
    let arch = Arch::X86_64;
    let folder = sh.create_temp_dir()?;
    let root = sh.create_dir(folder.path().join("payload"))?;
    let [_, deb] = dist::package(sh, arch)?;
    sh.copy_file(deb, root.join("jprof.deb"))?;
    let prefix = system::cache("kubernetes-node")?;
    system::conda_package(sh, &prefix, "kubernetes-node", &prefix.join("bin/kubelet"))?;
    sh.copy_file(prefix.join("bin/kubelet"), root.join("kubelet"))?;

    let (java, pause) =
        (sh.create_dir(root.join("java"))?, sh.create_dir(folder.path().join("pause"))?);
    guest::add_java(sh, arch, guest::USUAL_JDK, &java)?;
    sh.copy_file(which::which("busybox")?, pause.join("busybox"))?;
    guest::copy_libraries(sh, &[pause.join("busybox")], &pause)?;
    let builder = image::Builder::new(sh)?;
    let images = sh.create_dir(root.join("images"))?;
    let jprof = format!("jprof:{}", dist::VERSION);
    builder.of_folder("java", &java, "")?;
    builder.of_folder("pause", &pause, r#"ENTRYPOINT ["/busybox", "sleep", "inf"]"#)?;
    builder.jprof(&jprof)?;
    for (name, file) in
        [("java:latest", "java.tar"), ("pause:latest", "pause.tar"), (&jprof, "jprof.tar")]
    {
        builder.save(name, &images.join(file))?;
    }
    make_disk(sh, &root, disk, "1G")
}
