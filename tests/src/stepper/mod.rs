//! Steps a JVM thread one instruction at a time, runs the unwinder at each, and compares its
//! answer with the calls and returns that the thread has been seen to make.

mod shadow;
mod tracee;

use std::{collections::BTreeMap, fmt, sync::Arc};

use jprof_capture::{
    hotspot,
    target::process::Process,
    unwind::{
        native::Libraries,
        symbolize::{JavaSymbols, View},
        walker::{Code, Stack, Walker},
    },
};
use jprof_common::{
    record::{Frame, FrameKind, Outcome},
    unwind::Start,
};
use jprof_model::Pid;

use self::shadow::Shadow;
pub use self::tracee::Tracee;
use crate::Jdk;

/// The method that runs the task in a loop. It is never compiled.
const LOOP: &str = "Workload$1.run";
/// The limit is high because each spin for a monitor can take 300,000 steps.
const MAX_STEPS_TO_REACH_THE_LOOP: usize = 5_000_000;

#[derive(Default)]
pub struct Report {
    pub checked: usize,
    /// The wrong stacks, by their top frame. Each entry has their number, and a description of the
    /// first.
    pub wrong: BTreeMap<String, (usize, String)>,
}

impl Report {
    pub fn wrong_count(&self) -> usize {
        self.wrong.values().map(|(count, _)| count).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} wrong in {} instructions", self.wrong_count(), self.checked)?;
        self.wrong
            .iter()
            .take(6)
            .try_for_each(|(place, (count, first))| writeln!(f, "{count:6} in {place}: {first}"))
    }
}

/// Checks the unwinder at this many `instructions` of a workload. `tamper` may corrupt each stack
/// first, to show that the check would notice.
pub fn step(
    jdk: &Jdk,
    arguments: &str,
    instructions: usize,
    tamper: impl Fn(&mut Vec<Frame>),
) -> Report {
    // `-Xbatch` compiles in the foreground, so the code is final once the workload is warm.
    let workload = jdk.start(&format!(
        "-Xbatch -XX:CompileCommand=exclude,Workload$1::run -DtellThread=true {arguments}"
    ));
    let process = Arc::new(Process::open(Pid(workload.pid())).unwrap());
    let jvm = hotspot::attach(&process, || true).unwrap().jvm;
    let mut libraries = Libraries::default();
    let code = Code::new(process, jvm, &mut libraries);
    let tracee = Tracee::attach(workload.worker_id(), code.jvm.memory.clone());
    let mut session = Session {
        code,
        libraries,
        tracee,
        walker: Walker::default(),
        symbols: JavaSymbols::default(),
    };

    let mut report = Report::default();
    let mut shadow = session.reach_the_loop();
    while report.checked < instructions {
        let event = session.tracee.step();
        if shadow.follow(&session.code.jvm, &session.tracee, &event).is_err() {
            shadow = session.reach_the_loop();
        }
        let mut stack = session.walk();
        tamper(&mut stack.frames);
        report.checked += 1;
        if stack.outcome != Some(Outcome::Whole)
            || !shadow.agrees_with(
                &mut session.code,
                &mut session.libraries,
                &session.tracee,
                &stack.frames,
            )
        {
            let names: Vec<_> = stack.frames.iter().map(|frame| session.name(*frame)).collect();
            let detail = format!(
                "{:?} {names:?} after {}, expected {shadow}",
                stack.outcome,
                event.instruction_text()
            );
            report
                .wrong
                .entry(names.first().cloned().unwrap_or_default())
                .or_insert((0, detail))
                .0 += 1;
        }
    }
    report
}

struct Session {
    code: Code,
    libraries: Libraries,
    tracee: Tracee,
    walker: Walker,
    symbols: JavaSymbols,
}

impl Session {
    fn walk(&mut self) -> Stack {
        let jvm = &self.code.jvm;
        let mut start = Start { registers: self.tracee.registers, ..Start::default() };
        start.read_thread(&jvm.memory, &jvm.layout, self.tracee.java_thread(&jvm.layout));
        self.walker.walk(&mut self.code, &mut self.libraries, &self.tracee, &start, None)
    }

    fn name(&mut self, frame: Frame) -> String {
        if frame.kind() == FrameKind::Native {
            let library = self.code.space.library(frame.identity);
            return library
                .map_or("?".into(), |it| it.path.file_name().unwrap().display().to_string());
        }
        let location = self.symbols.locate(&View::new(&self.code, 0), frame);
        location.map_or("?".into(), |it| it.location.lines.last().unwrap().function.name.clone())
    }

    /// Steps until the loop itself is about to dispatch a bytecode. The frames below the loop never
    /// change, so the shadow stack can start there.
    fn reach_the_loop(&mut self) -> Shadow {
        for _ in 0..MAX_STEPS_TO_REACH_THE_LOOP {
            let event = self.tracee.step();
            let in_interpreter =
                self.code.jvm.layout.interpreter.contains(self.tracee.registers.pc);
            if !in_interpreter || !event.is_bytecode_dispatch() {
                continue;
            }
            let frames = self.walk().frames;
            if self.name(frames[0]) == LOOP {
                assert_eq!(self.name(*frames.last().unwrap()), "java.lang.Thread.run");
                return Shadow::new(&frames);
            }
        }
        panic!("the thread never came back to its loop");
    }
}
