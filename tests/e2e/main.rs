//! Real JVMs, the real kernel and the real binary.

mod agent;
mod allocation;
mod bad_input;
mod code_cache;
#[cfg(target_arch = "x86_64")]
mod corrupt_memory;
mod empty_root;
mod emulated;
mod environments;
mod file_systems;
mod hard_cases;
mod helpers;
mod holding;
mod jfr;
mod languages;
mod launch;
mod lifecycle;
mod locks;
mod main_job;
mod native_code;
mod native_memory;
mod node;
mod other_jvms;
mod outputs;
mod page;
mod perf_events;
mod programs;
mod recompile;
mod report;
mod rules;
mod slow_requests;
mod spans;
mod stack;
mod states;
#[cfg(target_arch = "x86_64")]
mod stepping;
mod sudo;
mod survivors;
mod threads;
mod time;
mod unmounted;
mod unseen_jdk;
mod virtual_threads;
mod waiting;
mod whole_machine;
