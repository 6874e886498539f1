//! Compares short periods of one running program, with and without a profiler.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use jprof_tests::Workload;

use crate::profilers::Profiler;

/// The work that a program does in one period, and the time that this takes.
pub struct Measurement {
    pub work: f64,
    seconds: f64,
    /// The CPU seconds that the JVM used. `profiler_cpu` has those of the profiler's own process.
    pub jvm_cpu: f64,
    pub profiler_cpu: f64,
}

impl Measurement {
    fn of(workload: &mut Workload, profiler: &Profiler, [warm_up, time]: [Duration; 2]) -> Self {
        profiler.during(workload, warm_up, |workload, profiler_cpu| {
            let began = Instant::now();
            let mut now = || {
                let (seconds, jvm_cpu) = (began.elapsed(), workload.cpu_time());
                [
                    workload.ask("report 0"),
                    seconds.as_secs_f64(),
                    jvm_cpu.as_secs_f64(),
                    profiler_cpu(),
                ]
            };
            let before = now();
            sleep(time);
            let after = now();
            let [work, seconds, jvm_cpu, profiler_cpu] =
                [0, 1, 2, 3].map(|it| after[it] - before[it]);
            Self { work, seconds, jvm_cpu, profiler_cpu }
        })
    }

    pub fn percent_lost(&self, plain: &Self) -> f64 {
        100.0 * (1.0 - (self.work / self.seconds) / (plain.work / plain.seconds))
    }
}

/// Measures each profiler between two periods with no profiler, so that slow changes in the
/// machine's speed cancel out. `figure` gets the profiled measurement, and the sum of the other
/// two.
pub fn compare<const N: usize>(
    workload: &mut Workload,
    profilers: [Profiler; N],
    (count, times): (usize, [Duration; 2]),
    figure: impl Fn(&Measurement, &Measurement) -> f64,
) -> Vec<[f64; N]> {
    let mut last = Measurement::of(workload, &Profiler::None, times);
    let mut turn = |profiler: &Profiler| {
        let profiled = Measurement::of(workload, profiler, times);
        let before =
            std::mem::replace(&mut last, Measurement::of(workload, &Profiler::None, times));
        let (work, seconds) = (before.work + last.work, before.seconds + last.seconds);
        figure(
            &profiled,
            &Measurement {
                work,
                seconds,
                jvm_cpu: before.jvm_cpu + last.jvm_cpu,
                profiler_cpu: 0.0,
            },
        )
    };
    (0..count).map(|_| profilers.each_ref().map(&mut turn)).collect()
}
