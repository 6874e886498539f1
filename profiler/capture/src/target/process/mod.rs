//! Reads another process from outside: its memory, its mappings and its files. None of it is
//! trusted.

pub mod cgroup;
mod core;
mod deadline;
mod error;
mod exit_hold;
mod files;
mod ids;
mod image;
mod job_control;
pub mod listing;
mod live;
mod maps;
mod memory;
mod proc_text;
mod program;
mod region;
mod thread_hold;
mod time_namespace;

pub use self::{
    core::Core,
    deadline::{Deadline, Stalled},
    error::ProcessError,
    exit_hold::ExitHold,
    files::{Located, Root, RootId},
    ids::{nix_pid, own_pid},
    image::Image,
    job_control::{is_signal_ignored, spawn_helper},
    live::Process,
    memory::Remote,
    proc_text::read_text,
    program::program,
    region::Region,
    thread_hold::{OsThread, ThreadHold},
    time_namespace::monotonic_shift,
};
