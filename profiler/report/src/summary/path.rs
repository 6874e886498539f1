//! A request's path in order of time, as rows in English. The terminal and the page share them.

use std::{cmp::Reverse, fmt::Write};

use jprof_model::{samples::TimeRange, text::short_name};

use super::{
    cause_words,
    request_words::{self, is_negligible},
    stalls,
};
use crate::explain::{Activity, Explanation, History, LockTime, QueueKind, Resource, Stall};

const MAX_ROWS: usize = 60;

pub struct Row<'a> {
    pub range: TimeRange,
    /// The name of a thread's state, or "queue".
    pub state: &'static str,
    /// The name of its thread, or else "no thread" or "all threads".
    pub thread: String,
    pub text: String,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    ServerQueue,
    ExecutorQueue(&'a Resource),
    Activity(&'a Activity),
    Stall(&'a Stall),
}

/// Returns the longest rows of some calls in order of their starts, and then the other rows with the
/// longest first. The slowest call must come first.
pub fn rows<'a>(
    calls: impl IntoIterator<Item = (&'a Explanation, &'a History)>,
) -> (Vec<Row<'a>>, Vec<Row<'a>>) {
    let (mut rows, mut longest) = (Vec::new(), None);
    for (call, history) in calls {
        longest.get_or_insert(call.duration());
        rows.extend(Row::of_queues(call));
        rows.extend(history.activities.iter().map(Row::of_activity));
        rows.extend(history.stalls.iter().map(Row::of_stall));
    }
    rows.retain(|row| !is_negligible(row.nanos(), longest.unwrap_or(0)));
    rows.sort_by_key(|row| (Reverse(row.nanos()), row.range.start, row.state));
    // A pause that has hit several calls has a row from each.
    rows.dedup_by(|a, b| (&a.range, &a.thread, &a.text) == (&b.range, &b.thread, &b.text));
    let left_out = rows.split_off(rows.len().min(MAX_ROWS));
    rows.sort_by_key(|row| row.range.start);
    (rows, left_out)
}

impl<'a> Row<'a> {
    fn of_queues(call: &'a Explanation) -> impl Iterator<Item = Self> {
        let row = |range, text, source| Self {
            range,
            state: "queue",
            thread: "no thread".into(),
            text,
            source,
        };
        let in_server = call.range.start..call.range.start + call.nanos_in_server_queue;
        let in_executors = call.causes.iter().filter_map(move |cause| match &cause.resource {
            Some(queue @ Resource::Queue { kind: QueueKind::Executor, .. }) => {
                let text = format!("in the queue of the executor {}", cause_words::name(queue));
                Some(row(cause.placement.range.clone(), text, Source::ExecutorQueue(queue)))
            }
            _ => None,
        });
        let in_server = row(in_server, "in the server's queue".into(), Source::ServerQueue);
        [in_server].into_iter().chain(in_executors).filter(|it| !it.range.is_empty())
    }

    fn of_activity(activity: &'a Activity) -> Self {
        let Activity { range, thread, states, places, resource, .. } = activity;
        // A marker beside the main place tells a reader nothing.
        let lesser = places.iter().skip(1).filter(|it| cause_words::is_method(&it.method));
        let places =
            Vec::from_iter(places.first().into_iter().chain(lesser).map(cause_words::place));
        let mut text = places.join(", and for a shorter time ");
        if let Some(resource @ (Resource::Peer(_) | Resource::File(_) | Resource::Pool { .. })) =
            resource
        {
            let _ = write!(text, ", for {}", cause_words::name(resource));
        }
        let (state, nanos) = states[0];
        if states.get(1).is_some_and(|(_, second)| !is_negligible(*second, nanos)) {
            let _ = write!(text, " ({})", request_words::states(states));
        }
        let (thread, source) = (short_name(thread), Source::Activity(activity));
        Self { range: range.clone(), state: state.name(), thread, text, source }
    }

    fn of_stall(stall: &'a Stall) -> Self {
        Self {
            range: stall.range.clone(),
            state: stall.reason.state().name(),
            thread: "all threads".into(),
            text: stalls::title(&stall.reason),
            source: Source::Stall(stall),
        }
    }

    /// Returns the locks that it has waited for longest, each with its holder.
    pub fn locks(&self) -> &'a [LockTime] {
        match self.source {
            Source::Activity(Activity { locks, .. }) => locks,
            _ => &[],
        }
    }

    pub fn nanos(&self) -> u64 {
        self.range.end - self.range.start
    }
}
