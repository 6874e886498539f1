//! One request in order of time, across its threads.

use std::{cmp::Reverse, fmt::Write};

use foldhash::HashMap;
use jprof_common::switch::LONG_WAIT_NANOS;
use jprof_model::{samples::TimeRange, state::State, text::short_name};

use super::{
    Requests, millis, overlap, ranked,
    trail::{Step, Trail},
    verdict::{Verdict, is_trifle, places, split},
};
use crate::{filter::local_with_millis, summary::offset};

const MAX_ROWS: usize = 60;
const MAX_HOLDERS: usize = 3;
/// Steps that are further apart are told apart.
const MAX_GAP_NANOS: u64 = 100_000_000;
/// On a busy machine, shorter waits for a CPU would cut each computation into bits.
const LONG_QUEUE_NANOS: u64 = 50_000_000;

struct Row {
    range: TimeRange,
    state: State,
    text: String,
}

pub fn write(requests: &Requests, trail: &Trail, origin: u64) -> String {
    let verdict = Verdict::of(requests, trail);
    let TimeRange { start, end } = verdict.range;
    let mut text = format!(
        "{}\nTook {} ms from {}, at {}: {}.{}\n{}\n",
        verdict.title(),
        millis(end - start),
        offset(start, origin),
        local_with_millis(start),
        verdict.split(),
        verdict.cuts(),
        verdict.cause(),
    );
    if trail.allocated != 0 {
        let _ = writeln!(
            text,
            "Allocated about {}.",
            bytesize::ByteSize(trail.allocated).display().si()
        );
    }
    let stalls = verdict.stalls.iter().map(|it| Row {
        range: it.range.start.max(start)..it.range.end.min(end),
        state: it.state,
        text: format!("[all threads] {}", it.title),
    });
    let mut rows =
        Vec::from_iter(stretches(&verdict.steps).iter().map(|it| row(it, &verdict)).chain(stalls));
    rows.retain(|row| !is_trifle(row.range.end - row.range.start, end - start));
    rows.sort_by_key(|row| Reverse(row.range.end - row.range.start));
    let left_out = rows.split_off(rows.len().min(MAX_ROWS));
    rows.sort_by_key(|row| row.range.start);
    let _ =
        writeln!(text, "\n{:>8}{:>8}  {:10} Thread, and what it did", "at ms", "for ms", "state");
    for Row { range, state, text: what } in rows {
        let (at, length) = (millis(range.start - start), millis(range.end - range.start));
        let _ = writeln!(text, "{at:>8}{length:>8}  {:10} {what}", state.name());
    }
    if let Some(longest) = left_out.first().map(|row| millis(row.range.end - row.range.start)) {
        let _ = writeln!(text, "{} rows of up to {longest} ms are left out.", left_out.len());
    }
    if trail.is_abridged() {
        text += "It has too many samples to tell each; --from and --to show a part.\n";
    }
    text
}

fn is_long_wait(step: &Step) -> bool {
    let length = step.range.end - step.range.start;
    match step.state {
        State::Running => false,
        State::Runnable => length >= LONG_QUEUE_NANOS,
        _ => length >= LONG_WAIT_NANOS || step.thread.is_unmounted(),
    }
}

/// Each is one long wait of a thread, or all that it did between two.
fn stretches(steps: &[Step]) -> Vec<Vec<&Step>> {
    let (mut all, mut latest) = (Vec::<Vec<&Step>>::new(), HashMap::default());
    for step in steps {
        let goes_on = |index: &usize| {
            let last = all[*index][all[*index].len() - 1];
            let is_same_wait = (last.state, &last.place) == (step.state, &step.place);
            let is_near = step.range.start <= last.range.end.saturating_add(MAX_GAP_NANOS);
            // A measured wait comes in parts only where a batch ends, and those touch.
            let is_its_rest = step.thread.is_unmounted() || step.range.start <= last.range.end;
            match (is_long_wait(all[*index][0]), is_long_wait(step)) {
                (true, _) => is_same_wait && is_its_rest,
                (false, is_long) => !is_long && is_near,
            }
        };
        // A virtual thread keeps only its name from one carrier to the next.
        let thread = (step.thread.process, &step.thread.name);
        match latest.get(&thread).copied().filter(goes_on) {
            Some(index) => all[index].push(step),
            None => {
                latest.insert(thread, all.len());
                all.push(vec![step]);
            }
        }
    }
    all
}

fn row(steps: &[&Step], verdict: &Verdict<'_>) -> Row {
    let first = steps[0];
    let range =
        first.range.start..steps.iter().map(|it| it.range.end).fold(first.range.end, u64::max);
    let states = ranked(steps.iter().map(|it| (it.state, it.weight)));
    let places = places(steps.iter().map(|it| (&it.place, it.weight)));
    let mut text =
        format!("[{}] {}", short_name(&first.thread.name), places.join(", and less in "));
    if states.get(1).is_some_and(|second| !is_trifle(second.1, states[0].1)) {
        let _ = write!(text, " ({})", split(&states));
    }
    let locks =
        verdict.locks(|it| it.waiter == first.thread.name && overlap(&it.range, &range) != 0);
    for (lock, weight) in
        locks.iter().take(MAX_HOLDERS).filter(|_| states.iter().any(|it| it.0 == State::Lock))
    {
        let _ = write!(text, "\n{:31}{} ms for {lock}", "", millis(*weight));
    }
    Row { range, state: states[0].0, text }
}
