//! How many waits and allocations the kernel may sample.

use jprof_common::wait::Prices;

const NANOS_A_SECOND: u32 = 1_000_000_000;
/// One thread in userspace must keep up with the records of all CPUs. So all of them together walk
/// at most this many waits a second of each kind that has a limit.
const WALKS_A_SECOND: u32 = 4000;
/// These three limit the walks of one CPU in a second.
const SHORT_WAITS_IN_DETAIL: u32 = 1000;
const SHORT_WAITS_IN_SLOW_WORK: u32 = 250;
const LONG_WAITS: u32 = 500;

/// How much a recording may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Someone is looking for a problem now, and wants all the detail that jprof can keep up with.
    Detailed,
    /// The recording is left on. Short waits and allocations are sampled about as often as CPU time,
    /// except for the waits of slow work.
    AlwaysOn,
}

impl Effort {
    pub(super) fn wait_prices(self, cpus: u32, frequency: u32) -> Prices {
        let price =
            |walks: u32| (NANOS_A_SECOND / walks).max(NANOS_A_SECOND / WALKS_A_SECOND * cpus);
        match self {
            Self::Detailed => {
                Prices { short_wait: price(SHORT_WAITS_IN_DETAIL), ..Prices::default() }
            }
            Self::AlwaysOn => Prices {
                short_wait: price(frequency.min(SHORT_WAITS_IN_DETAIL)),
                slow_work: price(SHORT_WAITS_IN_SLOW_WORK),
                long_wait: price(LONG_WAITS),
            },
        }
    }

    /// Returns the least mean time between two samples of one JVM's heap, in nanoseconds.
    pub(super) fn allocation_price(self, frequency: u32) -> u32 {
        if self == Self::AlwaysOn { NANOS_A_SECOND / frequency * 2 } else { 0 }
    }
}
