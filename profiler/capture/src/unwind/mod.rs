//! Walks stacks in userspace, works out the kernel's rules for walking, and names the frames.

pub mod ends;
pub mod native;
pub mod raw_sample;
pub mod rules;
pub mod symbolize;
pub mod thread_dump;
pub mod walker;
