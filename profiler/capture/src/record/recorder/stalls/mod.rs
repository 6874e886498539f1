//! Logs the times for which all threads of one JVM are held up: its pauses, and CPU throttling.

mod pauses;

use jprof_common::stall::{PauseRecord, ThrottleRecord};
use jprof_model::{
    Pid,
    samples::{CpuLimit, Pause, Stall, StallCause, TimeRange},
};

use self::pauses::{PauseDetails, PauseTracker, text_before_nul};
use super::{round::Output, stacks::JvmReader};
use crate::{hotspot::Jvm, record::waits::Throttle};

#[derive(Default)]
pub struct Stalls {
    pauses: PauseTracker,
    /// The latest throttle is kept because it can last into the next round.
    last_throttle: Option<Throttle>,
}

impl Stalls {
    /// Reads the JVM's counters of pauses, unless that has been done. Call this only once switches
    /// are traced, so that no pause can come between this reading and the first record.
    pub fn start_counting_pauses(&mut self, jvm: &Jvm, time: u64) {
        self.pauses.begin(jvm, time);
    }

    pub fn take_pause(
        &mut self,
        record: &PauseRecord,
        reader: &JvmReader,
        output: &mut Output<'_>,
    ) {
        let jvm = reader.jvm();
        let details = PauseDetails {
            counts_stopping_apart: jvm.version >= 13,
            operation: jvm.pauses.operation(&jvm.memory, record.operation).unwrap_or_default(),
            collectors: &jvm.pauses.collectors,
        };
        add_pause(self.pauses.take(record, details), reader.pid(), output);
    }

    /// Logs the part up to `end` of a pause that still goes on when the recording ends.
    pub fn cut_pause_short(&mut self, end: u64, process: Pid, output: &mut Output<'_>) {
        add_pause(self.pauses.cut_short(end), process, output);
    }

    pub fn take_throttle(
        &mut self,
        record: &ThrottleRecord,
        process: Pid,
        output: &mut Output<'_>,
    ) {
        let ThrottleRecord { time, refill, quota, period, .. } = *record;
        let throttle = Throttle {
            process,
            thread_id: Pid(record.thread_id),
            range: time..refill.clamp(time, time.saturating_add(period)),
            limit: CpuLimit {
                cgroup: text_before_nul(&record.cgroup),
                is_inherited: record.levels_up != 0,
                quota,
                period,
            },
        };
        self.last_throttle = Some(throttle.clone());
        output.batch().waits.throttles.push(throttle);
    }

    /// Logs the latest throttle again if it lasts into the round that begins at `start`.
    pub fn carry_throttle_over(&self, start: u64, output: &mut Output<'_>) {
        if let Some(throttle) = self.last_throttle.clone().filter(|it| it.range.end > start) {
            output.batch().waits.throttles.push(throttle);
        }
    }

    /// Returns a note for the user if the JVM's pauses cannot be seen.
    pub fn note(reader: &JvmReader) -> Option<String> {
        let pid = reader.pid();
        (reader.jvm().layout.pause.pauses == 0).then(|| {
            format!("the pauses of process {pid} are left out, since it does not count them; start it without -XX:-UsePerfData")
        })
    }
}

fn add_pause(pause: Option<(TimeRange, Pause)>, process: Pid, output: &mut Output<'_>) {
    let stall = |(range, pause)| Stall { process, range, cause: StallCause::Pause(pause) };
    output.batch().stalls.extend(pause.map(stall));
}
