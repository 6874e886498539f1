//! Holds the code that the end-to-end tests and the benchmarks share. `cargo xtask test` sets up
//! the JDKs, workloads and variables that it needs.

mod browser;
mod bytecode;
pub mod cases;
mod jdk;
mod profile;
mod programs;
mod recording;
pub mod rig;
mod sandbox;
pub mod services;
mod shop;
mod statistics;
#[cfg(target_arch = "x86_64")]
pub mod stepper;
mod workload;

pub use self::{
    browser::Browser,
    bytecode::BytecodeCheck,
    jdk::{Jdk, LIBRARY_YEARS, classes, in_parallel, tracing_agent},
    profile::{Frame, Profile, Sample},
    programs::{copy_program, output, run, wrapped},
    recording::{
        Finished, Progress, Recording, jprof, launch, record, record_samples, static_binary,
    },
    sandbox::Sandbox,
    services::Trace,
    shop::Shop,
    statistics::{Planted, Timed},
    workload::{Workload, cpu_time, descriptor_values, stolen_seconds},
};

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `cargo xtask test`"))
}
