//! How much a recording may cost: what the kernel samples, and how often userspace looks into JVMs.

use std::time::Duration;

use jprof_common::wait::Prices;

const NANOS_A_SECOND: u32 = 1_000_000_000;
/// One thread in userspace must keep up with the records of all CPUs. So all of them together walk
/// at most this many waits a second of each kind that has a limit.
const WALKS_A_SECOND: u32 = 4000;
/// These three limit the walks of one CPU in a second.
const SHORT_WAITS_IN_DETAIL: u32 = 1000;
const SHORT_WAITS_IN_SLOW_WORK: u32 = 250;
const LONG_WAITS: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effort {
    /// Whether the kernel spends its effort on slow work. It then samples other short waits and
    /// allocations half as often as CPU time, joins idle waits, and does without most hooks while a
    /// busy host has no slow work.
    pub favours_slow_work: bool,
    /// The scans of all threads get one part in this many of the time.
    pub scan_share: u32,
    /// The census of all JVMs together takes one part in this many of a core.
    pub census_share: u32,
    /// Whether a census that has barely begun has the next samples read sooner.
    pub hurries_census: bool,
    /// Whether the records are read again soon after the kernel has woken jprof for one. The kernel does
    /// not wake it twice in quick succession, which matters only where samples are frequent.
    pub follows_wake_ups: bool,
    /// A JVM that has had no sample for this long is looked into only when a round ends, since a JVM
    /// that does next to nothing changes next to nothing.
    pub quiet_time: Duration,
    /// How often a server's requests in flight are listed while none of them is old.
    pub relaxed_poll_interval: Duration,
}

impl Effort {
    /// Someone is looking for a problem now, and wants all the detail that jprof can keep up with.
    pub const DETAILED: Self = Self {
        favours_slow_work: false,
        scan_share: 100,
        census_share: 400,
        hurries_census: true,
        follows_wake_ups: true,
        quiet_time: Duration::MAX,
        relaxed_poll_interval: Duration::from_millis(100),
    };
    /// The recording is left on. Its polls still find each request that lasts for 250 ms.
    pub const ALWAYS_ON: Self = Self {
        favours_slow_work: true,
        scan_share: 1500,
        census_share: 2000,
        hurries_census: false,
        follows_wake_ups: false,
        quiet_time: Duration::from_secs(2),
        relaxed_poll_interval: Duration::from_millis(200),
    };

    pub(super) fn wait_prices(self, cpus: u32, frequency: u32) -> Prices {
        let price =
            |walks: u32| (NANOS_A_SECOND / walks).max(NANOS_A_SECOND / WALKS_A_SECOND * cpus);
        if !self.favours_slow_work {
            return Prices { short_wait: price(SHORT_WAITS_IN_DETAIL), ..Prices::default() };
        }
        Prices {
            short_wait: price(frequency.div_ceil(2).min(SHORT_WAITS_IN_DETAIL)),
            slow_work: price(SHORT_WAITS_IN_SLOW_WORK),
            long_wait: price(LONG_WAITS),
        }
    }

    /// Returns the least mean time between two samples of one JVM's heap, in nanoseconds.
    pub(super) fn allocation_price(self, frequency: u32) -> u32 {
        if self.favours_slow_work { NANOS_A_SECOND / frequency * 2 } else { 0 }
    }
}
