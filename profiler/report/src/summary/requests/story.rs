//! One request, or all calls of one trace, as a table in order of time across their threads.

use std::{cmp::Reverse, fmt::Write};

use jprof_model::{SaturatingSum, samples::TimeRange, text::short_name};

use super::list;
use crate::{
    explain::{Activity, CauseKind, Explanation, History, Resource, Stall},
    filter::local_with_millis,
    summary::{
        cause_words, millis, offset,
        request_words::{self, is_negligible},
        stalls,
    },
};

const MAX_ROWS: usize = 60;
const MAX_HOLDERS: usize = 3;
const MAX_LISTED_CALLS: usize = 20;

#[derive(PartialEq, Eq)]
struct Row {
    range: TimeRange,
    state: &'static str,
    text: String,
}

/// `calls` are the slowest of `count` calls, in order of their durations. Each has one history.
pub fn write(calls: &[Explanation], count: u64, histories: &[History], origin: u64) -> String {
    let start = calls.iter().map(|it| it.range.start).min().unwrap_or(0);
    let mut text = match calls {
        [request] => describe(request, origin),
        _ => describe_calls(calls, count, origin),
    };
    let allocated = calls.iter().map(|it| it.allocated_bytes).saturating_sum();
    if allocated != 0 {
        let bytes = bytesize::ByteSize(allocated).display().si();
        let _ = writeln!(text, "Allocated about {bytes}.");
    }

    let mut rows = Vec::new();
    for (call, history) in calls.iter().zip(histories) {
        rows.extend(Row::of_queue(call));
        rows.extend(history.activities.iter().map(Row::of_activity));
        rows.extend(history.stalls.iter().map(Row::of_stall));
    }
    let longest = calls.first().map_or(0, Explanation::duration);
    rows.retain(|row| !is_negligible(row.nanos(), longest));
    rows.sort_by_key(|row| (Reverse(row.nanos()), row.range.start, row.state));
    // A pause that has hit several calls has a row from each.
    rows.dedup();
    let left_out = rows.split_off(rows.len().min(MAX_ROWS));
    rows.sort_by_key(|row| row.range.start);
    let _ =
        writeln!(text, "\n{:>8}{:>8}  {:10} Thread, and what it did", "at ms", "for ms", "state");
    for row in rows {
        let [at, length] = [row.range.start.saturating_sub(start), row.nanos()].map(millis);
        let _ = writeln!(text, "{at:>8}{length:>8}  {:10} {}", row.state, row.text);
    }
    if let Some(longest) = left_out.first().map(|row| millis(row.nanos())) {
        let _ = writeln!(text, "{} rows of up to {longest} ms are left out.", left_out.len());
    }
    if calls.iter().any(|it| it.precision.is_abridged) {
        text += "The request has too many samples to list them all; add -o with a page to see them all.\n";
    }
    text
}

/// Describes the main cause, and each other that has a tenth of the time.
fn describe(request: &Explanation, origin: u64) -> String {
    let others = request.causes.iter().filter(|it| Some(*it) != request.main_cause());
    let others =
        others.filter(|it| it.kind != CauseKind::Unknown && it.nanos >= request.duration() / 10);
    format!(
        "{}\nTook {} ms from {}, at {}: {}\n{}\n{}",
        request_words::title(request),
        millis(request.duration()),
        offset(request.range.start, origin),
        local_with_millis(request.range.start),
        request_words::split(request),
        request_words::main_cause(request),
        String::from_iter(others.map(|it| cause_words::sentences(it) + "\n")),
    )
}

fn describe_calls(calls: &[Explanation], count: u64, origin: u64) -> String {
    let mut listed = calls[..calls.len().min(MAX_LISTED_CALLS)].to_vec();
    listed.sort_by_key(|call| call.range.start);
    let what = match calls.iter().any(|it| it.may_be_many) {
        true => "stretches of one call or more",
        false => "calls",
    };
    let heading = if listed.len() as u64 == count {
        format!("{count} {what}, in order of time")
    } else {
        format!("The {} slowest of {count} {what}, in order of time", listed.len())
    };
    list::write(&heading, &listed, origin)
}

impl Row {
    fn of_queue(call: &Explanation) -> Option<Self> {
        let range = call.range.start..call.range.start + call.nanos_in_server_queue;
        let text = "[no thread] in the server's queue".into();
        (!range.is_empty()).then_some(Self { range, state: "queue", text })
    }

    fn of_activity(Activity { range, thread, states, places, resource, locks }: &Activity) -> Self {
        let places = Vec::from_iter(places.iter().map(cause_words::place));
        let mut text =
            format!("[{}] {}", short_name(thread), places.join(", and for a shorter time "));
        if let Some(resource @ (Resource::Peer(_) | Resource::File(_) | Resource::Pool { .. })) =
            resource
        {
            let _ = write!(text, ", for {}", cause_words::name(resource));
        }
        let (state, nanos) = states[0];
        if states.get(1).is_some_and(|(_, second)| !is_negligible(*second, nanos)) {
            let _ = write!(text, " ({})", request_words::states(states));
        }
        for time in locks.iter().take(MAX_HOLDERS) {
            let _ = write!(text, "\n{:31}{} ms for {}", "", millis(time.nanos), time.class);
            text.extend(
                time.holder.as_ref().map(|it| format!(", held by {}", cause_words::actor(it))),
            );
        }
        Self { range: range.clone(), state: state.name(), text }
    }

    fn of_stall(Stall { range, reason, .. }: &Stall) -> Self {
        let text = format!("[all threads] {}", stalls::title(reason));
        Self { range: range.clone(), state: reason.state().name(), text }
    }

    fn nanos(&self) -> u64 {
        self.range.end - self.range.start
    }
}
