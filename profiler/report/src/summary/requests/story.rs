//! One request as a table in order of time, across its threads.

use std::{cmp::Reverse, fmt::Write};

use jprof_model::{samples::TimeRange, state::State, text::short_name};

use crate::{
    explain::{Activity, Explanation, History, Recorded, Stall},
    filter::local_with_millis,
    summary::{
        millis, offset,
        request_words::{self, is_negligible},
        stalls,
    },
};

const MAX_ROWS: usize = 60;
const MAX_HOLDERS: usize = 3;

struct Row {
    range: TimeRange,
    state: State,
    text: String,
}

pub fn write(request: &Explanation, history: &History, recorded: &Recorded, origin: u64) -> String {
    let start = request.range.start;
    let mut text = format!(
        "{}\nTook {} ms from {}, at {}: {}\n{}\n",
        request_words::title(request),
        millis(request.duration()),
        offset(start, origin),
        local_with_millis(start),
        request_words::split(request, recorded),
        request_words::main_cause(request),
    );
    if request.allocated_bytes != 0 {
        let bytes = bytesize::ByteSize(request.allocated_bytes).display().si();
        let _ = writeln!(text, "Allocated about {bytes}.");
    }

    let activities = history.activities.iter().map(Row::of_activity);
    let mut rows = Vec::from_iter(activities.chain(history.stalls.iter().map(Row::of_stall)));
    rows.retain(|row| !is_negligible(row.nanos(), request.duration()));
    rows.sort_by_key(|row| Reverse(row.nanos()));
    let left_out = rows.split_off(rows.len().min(MAX_ROWS));
    rows.sort_by_key(|row| row.range.start);
    let _ =
        writeln!(text, "\n{:>8}{:>8}  {:10} Thread, and what it did", "at ms", "for ms", "state");
    for row in rows {
        let [at, length] = [row.range.start - start, row.nanos()].map(millis);
        let _ = writeln!(text, "{at:>8}{length:>8}  {:10} {}", row.state.name(), row.text);
    }
    if let Some(longest) = left_out.first().map(|row| millis(row.nanos())) {
        let _ = writeln!(text, "{} rows of up to {longest} ms are left out.", left_out.len());
    }
    if request.precision.is_abridged {
        text += "The request has too many samples to list them all; use --from and --to to see a part of it.\n";
    }
    text
}

impl Row {
    fn of_activity(Activity { range, thread, states, places, locks }: &Activity) -> Self {
        let places = Vec::from_iter(places.iter().map(request_words::place));
        let mut text =
            format!("[{}] {}", short_name(thread), places.join(", and for a shorter time "));
        let (state, nanos) = states[0];
        if states.get(1).is_some_and(|(_, second)| !is_negligible(*second, nanos)) {
            let _ = write!(text, " ({})", request_words::states(states));
        }
        for time in locks.iter().take(MAX_HOLDERS) {
            let lock = request_words::lock(&time.class, time.holder.as_ref());
            let _ = write!(text, "\n{:31}{} ms for {lock}", "", millis(time.nanos));
        }
        Self { range: range.clone(), state, text }
    }

    fn of_stall(Stall { range, reason, .. }: &Stall) -> Self {
        let text = format!("[all threads] {}", stalls::title(reason));
        Self { range: range.clone(), state: reason.state(), text }
    }

    fn nanos(&self) -> u64 {
        self.range.end - self.range.start
    }
}
