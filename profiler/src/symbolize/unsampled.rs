//! Shares out the time of absences that were not walked.
//!
//! The kernel times them all, so each thread's total is exact. Those that it walked were drawn at
//! random, so they tell in what proportions that time falls to the thread's stacks.

use foldhash::HashMap;

use crate::profile::Thread;

/// A thread's time is shared out separately for when it was blocked and when it was preempted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolId {
    pub jvm: u32,
    pub thread_id: u32,
    pub is_preempted: bool,
}

#[derive(Default)]
struct Pool {
    time: Option<(Thread, u64)>,
    /// By the stack's index, an estimate of the time that belongs to it.
    claims: HashMap<usize, f64>,
}

#[derive(Default)]
pub struct Unsampled(HashMap<PoolId, Pool>);

/// Where some of that time goes.
#[derive(Debug, PartialEq)]
pub enum Share {
    Stack(usize),
    /// None of its absences of that kind was drawn.
    Thread(Thread),
}

impl Unsampled {
    pub fn add_time(&mut self, pool: PoolId, thread: &Thread, nanos: u64) {
        self.0.entry(pool).or_default().time.get_or_insert_with(|| (thread.clone(), 0)).1 += nanos;
    }

    pub fn add_claim(&mut self, pool: PoolId, stack: usize, nanos: f64) {
        *self.0.entry(pool).or_default().claims.entry(stack).or_default() += nanos;
    }

    pub fn shares(self) -> Vec<(Share, u64)> {
        let mut shares = Vec::new();
        for Pool { time, claims } in self.0.into_values() {
            let Some((thread, nanos)) = time else { continue };
            let scale = nanos as f64 / claims.values().sum::<f64>();
            if scale.is_finite() {
                let share =
                    |(stack, claim): (usize, f64)| (Share::Stack(stack), (claim * scale) as u64);
                shares.extend(claims.into_iter().map(share));
            } else {
                shares.push((Share::Thread(thread), nanos));
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Pid;

    #[test]
    fn time_goes_by_the_claims_or_stays_with_the_thread() {
        let thread = Thread { process: Pid(1), id: Pid(2), name: "worker".into() };
        let [blocked, preempted] =
            [false, true].map(|is_preempted| PoolId { jvm: 1, thread_id: 2, is_preempted });
        let mut unsampled = Unsampled::default();
        unsampled.add_claim(blocked, 7, 3.0);
        unsampled.add_claim(blocked, 8, 1.0);
        unsampled.add_time(blocked, &thread, 400);
        unsampled.add_time(preempted, &thread, 50);
        let mut shares = unsampled.shares();
        shares.sort_by_key(|share| share.1);
        assert_eq!(
            shares,
            [(Share::Thread(thread), 50), (Share::Stack(8), 100), (Share::Stack(7), 300)]
        );
    }
}
