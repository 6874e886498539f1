//! One request, or all calls of one trace, as a table in order of time across their threads.

use std::fmt::Write;

use jprof_model::SaturatingSum;

use super::list;
use crate::{
    explain::{Explanation, History},
    filter::local_with_millis,
    summary::{
        cause_words, millis, offset,
        path::{self, Row},
        request_words,
    },
};

const MAX_LISTED_CALLS: usize = 20;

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

    let (rows, left_out) = path::rows(calls.iter().zip(histories));
    let _ =
        writeln!(text, "\n{:>8}{:>8}  {:10} Thread, and what it did", "at ms", "for ms", "state");
    for row in rows {
        let [at, length] = [row.range.start.saturating_sub(start), row.nanos()].map(millis);
        let _ =
            writeln!(text, "{at:>8}{length:>8}  {:10} [{}] {}", row.state, row.thread, row.text);
        text += &lock_lines(&row);
    }
    if let Some(longest) = left_out.first().map(|row| millis(row.nanos())) {
        let _ = writeln!(text, "{} rows of up to {longest} ms are left out.", left_out.len());
    }
    if calls.iter().any(|it| it.precision.is_abridged) {
        text += "The request has too many samples to list them all; add -o with a page to see them all.\n";
    }
    text
}

fn describe(request: &Explanation, origin: u64) -> String {
    format!(
        "{}\nTook {} ms from {}, at {}: {}\n{}\n{}",
        request_words::title(request),
        millis(request.duration()),
        offset(request.range.start, origin),
        local_with_millis(request.range.start),
        request_words::split(request),
        request_words::main_cause(request),
        String::from_iter(request.lesser_causes().map(|it| cause_words::sentences(it) + "\n")),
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

/// Returns a line for each lock that a row has waited for, with its holder.
fn lock_lines(row: &Row<'_>) -> String {
    let lines = row.locks().iter().map(|time| {
        let holder = time.holder.as_ref().map(|it| format!(", held by {}", cause_words::actor(it)));
        format!(
            "{:31}{} ms for {}{}\n",
            "",
            millis(time.nanos),
            time.class,
            holder.unwrap_or_default()
        )
    });
    lines.collect()
}
