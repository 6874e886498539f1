//! Finds out which pool of connections a thread waits for.

use std::time::{Duration, Instant};

use jprof_model::{libraries::pools::HIKARI, wait_facts::WaitFacts};

use crate::hotspot::{ConnectionPool, Jvm, connection_pools};

/// Listing the pools looks at every thread, so a list is used for this long.
const KEEP_TIME: Duration = Duration::from_secs(1);
/// The pool's method is among this many of a borrower's innermost frames.
const BORROWING_DEPTH: usize = 12;

#[derive(Default)]
pub struct PoolNames(Option<(Instant, Vec<ConnectionPool>)>);

impl PoolNames {
    /// Adds the pool's name and size if these `methods`, leaf first, wait for one. Among several
    /// pools, only the address of the thread's `blocker` tells which it is.
    pub fn name<'a>(
        &mut self,
        jvm: &Jvm,
        methods: impl Iterator<Item = &'a str>,
        blocker: Option<u64>,
        into: &mut WaitFacts,
    ) {
        if !methods.take(BORROWING_DEPTH).any(|it| HIKARI.is_awaited_in(it)) {
            return;
        }
        // If a collection gets in the way, the earlier list has to do.
        if self.0.as_ref().is_none_or(|(time, _)| time.elapsed() > KEEP_TIME) {
            let earlier = self.0.take().map(|it| it.1);
            self.0 = connection_pools(jvm).or(earlier).map(|it| (Instant::now(), it));
        }
        let pools = self.0.as_ref().map_or(&[][..], |it| &it.1);
        into.pools = Some(pools.len() as u32).filter(|count| *count != 0);
        let found = match pools {
            [only] => Some(only),
            pools => pools.iter().find(|it| blocker.is_some() && it.blocker == blocker),
        };
        (into.pool, into.pool_size) = found.map(|it| (it.name.clone(), it.size)).unzip();
    }
}
