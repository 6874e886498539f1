//! Tests of the recorder on hand-built records, with no JVM and no BPF.

mod details;
mod jvms;
mod losses;
mod memory;
mod playback;
mod responses;
mod stalls;
mod ticks;
mod waits;

use jprof_common::{
    record::{EVENT_SWITCH, EVENT_TIMER, SampleHeader},
    wait::{ThreadState, WaitTimes},
};
use jprof_model::{
    events::Event,
    samples::{Batch, Sample},
};

use self::playback::Recording;
use super::clock::monotonic_nanos;

const MILLI: u64 = 1_000_000;

/// Returns a time on the monotonic clock, for records that lie in the past.
fn a_second_ago() -> u64 {
    monotonic_nanos() - 1000 * MILLI
}

fn samples(batch: &Batch, event: Event) -> impl Iterator<Item = &Sample> {
    batch.samples.iter().filter(move |sample| sample.event == event)
}

/// Returns the sums of the counts and of the weights of an event's samples.
fn totals(batch: &Batch, event: Event) -> (u64, u64) {
    let count = samples(batch, event).map(|sample| sample.count).sum();
    (count, samples(batch, event).map(|sample| sample.weight).sum())
}

fn thread_id(batch: &Batch, thread: u32) -> u32 {
    batch.table.threads[thread as usize].id.0
}

fn leaf<'a>(batch: &'a Batch, sample: &Sample) -> &'a str {
    &batch.table.lines(sample.stack).next().unwrap().function.name
}

/// Returns the times of a wait whose two parts weigh what they lasted.
fn wait_times(since: u64, woken: u64, end: u64) -> WaitTimes {
    WaitTimes { since, woken, end, weights: [woken - since, end - woken] }
}

impl Recording {
    /// Returns a tick that is on time.
    fn tick(&self, thread_id: u32, time: u64) -> SampleHeader {
        SampleHeader { weight: MILLI, ..self.header(EVENT_TIMER, thread_id, time) }
    }

    /// Returns the sample of a thread that is back from a wait.
    fn switch(&self, thread_id: u32, wait: WaitTimes) -> SampleHeader {
        SampleHeader { wait, ..self.header(EVENT_SWITCH, thread_id, wait.end) }
    }

    /// Makes scans find one thread, which has been blocked from `away_since` on.
    fn block_thread(&mut self, thread_id: u32, away_since: u64) {
        let state =
            ThreadState { jvm: self.jvm.0, thread_id, away_since, ..ThreadState::default() };
        self.intake.source.threads = vec![state];
    }
}
