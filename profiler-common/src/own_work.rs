//! Tells which ticks of a CPU's timer belong to jprof's other programs, and not to the thread that
//! those happen to run on.
//!
//! A tick can interrupt a walk. But the scheduler's hooks run with interrupts off, so a tick that
//! comes due in one is held back, and then lands in whatever the kernel does next.

/// No walk takes this long, so the note of an older one is left over.
pub const LONGEST_WALK_NANOS: u64 = 5_000_000;
/// No hook takes this long unless it walks.
pub const LONGEST_HOOK_NANOS: u64 = 50_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnWork {
    next_tick: u64,
    /// The address of the task that is being walked, or zero.
    task: u64,
    walk_began: u64,
    has_held_tick: u64,
}

impl OwnWork {
    #[inline(always)]
    pub fn begin_walk(&mut self, task: u64, now: u64) {
        (self.task, self.walk_began) = (task, now);
    }

    #[inline(always)]
    pub fn end_walk(&mut self) {
        self.task = 0;
    }

    /// Whether a tick can have come due in work of at most `longest`. This spares most programs a
    /// look at the clock.
    #[inline(always)]
    pub fn is_near_tick(&self, began: u64, longest: u64) -> bool {
        self.next_tick.wrapping_sub(began) < longest
    }

    /// Notes the end of work that began near a tick.
    #[inline(always)]
    pub fn end_near_tick(&mut self, now: u64) {
        self.has_held_tick |= u64::from(now >= self.next_tick);
    }

    /// Returns whether this tick, which has found `task` on the CPU, is jprof's.
    #[inline(always)]
    pub fn take_tick(&mut self, task: u64, now: u64, next_tick: u64) -> bool {
        self.next_tick = next_tick;
        let is_in_walk =
            self.task == task && now.wrapping_sub(self.walk_began) < LONGEST_WALK_NANOS;
        (core::mem::take(&mut self.has_held_tick) != 0) | is_in_walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: u64 = 0x1000;

    #[test]
    fn a_tick_is_jprofs_if_it_interrupts_a_walk_of_the_same_task() {
        let mut own = OwnWork::default();
        own.begin_walk(TASK, 100);
        assert!(own.take_tick(TASK, 150, 0));
        assert!(!own.take_tick(TASK + 1, 150, 0));
        assert!(!own.take_tick(TASK, 100 + LONGEST_WALK_NANOS, 0));
        own.end_walk();
        assert!(!own.take_tick(TASK, 160, 0));
    }

    #[test]
    fn a_tick_is_jprofs_if_it_came_due_within_a_hook() {
        let is_own = |began, ended| {
            let mut own = OwnWork::default();
            own.take_tick(TASK, 0, 1_000_000);
            if own.is_near_tick(began, LONGEST_HOOK_NANOS) {
                own.end_near_tick(ended);
            }
            [own.take_tick(TASK, 1_002_000, 2_000_000), own.take_tick(TASK, 2_000_000, 3_000_000)]
        };
        assert_eq!(is_own(999_500, 1_000_500), [true, false]);
        assert_eq!(is_own(998_000, 999_000), [false, false]);
        assert_eq!(is_own(1_000_500, 1_001_500), [false, false]);
    }
}
