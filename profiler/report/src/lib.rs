//! Reads, filters, adds up, explains and writes recordings, on any operating system.
//!
//! This crate is internal to jprof: nothing here is an API, and all of it may change in any release.

pub mod diff;
pub mod duration;
#[cfg(test)]
mod examples;
pub mod explain;
pub mod filter;
pub mod formats;
pub mod input;
mod page;
pub mod profile;
pub mod registry;
pub mod spans;
pub mod summary;
#[cfg(test)]
mod test_corrupt_files;
