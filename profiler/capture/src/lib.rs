//! Records running JVMs on Linux. Each module builds only on those before it in this order:
//! `target`, `hotspot`, `unwind`, `bpf`, `record`.
//!
//! This crate is internal to jprof: nothing here is an API, and all of it may change in any release.

#![cfg(target_os = "linux")]

pub mod bpf;
pub mod hotspot;
pub mod record;
pub mod target;
pub mod unwind;
