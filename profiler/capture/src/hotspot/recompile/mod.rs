//! Has a running JVM discard its compiled code, through its attach listener, once it is known to
//! have room for that.

mod discard;
mod hot_code;
mod listener;
mod memory_limit;
mod room;

pub use self::{
    discard::{discard, why_code_was_kept},
    hot_code::HotCode,
};
