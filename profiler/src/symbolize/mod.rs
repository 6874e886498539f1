//! Turns the unwinder's frames into names and lines.

mod builder;
mod java;
mod names;
mod native;
mod threads;

pub use self::{
    builder::{ProfileBuilder, WalkedStack},
    java::JavaSymbols,
    native::NativeNames,
    threads::{ThreadNames, thread_name},
};
