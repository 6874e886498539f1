//! Turns the kernel's records into batches of samples, for a set of JVMs.

pub mod events;
pub mod launch;
pub mod recompile;
pub mod recorder;
pub mod waits;
