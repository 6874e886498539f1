//! Compares short stretches of one program's life, with and without a profiler.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use jprof_tests::Workload;

use crate::profilers::Profiler;

/// What a program gets done while it is profiled.
pub struct Stint {
    pub work: f64,
    seconds: f64,
    /// These two are CPU seconds.
    pub inside: f64,
    pub outside: f64,
}

impl Stint {
    fn of(workload: &mut Workload, profiler: &Profiler, [settling, time]: [Duration; 2]) -> Self {
        profiler.during(workload, settling, |workload, outside| {
            let began = Instant::now();
            let mut now = || {
                let (seconds, inside) = (began.elapsed(), workload.cpu_time());
                [workload.ask("report 0"), seconds.as_secs_f64(), inside.as_secs_f64(), outside()]
            };
            let before = now();
            sleep(time);
            let after = now();
            let [work, seconds, inside, outside] = [0, 1, 2, 3].map(|it| after[it] - before[it]);
            Self { work, seconds, inside, outside }
        })
    }

    pub fn percent_lost(&self, plain: &Self) -> f64 {
        100.0 * (1.0 - (self.work / self.seconds) / (plain.work / plain.seconds))
    }
}

/// Gives each profiler a stint between two with none, so that a drift of the machine cancels out.
/// `figure` gets that stint, and the sum of the two.
pub fn compare<const N: usize>(
    workload: &mut Workload,
    profilers: [Profiler; N],
    (count, times): (usize, [Duration; 2]),
    figure: impl Fn(&Stint, &Stint) -> f64,
) -> Vec<[f64; N]> {
    let mut last = Stint::of(workload, &Profiler::None, times);
    let mut turn = |profiler: &Profiler| {
        let profiled = Stint::of(workload, profiler, times);
        let before = std::mem::replace(&mut last, Stint::of(workload, &Profiler::None, times));
        let (work, seconds) = (before.work + last.work, before.seconds + last.seconds);
        figure(
            &profiled,
            &Stint { work, seconds, inside: before.inside + last.inside, outside: 0.0 },
        )
    };
    (0..count).map(|_| profilers.each_ref().map(&mut turn)).collect()
}
