//! The options of the commands that look at a JVM once.

use std::path::PathBuf;

use clap::ArgGroup;
use jprof_model::Pid;

use super::pid;

/// Print every thread's stack, lock and deadlock, from a running JVM or a core dump
///
/// Examples:
///   sudo jprof stack --pid 42
///   sudo jprof stack --pid 42 --mixed
///   jprof stack --core core.42 --jdk /opt/jdk-21 --json
///
/// It needs no safepoint, so it works on a hung or stopped JVM. A running
/// JVM's threads are held with ptrace while they are read.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment, group = ArgGroup::new("source").required(true))]
pub struct StackArguments {
    /// The JVM
    #[arg(short, long, value_parser = pid, allow_negative_numbers = true, group = "source")]
    pub pid: Option<Pid>,

    /// A core dump, from gcore or the kernel
    #[arg(long, value_name = "FILE", group = "source")]
    pub core: Option<PathBuf>,

    /// Where the core dump's JDK is now, if it has moved
    #[arg(long, value_name = "DIR", conflicts_with = "pid")]
    pub jdk: Option<PathBuf>,

    /// Add native frames, and each frame's kind
    #[arg(long)]
    pub mixed: bool,

    /// Write JSON
    #[arg(long)]
    pub json: bool,
}

/// Print what is in a JVM's code cache
///
/// Examples:
///   sudo jprof codecache --pid 42
///   sudo jprof codecache --pid 42 --address 0x7f3a5c8d21f4
///   sudo jprof codecache --pid 42 --perf-map && sudo perf report
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct CodeCacheArguments {
    /// The JVM
    #[arg(short, long, value_parser = pid, allow_negative_numbers = true)]
    pub pid: Pid,

    /// Explain the instruction at this address: its method, inlining, bytecode index and line
    #[arg(long, value_name = "HEX", value_parser = address)]
    pub address: Option<u64>,

    /// Write /tmp/perf-PID.map, which gives Linux perf the names of Java methods
    #[arg(long, conflicts_with = "address")]
    pub perf_map: bool,
}

/// Check whether jprof can work on this host, and say how to fix each problem
///
/// Examples:
///   sudo jprof doctor
///   sudo jprof doctor --pid 42
///
/// Include the output in a bug report. The exit status is 1 if a check fails.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct DoctorArguments {
    /// A JVM to check as well
    #[arg(short, long, value_parser = pid, allow_negative_numbers = true)]
    pub pid: Option<Pid>,
}

fn address(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(&text), 16)
        .or(Err("give a hexadecimal address, such as 0x7f3a5c8d21f4"))
}
