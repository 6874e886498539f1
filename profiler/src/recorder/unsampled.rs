//! Shares out the time of waits that were not walked.
//!
//! The kernel times them all, so each thread's total is exact. Those that it walked were drawn at
//! random, so they tell in what proportions that time falls to the thread's stacks.

use foldhash::HashMap;

use crate::events::Event;

/// A thread's time is shared out separately for when it was blocked and when it was preempted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolId {
    pub event: Event,
    pub jvm: u32,
    pub thread_id: u32,
    pub is_preempted: bool,
}

#[derive(Default)]
struct Pool {
    /// With the thread's index.
    time: Option<(u32, u64)>,
    /// The index of a sample, and an estimate of the time that belongs to it.
    claims: Vec<(usize, f64)>,
}

#[derive(Default)]
pub struct Unsampled(HashMap<PoolId, Pool>);

/// Where some of that time goes.
#[derive(Debug, PartialEq)]
pub enum Share {
    Sample(usize),
    /// None of its waits of that kind was drawn.
    Thread(Event, u32),
}

impl Unsampled {
    pub fn add_time(&mut self, pool: PoolId, thread: u32, nanos: u64) {
        self.0.entry(pool).or_default().time.get_or_insert((thread, 0)).1 += nanos;
    }

    pub fn add_claim(&mut self, pool: PoolId, sample: usize, nanos: f64) {
        self.0.entry(pool).or_default().claims.push((sample, nanos));
    }

    pub fn shares(self) -> Vec<(Share, u64)> {
        let mut shares = Vec::new();
        for (id, Pool { time, claims }) in self.0 {
            let Some((thread, nanos)) = time else { continue };
            let scale = nanos as f64 / claims.iter().map(|it| it.1).sum::<f64>();
            if scale.is_finite() {
                let share =
                    |(sample, claim): (usize, f64)| (Share::Sample(sample), (claim * scale) as u64);
                shares.extend(claims.into_iter().map(share));
            } else {
                shares.push((Share::Thread(id.event, thread), nanos));
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_by_the_claims_or_stays_with_the_thread() {
        let [blocked, preempted] = [false, true].map(|is_preempted| PoolId {
            event: Event::WALL,
            jvm: 1,
            thread_id: 2,
            is_preempted,
        });
        let mut unsampled = Unsampled::default();
        unsampled.add_claim(blocked, 7, 3.0);
        unsampled.add_claim(blocked, 8, 1.0);
        unsampled.add_time(blocked, 0, 400);
        unsampled.add_time(preempted, 0, 50);
        let mut shares = unsampled.shares();
        shares.sort_by_key(|share| share.1);
        assert_eq!(
            shares,
            [(Share::Thread(Event::WALL, 0), 50), (Share::Sample(8), 100), (Share::Sample(7), 300)]
        );
    }
}
