//! Runs the code that reads a JVM on a real one, through a reader that corrupts what it reads.

use std::{
    cell::Cell,
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jprof_capture::{
    hotspot,
    target::process::{Process, Remote},
    unwind::{
        native::Libraries,
        symbolize::{JavaSymbols, View},
        walker::{Code, Stack, Walker},
    },
};
use jprof_common::{
    memory::Memory,
    method::mix,
    record::{FrameKind, Outcome},
    unwind::Start,
};
use jprof_model::Pid;
use jprof_tests::{Jdk, stepper::Tracee};

/// A reader that corrupts one word in about one of every `period` reads. The seed in `state`
/// decides which word, and how.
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
fn corrupt_reads_cause_no_panic_hang_or_unbounded_growth() {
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
        let (mut walker, mut named, mut outcomes) = (Walker::default(), 0, BTreeSet::new());
        for seed in 0..20 {
            let mut jvm = hotspot::try_attach(&*process, real.clone()).unwrap().jvm;
            jvm.memory = corrupting(seed, 4 << (seed % 5));
            let (mut code, stack) =
                (Code::new(process.clone(), jvm, &mut libraries), corrupting(seed, 16));
            for _ in 0..200 {
                tracee.step();
                let start = Start { registers: tracee.registers, ..Start::default() };
                let Stack { frames, outcome, .. } =
                    walker.walk(&mut code, &mut libraries, &stack, &start, None);
                outcomes.insert(outcome.expect("every walk says how it ended"));
                let (mut symbols, view) = (JavaSymbols::default(), View::new(&code, 0));
                named += frames.iter().filter_map(|frame| symbols.locate(&view, *frame)).count();
            }
        }
        assert!(named > 1000, "the decoders were hardly reached");
        let reasons = [Outcome::UnreadableStack, Outcome::UnknownCode, Outcome::BadFrame];
        assert!(outcomes.is_superset(&reasons.into()), "walks ended only as {outcomes:?}");
    }
}

/// A reader with one fault. After `reads_before` good reads, one read returns `word`, or fails if
/// there is no word.
struct OneFault<'a> {
    real: &'a Tracee,
    reads_before: Cell<i32>,
    word: Option<u64>,
}

impl Memory for OneFault<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        if self.reads_before.replace(self.reads_before.get() - 1) != 0 {
            return self.real.read(address, into);
        }
        let bytes = self.word?.to_le_bytes();
        into.iter_mut().zip(bytes.iter().cycle()).for_each(|(to, from)| *to = *from);
        Some(())
    }
}

/// None of the injected words is a valid code address, since no unwinder could tell such an address
/// from the true one.
#[test]
fn a_walk_over_a_corrupt_stack_names_only_true_methods_and_says_when_it_is_cut() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start("-Xbatch -DtellThread=true Hard Hard$Handles");
        let process = Arc::new(Process::open(Pid(workload.pid())).unwrap());
        let jvm = hotspot::attach(&process, || true).unwrap().jvm;
        let mut tracee = Tracee::attach(workload.worker_id(), jvm.memory.clone());
        let mut libraries = Libraries::default();
        let mut walker = Walker::default();
        let mut symbols = JavaSymbols::default();
        let mut code = Code::new(process, jvm, &mut libraries);
        // This returns the method of each Java frame from the leaf, if it has a name; how the walk
        // ended; and how many reads it made.
        let mut walk = |tracee: &Tracee, reads_before: i32, word| {
            let stack = OneFault { real: tracee, reads_before: reads_before.into(), word };
            let start = Start { registers: tracee.registers, ..Start::default() };
            let walked = walker.walk(&mut code, &mut libraries, &stack, &start, None);
            let view = View::new(&code, 0);
            let java = walked.frames.iter().filter(|frame| {
                matches!(frame.kind(), FrameKind::Interpreted | FrameKind::Compiled)
            });
            let methods =
                java.map(|it| Some(symbols.locate(&view, *it)?.location.lines.pop()?.function));
            let names: Vec<_> = methods.map(|it| Some(it?.name.clone())).collect();
            (names, walked.outcome, reads_before - stack.reads_before.get())
        };
        let (mut cut, mut whole) = (0, 0);
        for _ in 0..300 {
            tracee.step();
            let (truth, outcome, reads) = walk(&tracee, -1, None);
            assert_eq!(outcome, Some(Outcome::Whole));
            assert_eq!(truth.last().unwrap().as_deref(), Some("java.lang.Thread.run"));
            for word in [None, Some(0), Some(8), Some(u64::MAX), Some(i64::MAX as u64)] {
                for place in 0..reads {
                    let (names, outcome, _) = walk(&tracee, place, word);
                    let report = || format!("{word:?} at read {place}: {names:?}, for {truth:?}");
                    let is_true = |(depth, name): (usize, &Option<String>)| {
                        name.is_none() || truth.get(depth) == Some(name)
                    };
                    assert!(
                        names.iter().enumerate().all(is_true),
                        "a wrong method was named after {}",
                        report()
                    );
                    if outcome == Some(Outcome::Whole) {
                        assert_eq!(
                            names.len(),
                            truth.len(),
                            "a cut stack was called whole after {}",
                            report()
                        );
                        whole += 1;
                    } else {
                        cut += 1;
                    }
                }
            }
        }
        assert!(cut > 1000 && whole > 1000, "{cut} walks were cut, and {whole} whole");
    }
}
