//! What the end-to-end tests and the benchmarks share. `cargo xtask test` sets it all up.

mod browser;
mod bytecode;
pub mod cases;
mod jdk;
mod profile;
mod programs;
mod recording;
pub mod rig;
mod shop;
mod statistics;
#[cfg(target_arch = "x86_64")]
pub mod stepper;
mod stored;
mod workload;

pub use self::{
    browser::Browser,
    bytecode::BytecodeCheck,
    jdk::{Jdk, YEARS, classes, side_by_side, tracing_agent},
    profile::{Frame, Profile, Sample},
    programs::{output, run, wrapped},
    recording::{
        Finished, Progress, Recording, jprof, launch, record, record_samples, static_binary,
    },
    shop::{Shop, Trace},
    statistics::{Planted, Timed},
    stored::Desk,
    workload::{Workload, cpu_time, descriptor_values},
};

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `cargo xtask test`"))
}
