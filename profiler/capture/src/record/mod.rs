//! Turns the kernel's records into batches of samples, for a set of JVMs.
//!
//! Each module imports only those before it in this order: `kernel`, `events`, `waits`,
//! `recorder`, and then `launch` and `recompile`.

pub mod events;
pub mod kernel;
pub mod launch;
pub mod recompile;
pub mod recorder;
pub mod waits;
