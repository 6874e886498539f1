//! Everything that reads a JVM, on a real one whose memory is corrupted on the way.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use jprof::{
    hotspot,
    native::Libraries,
    process::{Pid, Process, Remote},
    symbolize::{JavaSymbols, View},
    walker::{Code, Walker},
};
use jprof_common::{memory::Memory, method::mix, record::MAX_FRAMES, unwind::Start};
use jprof_tests::{Jdk, stepper::Tracee};

/// Spoils one word in about one of `period` reads. A seed decides which, and how.
struct Corrupting {
    real: Remote,
    state: AtomicU64,
    period: u64,
}

impl Memory for Corrupting {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.real.read(address, into)?;
        let random = || mix(mix(self.state.fetch_add(1, Relaxed)).rotate_left(32)) >> 16;
        if random() % self.period == 0 && !into.is_empty() {
            let word = [0, u64::MAX, i64::MAX as u64, 1 << 31, address, random(), random() & 0xff]
                [random() as usize % 7];
            let at = (random() as usize % into.len()) & !3;
            let length = (into.len() - at).min(4 << (random() % 2));
            into[at..at + length].copy_from_slice(&word.to_le_bytes()[..length]);
        }
        Some(())
    }
}

#[test]
fn nothing_panics_hangs_or_grows_without_bound() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start("-DtellThread=true Hard Hard$Handles");
        let process = Arc::new(Process::open(Pid(workload.pid())).unwrap());
        let real = process.memory().unwrap();
        let corrupting = |seed: u64, period| {
            Remote::new(Corrupting { real: real.clone(), state: (seed << 32).into(), period })
        };

        let attached = (0..60).filter(|seed| {
            hotspot::try_attach(&*process, corrupting(*seed, 50 << (seed % 8))).is_ok()
        });
        assert!(
            (1..60).contains(&attached.count()),
            "corruption should stop some attempts and not all"
        );

        let mut libraries = Libraries::default();
        let mut tracee = Tracee::attach(workload.worker_id(), real.clone());
        let (mut walker, mut named) = (Walker::default(), 0);
        for seed in 0..20 {
            let mut jvm = hotspot::try_attach(&*process, real.clone()).unwrap().jvm;
            jvm.memory = corrupting(seed, 4 << (seed % 5));
            let (mut code, stack) =
                (Code::new(process.clone(), jvm, &mut libraries), corrupting(seed, 16));
            for _ in 0..200 {
                tracee.step();
                let start = Start { registers: tracee.registers, ..Start::default() };
                let frames = walker.walk(&mut code, &mut libraries, &stack, &start, None).frames;
                assert!(frames.len() <= MAX_FRAMES);
                let (mut symbols, view) = (JavaSymbols::default(), View::new(&code.jvm, 0));
                named += frames.iter().filter_map(|frame| symbols.locate(&view, *frame)).count();
            }
        }
        assert!(named > 1000, "the decoders were hardly reached");
    }
}
