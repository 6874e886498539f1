//! Turns the frames that the kernel has walked into checked and named stacks.

pub mod own_work;
mod pools;
mod reader;
mod recipes;
mod unwinder;

pub use self::{
    own_work::ProbePages,
    reader::{JvmReader, SharedReads},
    recipes::RecipeUpdater,
    unwinder::Unwinder,
};
