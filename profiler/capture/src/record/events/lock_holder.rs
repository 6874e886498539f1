//! Records `lock-holder`: the time that threads wait for locks, on the stacks of the threads that
//! held those locks.

use super::{Source, lock};

pub const SOURCE: Source = Source { set_up: Some(lock::check), ..Source::NONE };
