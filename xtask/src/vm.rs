//! Runs end-to-end tests in a QEMU guest, on one of Debian's kernels.

use std::{fs, panic::resume_unwind, path::PathBuf, thread};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    debian::Archive,
    guest::{self, Guest},
    progress::stage,
    selection,
    suite::Catalog,
    system,
};

const TIME_LIMIT: &str = "40m";
/// A guest's clock runs on while the host gives it no CPU. Its kernel would take that for broken
/// hardware, and would panic in its check of the timer or report lockups amid the tests' output.
const WITHOUT_DEADLINES: &str = "no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1";
/// A failure repeats this many of the guest's last lines, since other output may have buried them.
const QUOTED_LINES: usize = 30;
/// The tests that load each program that jprof can choose on the running kernel.
pub const EVERY_PROGRAM: &str = "accepts_every_program";
/// Of those tests, this one has every trigger on. The quick run has time for no other in its guest.
const EVERY_PROGRAM_AT_ITS_LARGEST: &str = "accepts_every_program_with_a_fifth";
/// The tests that need nothing but a JVM, and pass under emulation.
const ALL_TESTS: [&str; 8] = [
    "whole_machine::",
    "programs::",
    "main_job::",
    "on_any_kernel",
    "emulated::",
    "stuck_threads_match_jstack",
    "a_jvm_is_left_running",
    "a_core_from_the_kernel",
];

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
    /// Returns the kernel's version, and the Debian release that has it.
    fn source(self) -> (&'static str, &'static str) {
        match self {
            Self::Linux5_10 => ("5.10", "bullseye"),
            Self::Linux6_1 => ("6.1", "bookworm"),
            Self::Linux6_12 => ("6.12", "trixie"),
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Machine {
    #[arg(long)]
    pub kernel: Kernel,
    #[arg(long, default_value = std::env::consts::ARCH)]
    pub arch: Arch,
    /// The JDK in a guest whose architecture is not this machine's: 17, 21 or 25
    #[arg(long, default_value_t = guest::USUAL_JDK)]
    pub jdk: u32,
}

impl Machine {
    pub fn new(kernel: Kernel, arch: Arch) -> Self {
        Self { kernel, arch, jdk: guest::USUAL_JDK }
    }

    /// Installs QEMU and all else that the guest needs, and returns the path of its kernel.
    pub fn provide(self, sh: &Shell) -> Result<PathBuf> {
        let qemu = match self.arch {
            Arch::X86_64 => ("qemu-system-x86_64", "qemu-system-x86"),
            Arch::Aarch64 => ("qemu-system-aarch64", "qemu-system-arm"),
        };
        system::need(sh, &[qemu, ("cpio", "cpio")])?;
        guest::provide(sh, self.arch, self.jdk)?;
        let ((version, release), arch) = (self.kernel.source(), self.arch.in_debian());
        let image = system::cache(&format!("kernels/vmlinuz-{version}-{arch}"))?;
        if !image.exists() {
            let archive = Archive::open(sh, release, self.arch)?;
            let package = archive.newest(
                sh,
                &format!("linux-image-{version}."),
                &format!("-cloud-{arch}"),
            )?;
            let boot = archive.unpack(sh, &[&package])?.join("boot");
            let unfinished = sh.create_dir(system::cache("kernels")?)?.join("unfinished");
            sh.copy_file(boot.join(package.replace("linux-image", "vmlinuz")), &unfinished)?;
            fs::rename(unfinished, &image)?;
        }
        Ok(image)
    }

    pub fn name(self) -> String {
        format!("Linux {} on {}", self.kernel.source().0, self.arch.name())
    }

    /// Returns whether QEMU emulates all of this guest's CPUs on one thread of the host.
    pub fn is_single_threaded(self) -> bool {
        self.arch == Arch::X86_64
    }

    /// With no `filters`, runs every test that a guest can run.
    pub fn run(self, sh: &Shell, filters: &[&str]) -> Result<()> {
        self.prepare(sh, filters)?.boot(sh)
    }

    /// Builds all that [`Self::run`] boots. Only one guest can be prepared at a time, but prepared
    /// guests of different kernels can run side by side.
    pub fn prepare(self, sh: &Shell, filters: &[&str]) -> Result<PreparedGuest> {
        let filters = if filters.is_empty() { &ALL_TESTS } else { filters };
        let tests = selection::only(&Catalog::read(sh)?.all(), filters)?;
        let image = self.provide(sh)?;
        let built = guest::build(sh, self.arch, Some(self.jdk), tests)?;
        // The next build for this architecture would replace the file under its first name.
        let initramfs = built.initramfs.with_extension(self.kernel.source().1);
        fs::rename(built.initramfs, &initramfs)?;
        Ok(PreparedGuest { machine: self, image, guest: Guest { initramfs, ..built } })
    }
}

pub struct PreparedGuest {
    machine: Machine,
    image: PathBuf,
    guest: Guest,
}

impl PreparedGuest {
    /// Boots the guest, and fails unless all of its tests pass.
    pub fn boot(&self, sh: &Shell) -> Result<()> {
        self.check(&self.run(sh, true)?)
    }

    /// Returns all that the guest wrote to its console, which it also prints if it `is_shown`.
    fn run(&self, sh: &Shell, is_shown: bool) -> Result<String> {
        let Self { machine, image, guest: Guest { initramfs, .. } } = self;
        let (board, console) = match machine.arch {
            // With a thread for each CPU, QEMU 7.2 can run code that the other has since patched.
            Arch::X86_64 => ("-cpu max -smp 2 -accel tcg,thread=single", "ttyS0"),
            // Signatures by the architecture's own cipher, and SVE, are very slow to emulate.
            Arch::Aarch64 => {
                ("-machine virt -cpu max,pauth-impdef=on,sve=off -smp 2 -accel tcg", "ttyAMA0")
            }
        };
        let hardware = format!("{board} -m 4G -nodefaults -display none -no-reboot");
        let hardware = hardware.split(' ');
        let arch = machine.arch.name();
        let boot = format!("console={console} quiet loglevel=3 panic=-1 {WITHOUT_DEADLINES}");
        let log = initramfs.with_extension(format!("{}.log", machine.kernel.source().0));
        let mut qemu = cmd!(sh, "nice -n 19 timeout {TIME_LIMIT} qemu-system-{arch} {hardware...} -chardev stdio,id=console,logfile={log} -serial chardev:console -kernel {image} -initrd {initramfs} -append {boot}")
            .stdin("")
            .quiet();
        qemu.set_ignore_stdout(!is_shown);
        qemu.run()?;
        Ok(sh.read_file(log)?)
    }

    fn check(&self, log: &str) -> Result<()> {
        let end =
            Vec::from_iter(log.lines().skip(log.lines().count().saturating_sub(QUOTED_LINES)));
        let end = end.join("\n");
        let name = self.machine.name();
        ensure!(
            has_passed(log, self.guest.tests.len()),
            "the tests failed on {name}, whose console ended:\n{end}"
        );
        Ok(())
    }
}

/// A guest in which the oldest kernel's verifier, which is the strictest, loads every program. That
/// needs no JVM.
pub struct Verifier(PreparedGuest);

impl Verifier {
    pub fn build(sh: &Shell) -> Result<Self> {
        let machine = Machine::new(Kernel::Linux5_10, Arch::native());
        let image = machine.provide(sh)?;
        let tests = selection::only(&Catalog::read(sh)?.all(), &[EVERY_PROGRAM_AT_ITS_LARGEST])?;
        let guest = guest::build(sh, Arch::native(), None, tests)?;
        Ok(Self(PreparedGuest { machine, image, guest }))
    }

    /// Runs the guest with the CPU time that `work` leaves, and waits for it. Its console is printed
    /// at the end, so that its lines do not mix with the results of other tests.
    pub fn run_beside(&self, sh: &Shell, work: impl FnOnce() -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            let sh = sh.clone();
            let running = scope.spawn(move || self.0.run(&sh, false));
            work().and(stage("The rest of loading every BPF program on Linux 5.10", || {
                let log = running.join().unwrap_or_else(|it| resume_unwind(it))?;
                println!("{log}");
                self.0.check(&log)
            }))
        })
    }
}

/// Checks the number of tests that passed, since the harness also succeeds when it finds no test.
fn has_passed(log: &str, tests: usize) -> bool {
    log.contains(&format!("test result: ok. {tests} passed; 0 failed; 0 ignored;"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_guest_that_ran_fewer_tests_than_it_was_given_has_failed() {
        let log =
            |count| format!("\r\ntest result: ok. {count} passed; 0 failed; 0 ignored; 0 measured");
        assert!(super::has_passed(&log(4), 4));
        assert!(![0, 3, 14].iter().any(|count| super::has_passed(&log(*count), 4)));
    }
}
