//! The inside of the `jprof` binary. It is a library only so that jprof's own tests can reach it:
//! nothing here is an API, and all of it may change in any release.
#![doc(hidden)]

mod agent;
mod application;
mod budget;
mod cli;
pub mod commands;
mod context;
mod diff;
mod elf;
mod events;
#[cfg(test)]
mod examples;
mod filter;
mod formats;
mod frames;
pub mod hotspot;
mod input;
mod launch;
mod loss;
pub mod native;
mod output;
mod privileges;
pub mod process;
mod profile;
mod recompile;
mod recorder;
mod request;
mod rules;
mod sampler;
mod samples;
mod state;
mod summary;
pub mod symbolize;
mod text;
mod thread_dump;
mod waits;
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
