//! Gives the samples and waits of a thread the request that polls have seen it serve.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use jprof_model::{
    Pid,
    libraries::idle::is_awaiting_work,
    request::{Request, precision},
    samples::{Sample, TimeRange},
};

use crate::{
    hotspot::context::Context,
    record::waits::{Holder, WaitLog, WaitSegment},
    unwind::symbolize::StackNamer,
};

/// How the samples of a thread are told from those of others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ThreadMatch {
    Id(Pid),
    Name(Arc<str>),
}

/// A time, on the monotonic clock, for all of which one thread has served one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub process: Pid,
    pub thread: ThreadMatch,
    pub range: TimeRange,
    /// When a poll first saw the thread serve the request.
    pub seen_at: u64,
    pub context: Context,
}

impl Assignment {
    /// Keeps only the part before or after `wait`, whichever has the poll that first saw it.
    pub(super) fn exclude(&mut self, wait: &TimeRange) {
        if wait.start < self.seen_at {
            self.range.start = wait.end.min(self.seen_at);
        } else {
            self.range.end = wait.start - 1;
        }
    }
}

/// The assignments of each thread in a batch's table, in order of time.
struct Index {
    assignments: Vec<Assignment>,
    /// For each index of a thread, where `assignments` has those for its id and for its name.
    of_thread: Vec<[Range<usize>; 2]>,
}

impl Index {
    fn new(assignments: Vec<Assignment>, namer: &StackNamer) -> Self {
        let mut groups: HashMap<_, Vec<Assignment>> = HashMap::default();
        for assignment in assignments {
            groups
                .entry((assignment.process, assignment.thread.clone()))
                .or_default()
                .push(assignment);
        }
        let mut assignments = Vec::new();
        let mut places = HashMap::default();
        for (key, mut group) in groups {
            group.sort_unstable_by_key(|it| it.range.start);
            // Requests that overlap show that several threads have this name.
            if group.array_windows().all(|[first, next]| first.range.end <= next.range.start)
                || matches!(key.1, ThreadMatch::Id(_))
            {
                places.insert(key, assignments.len()..assignments.len() + group.len());
                assignments.extend(group);
            }
        }
        let of_thread = namer.threads().map(|thread| {
            let keys = [ThreadMatch::Id(thread.id), ThreadMatch::Name(thread.name.clone())];
            keys.map(|it| places.get(&(thread.process, it)).cloned().unwrap_or(0..0))
        });
        Self { of_thread: of_thread.collect(), assignments }
    }

    /// Returns the index of the assignment that a thread had at `time`.
    fn find(&self, thread: u32, time: u64) -> Option<usize> {
        self.of_thread[thread as usize].iter().find_map(|place| {
            let own = &self.assignments[place.clone()];
            let last = own.partition_point(|it| it.range.start <= time).checked_sub(1)?;
            (time <= own[last].range.end).then_some(place.start + last)
        })
    }

    /// Cuts each assignment short at its thread's idle waits. If a header comes in parts, another
    /// thread has begun the request. And a request can become asynchronous after the last poll.
    fn cut_at_idle_waits(&mut self, waits: &WaitLog, namer: &StackNamer) {
        let mut idle_stacks = HashMap::default();
        for WaitSegment { named, range: wait, .. } in &waits.segments {
            let Some(found) = self.find(named.thread, wait.start) else { continue };
            let is_idle = || is_awaiting_work(&Vec::from_iter(namer.java_names(named.stack)));
            if *idle_stacks.entry(named.stack).or_insert_with(is_idle) {
                self.assignments[found].exclude(wait);
            }
        }
    }
}

/// Labels all that a thread did within one of its assignments. A wait that begins within one lies
/// in it altogether, since the thread cannot finish its request while it waits.
pub fn label_samples(
    assignments: Vec<Assignment>,
    samples: &mut [Sample],
    waits: &mut WaitLog,
    namer: &mut StackNamer,
) {
    if assignments.is_empty() {
        return;
    }
    let mut index = Index::new(assignments, namer);
    index.cut_at_idle_waits(waits, namer);
    let polled = waits.polled.iter_mut().map(|it| &mut it.segment);
    let segments =
        waits.segments.iter_mut().chain(polled).map(|it| (it.range.start, &mut it.named));
    let ticks = waits.ticks.iter_mut().map(|(time, named)| (*time, named));
    let holds = waits.holds.iter_mut().filter_map(|it| match &mut it.holder {
        Holder::Walked(named) => Some((it.time, named)),
        Holder::Thread(_) => None,
    });
    let logged =
        segments.chain(ticks).chain(holds).map(|(time, it)| (it.thread, time, &mut it.request));
    let sampled = samples.iter_mut().map(|it| (it.thread, it.time, &mut it.request));
    let mut combined = HashMap::default();
    for (thread, time, request) in logged.chain(sampled) {
        if let Some(found) = index.find(thread, time) {
            let own = *request;
            *request = *combined.entry((found, own)).or_insert_with(|| {
                let context = combine(namer.context(own), &index.assignments[found].context);
                namer.request(&context)
            });
        }
    }
}

/// Adds what a poll knows of a request to the context that a thread had.
pub fn combine(own: Context, polled: &Context) -> Context {
    let (Some(mut request), Some(known)) = (own.request.clone(), &polled.request) else {
        return polled.clone();
    };
    if request.call != 0 && request.call != known.call {
        return own;
    }
    // An event loop can write one request's response while it has the context of another, or that
    // of a span within the request.
    if known.trace.is_known() && (request.trace, request.span) != (known.trace, known.span) {
        let is_foreign = request.trace.is_known() && request.trace != known.trace;
        let context = if is_foreign { Box::default() } else { request.context };
        return Context { request: Some(Request { context, ..known.clone() }), ..polled.clone() };
    }
    request.call = known.call;
    if precision(&known.route) > precision(&request.route) {
        request.route = known.route.clone();
    }
    request.start_by(known.start);
    Context { request: Some(request), monotonic_start: polled.monotonic_start, ..own }
}
