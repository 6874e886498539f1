//! Real JVMs, the real kernel and the real binary.

mod agent;
mod allocation;
mod bad_input;
mod code_cache;
mod corrupt_memory;
mod environments;
mod flame_graph;
mod hard_cases;
mod helpers;
mod launch;
mod lifecycle;
mod main_job;
mod native_code;
mod outputs;
mod stack;
mod stepping;
mod threads;
mod virtual_threads;
mod waiting;
