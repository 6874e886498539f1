//! The command line, the outputs and the agent, which wire the other crates together.
//!
//! This is a library only so that the static and the dynamic binary share one build of it. Nothing
//! here is an API, and all of it may change in any release.
#![doc(hidden)]
#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        unused_imports,
        reason = "some shared code serves only the commands that need Linux"
    )
)]

mod access;
#[cfg(target_os = "linux")]
mod agent;
mod cli;
pub mod commands;
mod output;
mod pipeline;
