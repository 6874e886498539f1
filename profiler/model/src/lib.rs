//! What a recording consists of: frames, samples, states, requests, and a description of each event.
//! It does no I/O, and both the recording side and the reading side build on it.
//!
//! This crate is internal to jprof: nothing here is an API, and all of it may change in any release.

pub mod application;
pub mod attributes;
pub mod events;
pub mod examples;
pub mod frames;
pub mod inference;
pub mod libraries;
pub mod loss;
mod pid;
pub mod request;
pub mod samples;
pub mod state;
mod sum;
pub mod text;
mod time;
pub mod wait_facts;

pub use self::{pid::Pid, sum::SaturatingSum};
