//! One request in order of time, across its threads.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{samples::TimeRange, state::State};

use super::{
    Holder, Place, Stall, breakdown::Breakdown, length, overlap, place, ranked, tracked::Step,
};

/// Steps of a thread that are further apart than this belong to different activities.
const MAX_GAP_NANOS: u64 = 100_000_000;
/// A wait for a CPU is an activity of its own only from this length on. On a busy machine, shorter
/// ones would cut each computation into bits.
const LONG_CPU_WAIT_NANOS: u64 = 50_000_000;

#[derive(Clone, Debug)]
pub struct History {
    /// What the request's threads did, in order of the starts.
    pub activities: Vec<Activity>,
    /// The stalls of the request's JVMs, each cut to its part within the request.
    pub stalls: Vec<Stall>,
}

/// Either one long wait of a thread, or all that the thread did between two long waits.
#[derive(Clone, Debug)]
pub struct Activity {
    pub range: TimeRange,
    pub thread: Arc<str>,
    /// The nanoseconds in each state, the largest first. There is at least one.
    pub states: Vec<(State, u64)>,
    /// The application's methods in which most of the time was spent, the largest first.
    pub places: Vec<Place>,
    /// The locks that the thread waited for, the largest first.
    pub locks: Vec<LockTime>,
}

/// How long a request waited for the locks of one class while one thread held them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockTime {
    pub class: Arc<str>,
    /// It is `None` if holders were not recorded.
    pub holder: Option<Holder>,
    pub nanos: u64,
}

impl History {
    pub(super) fn new(breakdown: &Breakdown<'_>) -> Self {
        let groups = group_steps(&breakdown.steps);
        Self {
            activities: groups.iter().map(|steps| activity(steps, breakdown)).collect(),
            stalls: breakdown.stalls.clone(),
        }
    }
}

/// Returns the steps of each activity. No group is empty.
fn group_steps(steps: &[Step]) -> Vec<Vec<&Step>> {
    let mut groups = Vec::<Vec<&Step>>::new();
    let mut latest_of_thread = HashMap::<_, usize>::default();
    for step in steps {
        // A virtual thread keeps only its name when it moves to another platform thread.
        let thread = (step.thread.process, &step.thread.name);
        match latest_of_thread.get(&thread).filter(|index| continues(&groups[**index], step)) {
            Some(index) => groups[*index].push(step),
            None => {
                latest_of_thread.insert(thread, groups.len());
                groups.push(vec![step]);
            }
        }
    }
    groups
}

/// Whether `step` belongs to the same activity as `group`, which has its thread's latest steps.
fn continues(group: &[&Step], step: &Step) -> bool {
    let last = group[group.len() - 1];
    if is_long_wait(group[0]) {
        // A measured wait is split only where a batch ends, and then its parts touch.
        let touches = step.thread.is_unmounted() || step.range.start <= last.range.end;
        touches && (last.state, &last.place) == (step.state, &step.place)
    } else {
        !is_long_wait(step) && step.range.start <= last.range.end.saturating_add(MAX_GAP_NANOS)
    }
}

fn is_long_wait(step: &Step) -> bool {
    match step.state {
        State::Running => false,
        State::Runnable => length(&step.range) >= LONG_CPU_WAIT_NANOS,
        _ => length(&step.range) >= LONG_WAIT_NANOS || step.thread.is_unmounted(),
    }
}

fn activity(steps: &[&Step], breakdown: &Breakdown<'_>) -> Activity {
    let first = steps[0];
    let end = steps.iter().map(|step| step.range.end).fold(first.range.end, u64::max);
    let range = first.range.start..end;
    let thread = first.thread.name.clone();
    let locks = if steps.iter().any(|step| step.state == State::Lock) {
        breakdown.lock_times(|wait| wait.waiter == thread && overlap(&wait.range, &range) != 0)
    } else {
        Vec::new()
    };
    Activity {
        range,
        thread,
        states: ranked(steps.iter().map(|step| (step.state, step.weight))),
        places: place::heaviest(steps.iter().map(|step| (&step.place, step.weight))),
        locks,
    }
}
