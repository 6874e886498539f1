//! Real JVMs, the real kernel and the real binary.

mod agent;
mod bad_input;
mod corrupt_memory;
mod environments;
mod hard_cases;
mod lifecycle;
mod main_job;
mod native_code;
mod outputs;
mod stepping;
mod threads;
