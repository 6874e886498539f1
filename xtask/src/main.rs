//! `cargo xtask`: everything around the build. Each task installs what it lacks.

mod accuracy;
mod bpf;
mod demo;
mod deploy;
mod jdk;
mod system;
mod test;
mod vm;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Profile a bundled Java program and show the result
    Demo,
    /// Run rustfmt, clippy and all tests, the main job on Linux 5.10 among them
    Test {
        /// Run only the end-to-end tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Check the unwinder at millions of instructions, by single-stepping JVMs
    Step,
    /// Print the shares of whole and of impossible stacks, with async-profiler's beside them
    Accuracy {
        /// Run only the rows whose JDK, collector and workload contain all of these
        filters: Vec<String>,
    },
    /// Run the agent beside a thousand passing JVMs, and through a ten-minute outage
    Soak,
    /// Make deploy/jprof.yaml from the chart
    Manifest,
    /// Rebuild the BPF object that the binary embeds
    Bpf,
    /// Run the main job in a QEMU guest, on one of Debian's kernels
    Vm {
        #[arg(long)]
        kernel: vm::Kernel,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(workspace());
    match task {
        Task::Demo => demo::run(&sh),
        Task::Test { filters } => test::run(&sh, &filters),
        Task::Step => test::run_long(&sh, "stepping::"),
        Task::Soak => {
            system::need(&sh, &[("bpftool", "bpftool")])?;
            test::run_long(&sh, "agent::soak::")
        }
        Task::Manifest => deploy::write_manifest(&sh),
        Task::Accuracy { filters } => accuracy::run(&sh, &filters),
        Task::Bpf => bpf::build(&sh),
        Task::Vm { kernel } => vm::run(&sh, kernel),
    }
}

fn workspace() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest)
}
