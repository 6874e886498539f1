//! The parts of the recorder that deal with samples of heap and native memory.

mod advice;
mod allocations;
mod census;
mod reweighting;
mod tracking;

pub use self::{
    advice::{NativeCallRate, TlabSizes},
    allocations::Allocations,
    census::{Census, add_heap_sample},
    tracking::Trackers,
};
