//! Works out when each JVM was held back by a CPU limit.
//!
//! The kernel reports the threads that run into a limit. The threads that were waiting for a CPU
//! behind them are held back just as much, so the time counts for the whole JVM.

use foldhash::HashMap;
use jprof_model::{
    Pid,
    frames::Thread,
    samples::{CpuLimit, Stall, StallCause, TimeRange},
    state::State,
};

use super::{Phase, WaitSegment};

/// The report that one thread has run into a CPU limit.
#[derive(Clone)]
pub struct Throttle {
    pub process: Pid,
    pub thread_id: Pid,
    /// The time from when the thread was stopped until its cgroup next gets CPU time.
    pub range: TimeRange,
    pub limit: CpuLimit,
}

/// The times for which each process was throttled. They are in order, and do not overlap.
pub struct Throttling(HashMap<Pid, Vec<(TimeRange, CpuLimit)>>);

impl Throttling {
    pub fn new(mut throttles: Vec<Throttle>, segments: &[WaitSegment], threads: &[Thread]) -> Self {
        throttles.sort_by_key(|it| (it.process, it.range.start));
        let mut waits: HashMap<(Pid, Pid), Vec<&TimeRange>> =
            throttles.iter().map(|it| ((it.process, it.thread_id), Vec::new())).collect();
        for segment in segments.iter().filter(|it| !matches!(it.phase, Phase::Blocked(_))) {
            let thread = &threads[segment.named.thread as usize];
            waits
                .get_mut(&(thread.process, thread.id))
                .into_iter()
                .for_each(|own| own.push(&segment.range));
        }
        let mut all: HashMap<Pid, Vec<(TimeRange, CpuLimit)>> = HashMap::default();
        for of_process in throttles.chunk_by(|a, b| a.process == b.process) {
            let ranges = all.entry(of_process[0].process).or_default();
            for throttle in of_process {
                let own = &waits[&(throttle.process, throttle.thread_id)];
                let wait = own.get(own.partition_point(|it| it.end <= throttle.range.start));
                let back = wait.filter(|it| it.start < throttle.range.end).map(|it| it.end);
                let range = throttle.range.start..end(throttle, back, of_process);
                match ranges.last_mut() {
                    Some((last, _)) if range.start <= last.end => {
                        last.end = last.end.max(range.end)
                    }
                    _ => ranges.push((range, throttle.limit.clone())),
                }
            }
        }
        Self(all)
    }

    pub fn stalls(&self, within: &TimeRange) -> impl Iterator<Item = Stall> {
        self.0.iter().flat_map(move |(process, ranges)| {
            ranges.iter().filter_map(move |(range, limit)| {
                let range = range.start.max(within.start)..range.end.min(within.end);
                let cause = StallCause::Throttle(limit.clone());
                (!range.is_empty()).then_some(Stall { process: *process, range, cause })
            })
        })
    }

    /// Cuts a wait for a CPU into the parts that were throttled and those that were not.
    pub fn split(&self, process: Pid, wait: &WaitSegment) -> Vec<(WaitSegment, State)> {
        let TimeRange { start: mut from, end } = wait.range;
        let ranges = self.0.get(&process).map_or(&[][..], Vec::as_slice);
        let ranges = ranges[ranges.partition_point(|it| it.0.end <= from)..].iter().map(|it| &it.0);
        let cuts = ranges.take_while(|range| range.start < end).flat_map(|range| {
            [(range.start, State::Runnable), (range.end.min(end), State::Throttled)]
        });
        let mut parts = Vec::new();
        for (cut, state) in cuts.chain([(end, State::Runnable)]) {
            if cut > from {
                parts.push((wait.part(std::mem::replace(&mut from, cut)..cut), state));
            }
        }
        parts
    }
}

/// Returns when a throttle ended. `back` is when its thread next ran, and `all` are the throttles
/// of its process.
///
/// The thread can be back before the refill, on time that another CPU has not used. Or the cgroup
/// can be so far in debt that whole periods go by in which none of its threads runs.
fn end(throttle: &Throttle, back: Option<u64>, all: &[Throttle]) -> u64 {
    let (refill, Some(back)) = (throttle.range.end, back) else { return throttle.range.end };
    let next = all.get(all.partition_point(|it| it.range.start < refill));
    let silent = next.map_or(back, |next| next.range.start.min(back)).saturating_sub(refill);
    back.min(refill + silent - silent % throttle.limit.period.max(1))
}
