//! The protobuf messages that jprof writes, declared from their field numbers.
//!
//! This crate is internal to jprof and has no stable API.

pub mod otlp;
pub mod pprof;
pub mod push;
pub mod traces;
