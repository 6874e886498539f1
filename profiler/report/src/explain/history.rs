//! One request in order of time, across its threads.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{SaturatingSum, samples::TimeRange, state::State};

use super::{
    Actor, Place, Resource, Stall,
    breakdown::Breakdown,
    envelope, intersection, length, overlap, part_of, place, ranked,
    work::{Basis, Step, ThreadKey},
};

/// Steps of a thread that are further apart than this belong to different activities.
const MAX_GAP_NANOS: u64 = 100_000_000;
/// A wait for a CPU is an activity of its own only from this length on. On a busy machine, shorter
/// ones would cut each computation into bits.
const LONG_CPU_WAIT_NANOS: u64 = 50_000_000;
const MAX_HOLDERS: usize = 3;

#[derive(Clone, Debug)]
pub struct History {
    /// What the request's threads did, in order of the starts.
    pub activities: Vec<Activity>,
    /// The stalls of the request's JVM, each cut to its part within the request.
    pub stalls: Vec<Stall>,
    /// How many activities and stalls [`Self::keep_longest`] has dropped.
    pub dropped: usize,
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
    /// The peer, file or pool that most of the time was for.
    pub resource: Option<Resource>,
    /// The locks that the thread waited for longest, the largest first.
    pub locks: Vec<LockTime>,
}

/// How long a request waited for the locks of one class while one thread held them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockTime {
    pub class: Arc<str>,
    /// It is `None` if holders were not recorded.
    pub holder: Option<Actor>,
    pub nanos: u64,
    /// The time from the start of the first such wait to the end of the last.
    pub range: TimeRange,
}

impl History {
    pub(super) fn new(breakdown: &Breakdown<'_>) -> Self {
        let slices = breakdown.slices();
        let own = HashSet::from_iter(breakdown.steps.iter().map(key));
        let mut resources = HashMap::default();
        let mut of_helpers = BTreeMap::new();
        for (slice, step) in slices.iter().filter_map(|it| Some((it, it.step.as_ref()?))) {
            resources.extend(slice.resource.as_ref().map(|it| (key(step), it)));
            of_helpers.extend((!own.contains(&key(step))).then_some((key(step), step)));
        }
        let steps = breakdown.steps.iter().chain(of_helpers.into_values());
        let mut steps = Vec::from_iter(steps.filter_map(|it| clipped(it, &breakdown.range)));
        steps.sort_by_key(|it| it.step.range.start);
        steps.iter_mut().for_each(|it| it.resource = resources.get(&key(it.step)).copied());
        let groups = group_steps(&steps);
        Self {
            activities: groups.iter().map(|steps| activity(steps, breakdown)).collect(),
            stalls: breakdown.stalls.clone(),
            dropped: 0,
        }
    }

    /// Keeps the `count` longest activities and as many stalls, in order of their starts.
    pub(super) fn keep_longest(&mut self, count: usize) {
        self.dropped += keep_longest(&mut self.activities, count, |it| &it.range);
        self.dropped += keep_longest(&mut self.stalls, count, |it| &it.range);
    }
}

/// Returns how many items it has dropped.
fn keep_longest<T>(items: &mut Vec<T>, count: usize, range: fn(&T) -> &TimeRange) -> usize {
    items.sort_by_key(|it| Reverse(length(range(it))));
    let dropped = items.split_off(count.min(items.len())).len();
    items.sort_by_key(|it| range(it).start);
    items.shrink_to_fit();
    dropped
}

/// Tells the steps of a request apart.
fn key(step: &Step) -> (&ThreadKey, u64) {
    (&step.worker.key, step.range.start)
}

/// A step, with the part of it that the history shows.
struct Shown<'a> {
    step: &'a Step,
    range: TimeRange,
    weight: u64,
    resource: Option<&'a Resource>,
}

/// Cuts off what lies before the request. Work that goes on after the request is kept, but a mere
/// estimate does not reach past its end.
fn clipped<'a>(step: &'a Step, request: &TimeRange) -> Option<Shown<'a>> {
    let end = if step.seen.end <= request.end { request.end } else { u64::MAX };
    let range = step.range.start.max(request.start)..step.range.end.min(end);
    let weight = part_of(step.weight, overlap(&step.range, &range), length(&step.range));
    let weight = if step.basis == Basis::Estimated { weight } else { length(&range) };
    (!range.is_empty()).then_some(Shown { step, range, weight, resource: None })
}

/// Returns the steps of each activity. No group is empty.
fn group_steps<'a>(steps: &'a [Shown<'a>]) -> Vec<Vec<&'a Shown<'a>>> {
    let mut groups = Vec::<Vec<&Shown<'_>>>::new();
    let mut latest_of_thread = HashMap::<_, usize>::default();
    for shown in steps {
        let thread = &shown.step.worker.key;
        match latest_of_thread.get(thread).filter(|index| continues(&groups[**index], shown.step)) {
            Some(index) => groups[*index].push(shown),
            None => {
                latest_of_thread.insert(thread, groups.len());
                groups.push(vec![shown]);
            }
        }
    }
    groups
}

/// Whether `step` belongs to the same activity as `group`, which has its thread's latest steps.
fn continues(group: &[&Shown<'_>], step: &Step) -> bool {
    let last = group[group.len() - 1].step;
    if is_long_wait(group[0].step) {
        // A measured wait is split only where a batch ends, and then its parts touch.
        let touches =
            step.basis.is_unmounted() || (step.count == 0 && step.range.start <= last.range.end);
        touches && (last.state, &last.site.place) == (step.state, &step.site.place)
    } else {
        !is_long_wait(step) && step.range.start <= last.range.end.saturating_add(MAX_GAP_NANOS)
    }
}

fn is_long_wait(step: &Step) -> bool {
    match (step.state, step.basis) {
        (State::Running, _) | (_, Basis::Estimated) => false,
        (State::Runnable, _) => length(&step.range) >= LONG_CPU_WAIT_NANOS,
        (_, basis) => length(&step.range) >= LONG_WAIT_NANOS || basis.is_unmounted(),
    }
}

fn activity(steps: &[&Shown<'_>], breakdown: &Breakdown<'_>) -> Activity {
    let first = steps[0];
    let end = steps.iter().map(|it| it.range.end).fold(first.range.end, u64::max);
    let lock_steps = steps.iter().filter(|it| it.step.state == State::Lock);
    let locks = ranked(lock_steps.clone().flat_map(|it| breakdown.locks.parts(it.step, it.weight)));
    let range = first.range.start..end;
    let lock_time = |(held @ (class, holder), nanos): ((&Arc<str>, &Option<Actor>), u64)| {
        let times = lock_steps.clone().flat_map(|it| breakdown.locks.times(it.step, held));
        let range = intersection(&range, &envelope(times).unwrap_or(range.clone()));
        LockTime { class: class.clone(), holder: holder.clone(), nanos, range }
    };
    // Estimates can add up to more than the time that they lie in.
    let total = steps.iter().map(|it| it.weight).saturating_sum();
    let fitted = |weight| part_of(weight, total.min(end - first.range.start), total);
    let resources = ranked(steps.iter().map(|it| (it.resource, it.weight)));
    Activity {
        resource: resources.first().and_then(|(resource, _)| resource.cloned()),
        range: range.clone(),
        thread: first.step.worker.thread.name.clone(),
        states: ranked(steps.iter().map(|it| (it.step.state, fitted(it.weight)))),
        places: place::heaviest(steps.iter().map(|it| (&it.step.site.place, it.weight))),
        locks: locks.into_iter().take(MAX_HOLDERS).map(lock_time).collect(),
    }
}
