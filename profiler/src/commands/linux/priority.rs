//! Lets a recording's writer give way to the profiled JVMs.
//!
//! The writer works in bursts of a few hundred milliseconds. On a busy machine it would get as much of
//! its CPU as a whole container does, and so make requests slow. It must not fall behind either, so it
//! has a low priority only for a limited time.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, getpriority_process, setpriority_process},
    thread::gettid,
};

/// This gives a thread about a tenth of its usual weight.
const ADDED_NICENESS: i32 = 10;
const MAX_LOW_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WriterPriority(Mutex<Phase>);

#[derive(Default)]
enum Phase {
    #[default]
    Usual,
    Low {
        thread: Pid,
        usual: i32,
        since: Instant,
    },
    /// Nobody would raise the priority again, so it is no longer lowered.
    Ended,
}

impl WriterPriority {
    /// Lowers the calling thread's priority, unless jprof lacks the privilege to raise it again.
    pub fn lower(&self) {
        let Ok(mut phase) = self.0.lock() else { return };
        let thread = gettid();
        let (Phase::Usual, Ok(usual)) = (&*phase, getpriority_process(Some(thread))) else {
            return;
        };
        let set = |niceness| setpriority_process(Some(thread), niceness);
        if set(usual - 1).and_then(|()| set(usual + ADDED_NICENESS)).is_ok() {
            *phase = Phase::Low { thread, usual, since: Instant::now() };
        }
    }

    /// Another thread must call this often, since the writer may get no CPU to do so itself.
    pub fn restore_if_due(&self) {
        self.restore_after(MAX_LOW_TIME, Phase::Usual);
    }

    pub fn end(&self) {
        self.restore_after(Duration::ZERO, Phase::Ended);
    }

    fn restore_after(&self, time: Duration, next: Phase) {
        let Ok(mut phase) = self.0.lock() else { return };
        match *phase {
            Phase::Low { since, .. } if since.elapsed() < time => return,
            // This can fail only if the writer has ended.
            Phase::Low { thread, usual, .. } => _ = setpriority_process(Some(thread), usual),
            Phase::Usual | Phase::Ended => {}
        }
        *phase = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_priority_is_lowered_only_while_it_will_be_restored() {
        let niceness = || getpriority_process(Some(gettid())).unwrap();
        let (priority, usual) = (WriterPriority::default(), niceness());
        let may_raise = setpriority_process(Some(gettid()), usual - 1).is_ok();
        setpriority_process(Some(gettid()), usual).unwrap();
        priority.lower();
        assert_eq!(niceness() > usual, may_raise);
        priority.end();
        assert_eq!(niceness(), usual);
        priority.lower();
        assert_eq!(niceness(), usual);
    }
}
