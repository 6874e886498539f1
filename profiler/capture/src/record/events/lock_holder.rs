//! The time that threads wait for locks, on the stacks of the threads that held them.

use super::{Source, lock};

pub const SOURCE: Source =
    Source { instants: None, other_triggers: &[], set_up: Some(lock::check) };
