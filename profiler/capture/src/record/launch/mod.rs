//! Runs a command, and follows the JVMs that it starts.

mod child;
mod follower;
mod invoker;

pub use self::{
    child::{Child, SpawnError},
    follower::Follower,
    invoker::Invoker,
};
