//! Turns the unwinder's frames into names and lines.

mod builder;
mod java;
mod names;
mod threads;

pub use self::{
    builder::{ProfileBuilder, WalkedStack},
    java::JavaSymbols,
    threads::ThreadNames,
};
