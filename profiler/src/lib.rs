//! The inside of the `jprof` binary. It is a library only so that jprof's own tests can reach it:
//! nothing here is an API, and all of it may change in any release.
#![doc(hidden)]

mod agent;
mod cache;
mod cli;
pub mod commands;
pub mod hotspot;
mod launch;
pub mod native;
mod output;
mod privileges;
pub mod process;
pub mod profile;
mod ration;
mod recorder;
mod rules;
mod sampler;
mod sudo;
pub mod symbolize;
mod thread_dump;
pub mod walker;

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::prelude::ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::prelude::ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
