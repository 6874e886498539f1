//! Turns the unwinder's frames into names and lines.

mod builder;
mod java;
mod names;
mod native;
mod stacks;
mod threads;
mod unsampled;

pub use self::{
    builder::{ProfileBuilder, WalkedStack},
    java::{JavaSymbols, View},
    native::NativeNames,
    threads::{ThreadNames, thread_name},
    unsampled::PoolId,
};
