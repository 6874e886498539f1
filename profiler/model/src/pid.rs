//! The id of a process or a thread.

use std::fmt;

/// A process or thread id in jprof's own pid namespace. The kernel's ids never leave the BPF
/// program, and those that HotSpot stores are never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
