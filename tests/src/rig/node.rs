//! Runs a Debian machine in QEMU, with systemd and containerd, and a shell on its second serial
//! port. `cargo xtask node` makes its disks.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
    time::Duration,
};

use tempfile::NamedTempFile;

use crate::{programs::command, setting};

/// The address at which the guest reaches this machine's loopback. The guest has no route to
/// anywhere else.
pub const HOST: &str = "10.0.2.2";
pub const ADDRESS: &str = "10.0.2.15";
const STATUS: &str = "the command's status is ";

pub struct Node {
    qemu: Child,
    answers: BufReader<ChildStdout>,
    console: NamedTempFile,
    /// This port of the machine's loopback leads to the same port of the guest.
    pub forwarded_port: u16,
}

impl Node {
    pub fn boot() -> Self {
        let (disks, console) = (setting("JPROF_TEST_NODE"), NamedTempFile::new().unwrap());
        let disk =
            |name| format!("-drive file={disks}/{name}.ext4,format=raw,if=virtio,snapshot=on");
        let port = super::free_port();
        let mut qemu = command(&format!(
            "timeout 30m qemu-system-x86_64 -accel tcg -cpu max -m 4G -nodefaults -display none -no-reboot \
             -kernel {disks}/vmlinuz -initrd {disks}/initrd.img {} {} -nic user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:{port} \
             -serial file:{} -serial stdio",
            disk("root"),
            disk("payload"),
            console.path().display(),
        ));
        qemu.args([
            "-append",
            "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off panic=-1 quiet",
        ]);
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(qemu.stdout.take().unwrap());
        let mut node = Self { qemu, answers, console, forwarded_port: port };
        node.answer();
        // Pods join the bridge, and so reach the host as the node does.
        node.run(&format!(
            "mkdir /payload; mount -o ro /dev/vdb /payload; sysctl kernel.perf_event_paranoid=2
             ip link add cni0 type bridge; ip link set eth0 master cni0 up
             ip address add {ADDRESS}/24 dev cni0; ip link set cni0 up"
        ));
        node
    }

    fn answer(&mut self) -> (bool, String) {
        let mut text = String::new();
        for line in (&mut self.answers).lines().map(Result::unwrap) {
            match line.split_once(STATUS) {
                Some((last, status)) => return (status.trim() == "0", text + last),
                None => text += &format!("{line}\n"),
            }
        }
        panic!("the guest has ended:\n{text}");
    }

    /// Runs `script` in the guest. Returns whether it succeeded, and all its output.
    pub fn try_run(&mut self, script: &str) -> (bool, String) {
        let line = format!("(set -e\n{script}\n) </dev/null 2>&1; echo \"{STATUS}$?\"");
        writeln!(self.qemu.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.answer()
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> String {
        let (has_succeeded, text) = self.try_run(script);
        assert!(has_succeeded, "{script}:\n{text}");
        text
    }

    pub fn write(&mut self, path: &str, text: &str) {
        self.run(&format!(
            "mkdir -p $(dirname {path}); cat > {path} <<'END OF FILE'\n{text}\nEND OF FILE"
        ));
    }

    /// Polls until `has_happened` is true. A timeout prints the logs of the node and its pods.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut has_happened: impl FnMut(&mut Self) -> bool) {
        if !super::happens_within(super::GUEST_TIMEOUT, Duration::from_secs(1), || {
            has_happened(self)
        }) {
            let logs = self
                .try_run("journalctl --no-pager -o cat -n 60; tail -n 30 /var/log/pods/*/*/*")
                .1;
            panic!("timed out waiting until {what}:\n{logs}");
        }
        println!("{what}");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The child process is `timeout`, which passes the signal on to QEMU.
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(self.qemu.id() as i32),
            nix::sys::signal::SIGTERM,
        );
        let _ = self.qemu.wait();
        if std::thread::panicking() {
            println!("{}", String::from_utf8_lossy(&fs::read(&self.console).unwrap_or_default()));
        }
    }
}
