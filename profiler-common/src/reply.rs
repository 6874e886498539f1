//! Times the replies of the servers that a JVM calls, from the reads of its own TCP connections.
//!
//! A socket knows in which jiffy it last sent and received data. So a slow reply shows at its first
//! read, whichever thread does that, and the writes need no hook.

use bytemuck::{Pod, Zeroable};

/// A reply is reported if it comes at least this long after the data that was last sent.
pub const SLOW_REPLY_NANOS: u64 = 20_000_000;
/// The kernel sees no wait of a virtual thread. So one in this many of their quick reads is reported,
/// once the thread has been met at an earlier one.
pub const QUICK_READS_PER_REPORT: u32 = 8;
pub const MAX_SLOW_CONNECTIONS: u32 = 4096;
/// This many virtual threads are remembered as having been met at a quick read.
pub const READER_SLOTS: usize = 1024;
/// A further part of a reply is reported once the reply has grown longer by this fraction.
const GROWTH_DIVISOR: u32 = 8;

/// The jiffies in which a connection last sent and received data. They wrap round.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Exchange {
    pub sent: u32,
    pub arrived: u32,
}

impl Exchange {
    /// Returns how long the reply took, or zero if none has come since the data was sent.
    #[inline(always)]
    pub fn nanos(self, tick_nanos: u32) -> u64 {
        u64::from((self.arrived.wrapping_sub(self.sent) as i32).max(0) as u32)
            * u64::from(tick_nanos)
    }

    /// Whether data has been sent that nothing has answered.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        (self.sent.wrapping_sub(self.arrived) as i32) > 0
    }

    /// Returns how many replies a report of this slow exchange stands for, given the last one that
    /// was reported on its connection. A further part of that reply stands for none.
    #[inline(always)]
    pub fn news_since(self, reported: Option<Self>) -> Option<u64> {
        let Some(earlier) = reported.filter(|it| it.sent == self.sent) else { return Some(1) };
        let growth = self.arrived.wrapping_sub(earlier.arrived);
        (growth > self.arrived.wrapping_sub(self.sent) / GROWTH_DIVISOR).then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: u32 = 4_000_000;

    #[test]
    fn a_reply_is_timed_across_the_wrap_of_the_jiffies_and_an_open_exchange_has_no_time() {
        let answered = Exchange { sent: u32::MAX - 4, arrived: 5 };
        assert_eq!((answered.nanos(TICK), answered.is_open()), (40_000_000, false));
        let open = Exchange { sent: 5, arrived: u32::MAX - 4 };
        assert_eq!((open.nanos(TICK), open.is_open()), (0, true));
    }

    #[test]
    fn a_reply_that_comes_in_parts_counts_once_and_is_reported_as_it_grows() {
        let first = Exchange { sent: 100, arrived: 180 };
        assert_eq!(first.news_since(None), Some(1));
        let later = |sent, arrived| Exchange { sent, arrived }.news_since(Some(first));
        assert_eq!(
            [later(100, 180), later(100, 185), later(100, 200), later(181, 200)],
            [None, None, Some(0), Some(1)]
        );
    }
}
