//! Adds up what held up whole JVMs: their pauses, and their CPU limits.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use jprof_model::{
    samples::{Batch, CpuLimit, Sink, Stall, StallCause, TimeRange},
    text::{number, short_name},
};

use super::{millis, offset};
use crate::explain::StallReason;

const SHOWN: usize = 4;
const MAX_CAUSES: usize = 1000;

#[derive(Default)]
struct Total {
    count: u64,
    nanos: u64,
    longest: TimeRange,
    longest_time_to_safepoint: u64,
}

impl Total {
    fn add(&mut self, range: &TimeRange, count: u64, time_to_safepoint: u64) {
        self.count = self.count.saturating_add(count);
        self.nanos = self.nanos.saturating_add(range.end - range.start);
        if range.end - range.start > self.longest.end - self.longest.start {
            self.longest = range.clone();
        }
        self.longest_time_to_safepoint = self.longest_time_to_safepoint.max(time_to_safepoint);
    }
}

#[derive(Default)]
pub struct Stalls {
    all_pauses: Total,
    pauses: BTreeMap<String, Total>,
    limits: BTreeMap<CpuLimit, Total>,
}

impl Sink for Stalls {
    fn add(&mut self, batch: &Batch) {
        for Stall { range, cause, .. } in &batch.stalls {
            let has_room = self.pauses.len() + self.limits.len() < MAX_CAUSES;
            match cause {
                StallCause::Pause(pause) => {
                    let title = Some(title(&StallReason::of(cause)))
                        .filter(|it| has_room || self.pauses.contains_key(it));
                    let own = title.map(|title| self.pauses.entry(title).or_default());
                    for total in own.into_iter().chain([&mut self.all_pauses]) {
                        total.add(range, pause.count, pause.time_to_safepoint);
                    }
                }
                StallCause::Throttle(limit) if has_room || self.limits.contains_key(limit) => {
                    self.limits.entry(limit.clone()).or_default().add(range, 1, 0);
                }
                StallCause::Throttle(_) => {}
            }
        }
    }
}

/// Names a pause, as in "G1CollectFull (System.gc())", or a CPU limit.
pub fn title(reason: &StallReason) -> String {
    match reason {
        StallReason::Pause { operation, gc_cause, began_earlier } => {
            let unnamed = if *began_earlier { "[begun earlier]" } else { "[no collection]" };
            let operation = operation.as_deref().unwrap_or(unnamed);
            match gc_cause {
                Some(gc_cause) => short_name(&format!("{operation} ({gc_cause})")),
                None => operation.into(),
            }
        }
        StallReason::Throttle(limit) => limit_title(limit),
    }
}

fn limit_title(CpuLimit { cgroup, is_inherited, quota, period }: &CpuLimit) -> String {
    format!(
        "the CPU limit of {} cgroup {:?}: {} cores ({} ms in each {} ms)",
        if *is_inherited { "the parent" } else { "the" },
        short_name(cgroup),
        number(*quota as f64 / (*period).max(1) as f64),
        millis(*quota),
        millis(*period),
    )
}

impl Stalls {
    pub fn text(&self, origin: u64) -> String {
        let mut text = String::new();
        for (limit, total) in heaviest(&self.limits) {
            let _ = writeln!(
                text,
                "\nThrottled for {} s, in {} of its periods, by {}.",
                number(total.nanos as f64 / 1e9),
                total.count,
                limit_title(limit),
            );
        }
        if !self.pauses.is_empty() {
            text +=
                "\n   count   total longest    from  time to safepoint  Pauses of the JVM, in ms\n";
        }
        let all = (self.pauses.len() > 1).then_some(("[all pauses]", &self.all_pauses));
        for (title, total) in heaviest(&self.pauses).map(|(title, it)| (&**title, it)).chain(all) {
            let Total { count, nanos, longest, longest_time_to_safepoint } = total;
            let [nanos, length, to_safepoint] =
                [*nanos, longest.end - longest.start, *longest_time_to_safepoint].map(millis);
            let from = offset(longest.start, origin);
            let _ = writeln!(
                text,
                "{count:>8}{nanos:>8}{length:>8}{from:>8}{to_safepoint:>19}  {title}"
            );
        }
        text
    }
}

fn heaviest<Key>(totals: &BTreeMap<Key, Total>) -> impl Iterator<Item = (&Key, &Total)> {
    let mut all = Vec::from_iter(totals);
    all.sort_by_key(|(_, total)| Reverse(total.nanos));
    all.into_iter().take(SHOWN)
}
