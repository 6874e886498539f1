//! Bounds on the memory and the time that jprof spends on its own chores.

pub mod cache;
mod cpu;

pub use self::cpu::{CpuBudget, cpu_time};
