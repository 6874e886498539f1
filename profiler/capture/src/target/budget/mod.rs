//! Bounds the memory and the CPU time that jprof spends on its own background work.

pub mod cache;
mod cpu;

pub use self::cpu::{CpuBudget, cpu_time};
