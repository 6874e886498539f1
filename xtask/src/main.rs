//! `cargo xtask` builds, tests, measures and packages jprof. Each task installs the tools that it lacks.

mod arch;
mod benchmark;
mod bpf;
mod build;
mod checkpoints;
mod checks;
mod debian;
mod debian_jdk;
mod demo;
mod deploy;
mod dist;
mod guest;
mod idle;
mod image;
mod jdk;
mod languages;
#[cfg(test)]
mod layers;
mod musl;
mod musl_jdk;
mod node;
mod observability;
mod other_systems;
mod peers;
mod progress;
mod selection;
mod services;
mod suite;
mod system;
mod test;
mod traced;
mod vm;
mod wine;
mod workloads;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Plant two incidents in a small service, and print their culprits
    Demo,
    /// Run the linters and the tests that every change must pass
    Test(test::Options),
    /// Check the unwinder at millions of instructions, by single-stepping JVMs
    Step,
    /// Print the shares of whole and of impossible stacks, for jprof and async-profiler
    Accuracy {
        /// Run only the rows whose JDK, collector and workload contain all of these
        filters: Vec<String>,
    },
    /// Run the agent beside a thousand short-lived JVMs, and through a ten-minute outage
    Soak,
    /// Make deploy/jprof.yaml from the chart
    Manifest,
    /// Rebuild the BPF objects that the binary embeds
    Bpf,
    /// Print what jprof, async-profiler and JFR cost
    Bench {
        /// Run only these parts, which docs/cost.md names
        parts: Vec<String>,
    },
    /// Run end-to-end tests in a QEMU guest, on one of Debian's kernels
    Vm {
        #[command(flatten)]
        machine: vm::Machine,
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Run end-to-end tests on a JVM for musl, which is built on the first run
    Musl {
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Run the image under a real kubelet, and the .deb under real systemd, in a QEMU guest
    Node {
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Build a tarball and a .deb for each architecture
    Dist {
        /// Then profile a JVM with this machine's packages, and with what `cargo install` builds
        #[arg(long)]
        check: bool,
    },
    /// Run clippy on the builds for macOS and Windows
    OtherSystems,
    /// Build jprof for Windows, run `report` and `diff` under Wine, and compare with Linux
    Wine {
        /// The Linux binary to compare with [default: a new release build]
        #[arg(long, value_name = "FILE")]
        linux_binary: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    let task = Task::parse();
    unset_package_variables();
    let outcome = run(task);
    progress::sum_up();
    // A backtrace of this program would push what the failed command said out of sight.
    let outcome = outcome.inspect_err(|error| eprintln!("Error: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(workspace());
    match task {
        Task::Demo => demo::run(&sh),
        Task::Test(options) => test::run(&sh, &options),
        Task::Step => test::run_long(&sh, "stepping::"),
        Task::Soak => {
            system::need(&sh, &[("bpftool", "bpftool")])?;
            test::run_long(&sh, "agent::soak::")
        }
        Task::Manifest => deploy::write_manifest(&sh),
        Task::Accuracy { filters } => benchmark::run(&sh, "accuracy", &jdk::LONG_TERM, &filters),
        Task::Bench { parts } => benchmark::run(&sh, "bench", &[21], &parts),
        Task::Bpf => bpf::build(&sh),
        Task::Vm { machine, filters } => {
            machine.run(&sh, &Vec::from_iter(filters.iter().map(String::as_str)))
        }
        Task::Musl { filters } => musl::run(&sh, &filters),
        Task::Node { filters } => node::run(&sh, &filters),
        Task::OtherSystems => other_systems::lint(&sh),
        Task::Wine { linux_binary } => wine::run(&sh, linux_binary),
        Task::Dist { check } => {
            arch::Arch::ALL.into_iter().try_for_each(|arch| dist::package(&sh, arch).map(drop))?;
            if check {
                dist::check_packages(&sh).and_then(|()| dist::check_sources(&sh))
            } else {
                Ok(())
            }
        }
    }
}

/// Removes the variables with which `cargo run` describes this package. Some build scripts watch
/// them, and would run again whenever a build by xtask follows a plain `cargo build`.
fn unset_package_variables() {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            // SAFETY: no other thread exists yet, so none can read the environment meanwhile.
            unsafe { std::env::remove_var(name) };
        }
    }
}

fn workspace() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest)
}
