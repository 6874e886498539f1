//! Turns each profiler on and off, in one running JVM.

use std::{
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use jprof_tests::{Recording, Workload, cpu_time, jprof};
use nix::sys::signal::Signal;

/// JFR samples no more often.
pub const JFR_HERTZ: u32 = 1000;
/// Lets a profiler start, and meet the code.
const SETTLING: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
pub enum Profiler {
    None,
    /// `perf record` with no stacks: what any profiler pays for being interrupted.
    Timer(u32),
    Jprof(&'static str, u32),
    Async(&'static str, u32),
    Jfr,
}

impl Profiler {
    /// `measure` can ask for the CPU seconds that the profiler has used outside the JVM.
    pub fn during<T>(
        self,
        workload: &mut Workload,
        measure: impl FnOnce(&mut Workload, &dyn Fn() -> f64) -> T,
    ) -> T {
        let settled = |workload: &mut Workload, process: Option<u32>| {
            sleep(SETTLING);
            measure(workload, &|| process.map_or(0.0, |pid| cpu_time(pid).as_secs_f64()))
        };
        let pid = workload.pid();
        let [start, stop] = match self {
            Self::None => return settled(workload, None),
            Self::Timer(hertz) => {
                let arguments = format!("record -q -e cpu-clock -F {hertz} -p {pid} -o /dev/null");
                let mut perf = Command::new("perf")
                    .args(arguments.split(' '))
                    .stdout(Stdio::null())
                    .spawn()
                    .unwrap();
                let result = settled(workload, Some(perf.id()));
                assert!(perf.try_wait().unwrap().is_none(), "perf failed");
                perf.kill().and_then(|()| perf.wait()).unwrap();
                return result;
            }
            Self::Jprof(event, hertz) => {
                let recording = Recording::start(jprof(&format!("-p {pid} -e {event} -F {hertz}")));
                let result = settled(workload, Some(recording.pid()));
                recording.signal(Signal::SIGINT);
                assert!(recording.finish().profile.count() > 0);
                return result;
            }
            Self::Async(event @ ("alloc" | "lock"), _) => {
                [format!("async start,event={event}"), "async stop".into()]
            }
            Self::Async(event, hertz) => [
                format!("async start,event={event},interval={}", 1_000_000_000 / hertz),
                "async stop".into(),
            ],
            Self::Jfr => ["jfr-start", "jfr-stop"].map(String::from),
        };
        workload.ask(&start);
        let result = settled(workload, None);
        workload.ask(&stop);
        result
    }
}
