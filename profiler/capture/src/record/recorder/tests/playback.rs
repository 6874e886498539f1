//! A recorder whose kernel plays back hand-built records.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    io::{Read, Write},
    ops::Range,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Instant,
};

use bytemuck::Zeroable;
use jprof_common::{
    context::Recipe,
    details::{Details, Endpoint},
    layout::JvmLayout,
    lock::Reentry,
    loss::{Unsent, UnsentKey},
    probe::MemoryStatusRecord,
    record::{Frame, FrameKind, SampleHeader},
    rule::{CodeId, Rule},
    stall::{PauseRecord, ThrottleRecord},
    switch::{IdlePlace, ScanEntry, UnwalkedWait, WaitSnapshot},
    wait::ThreadState,
};
use jprof_model::{
    Pid,
    events::Event,
    samples::{Batch, Labels, SERVICE_NAME},
};

use crate::{
    bpf::{Record, SamplerError, Trigger},
    hotspot::{
        Jvm,
        context::Wanted,
        fake::{FakeJvm, Mode},
    },
    record::{
        events::{Tracker, triggers},
        kernel::{KernelMaps, RecordSource, ScannedThread},
        recorder::{JvmId, Plan, Round, intake::Intake},
    },
    target::process::Process,
    unwind::raw_sample::RawSample,
    unwind::{native::Change, rules::RuleTable, symbolize::SymbolCache},
};

/// The timer's period is a millisecond.
const FREQUENCY: u32 = 1000;

/// An owned form of [`Record`].
pub enum Stored {
    /// A sample with the one frame of its stack.
    Sample(SampleHeader, Frame),
    /// The details of the next sample.
    Details(Box<Details>),
    UnwalkedWait(UnwalkedWait),
    Pause(PauseRecord),
    Throttle(ThrottleRecord),
    MemoryStatus(MemoryStatusRecord),
}

#[derive(Default)]
pub struct Playback {
    triggers: Vec<Trigger>,
    pub ring: VecDeque<Stored>,
    /// The threads that a scan finds.
    pub threads: Vec<ThreadState>,
    /// Whether those threads run again as soon as a scan has seen them.
    pub threads_return_at_once: bool,
    pub lost: u64,
}

impl RecordSource for Playback {
    fn has(&self, trigger: Trigger) -> bool {
        self.triggers.contains(&trigger)
    }

    fn drain(&mut self, _: Instant, mut visit: impl FnMut(Record<'_>)) {
        let mut details = None;
        for stored in self.ring.drain(..) {
            visit(match &stored {
                Stored::Sample(header, frame) => Record::Sample(RawSample {
                    header,
                    frames: vec![*frame].into(),
                    kernel_frames: &[],
                    thread_name: b"worker",
                    context: &[],
                    snapshot: None,
                    details: details.take(),
                }),
                Stored::Details(it) => {
                    details = Some(it.clone());
                    continue;
                }
                Stored::UnwalkedWait(record) => Record::UnwalkedWait(record),
                Stored::Pause(record) => Record::Pause(record),
                Stored::Throttle(record) => Record::Throttle(record),
                Stored::MemoryStatus(record) => Record::MemoryStatus(record),
            });
        }
    }

    fn scan_threads(&mut self, cutoff: u64) -> Option<Vec<ScannedThread>> {
        let is_timing_waits = self.has(Trigger::Switch);
        let scan = |state: &mut ThreadState| {
            let is_caught = state.is_due_for_scan(cutoff);
            if is_caught {
                state.caught = state.away_since;
            }
            let entry = ScanEntry { task: 0, state: *state, is_caught: is_caught.into() };
            (entry, is_caught.then(|| Box::new(WaitSnapshot::zeroed())))
        };
        is_timing_waits.then(|| self.threads.iter_mut().map(scan).collect())
    }

    fn take_stuck_thread(&self) -> bool {
        false
    }

    fn is_still_away(&self, _: &ScanEntry) -> bool {
        !self.threads_return_at_once
    }

    fn endpoint(&self, _: u64, _: u32) -> Option<Endpoint> {
        None
    }

    fn lost(&self) -> u64 {
        self.lost
    }

    fn limitations(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn stop(&mut self) {
        self.triggers.retain(|it| *it != Trigger::Switch);
    }
}

/// Maps that keep only what the tests set or check. The JVMs here have no recipes and no rules.
#[derive(Default)]
pub struct Maps {
    pub jvms: BTreeSet<Pid>,
    pub is_full: bool,
    pub unsent: Vec<(UnsentKey, Unsent)>,
    pub live_blocks: HashSet<u64>,
    pub returned_tables: usize,
}

impl KernelMaps for Maps {
    fn add_jvm(&mut self, pid: Pid, _: &JvmLayout) -> Result<(), SamplerError> {
        if self.is_full {
            return Err(SamplerError::TooManyJvms);
        }
        self.jvms.insert(pid);
        Ok(())
    }

    fn remove_jvm(&mut self, pid: Pid) {
        self.jvms.remove(&pid);
    }

    fn set_recipe(&mut self, _: u32, _: &Recipe) -> bool {
        true
    }

    fn remove_recipe(&mut self, _: u32) {}

    fn change_mappings(&mut self, _: u32, _: Vec<Change>) {}

    fn teach(&mut self, _: CodeId, _: u64, _: Rule, _: &mut dyn FnMut(Range<u64>) -> RuleTable) {}

    fn note_reentry(&mut self, _: Pid, _: Reentry) {}

    fn note_idle_wait(&mut self, _: Pid, _: u64) {}

    fn note_idle_place(&mut self, _: Pid, _: IdlePlace) {}

    fn take_unsent(&mut self) -> Vec<(UnsentKey, Unsent)> {
        std::mem::take(&mut self.unsent)
    }

    fn live_blocks(&mut self, _: u32, _: bool) -> HashSet<u64> {
        self.live_blocks.clone()
    }

    fn give_back_followed(&mut self, _: u32) {
        self.returned_tables += 1;
    }
}

pub struct Recording {
    pub intake: Intake<Playback, Maps>,
    /// The first JVM, which belongs to the service "shop".
    pub jvm: JvmId,
    /// Each JVM needs a process of its own, and gets one that waits for its input to end.
    processes: Vec<Child>,
}

impl Recording {
    pub fn of(events: &[Event]) -> Self {
        let plan = Plan {
            events: events.iter().copied().collect(),
            optional: BTreeSet::new(),
            effort: crate::bpf::Effort::DETAILED,
            frequency: FREQUENCY,
            interval: None,
            is_stored: false,
            is_explained: false,
            ends_early_after: Some(250_000_000),
            context: Wanted::default(),
            jvms: None,
        };
        let triggers = events.iter().copied().flat_map(triggers).collect();
        let playback = Playback { triggers, ..Playback::default() };
        let intake = Intake::new(playback, Maps::default(), &plan);
        let mut recording = Self { intake, jvm: JvmId(0), processes: Vec::new() };
        recording.jvm = recording.add_jvm("shop").unwrap();
        recording.intake.restart_clocks();
        recording
    }

    pub fn add_jvm(&mut self, service: &str) -> Result<JvmId, SamplerError> {
        let process = Arc::new(Process::open(self.spawn_process()).unwrap());
        let labels = Labels::from([(SERVICE_NAME.into(), service.into())]);
        self.intake.add(process, running_jvm(), labels)
    }

    fn spawn_process(&mut self) -> Pid {
        let spawned = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let child = self.processes.push_mut(spawned.unwrap());
        // Once the process has echoed a byte, all its code is mapped.
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Pid(child.id())
    }

    /// Takes the place of an event's set-up in the first JVM.
    pub fn enable(&mut self, event: Event, tracker: Option<Box<dyn Tracker>>) {
        self.intake.jvms.get_mut(&self.jvm).unwrap().events.enable(event, tracker);
    }

    /// Returns a header for a record of a thread in the first JVM.
    pub fn header(&self, event: u8, thread_id: u32, time: u64) -> SampleHeader {
        SampleHeader { event, thread_id, time, jvm: self.jvm.0, ..SampleHeader::default() }
    }

    pub fn send(&mut self, record: Stored) {
        self.intake.source.ring.push_back(record);
    }

    /// Sends a sample whose one frame is in unknown native code.
    pub fn send_sample(&mut self, header: SampleHeader) {
        self.send(Stored::Sample(header, Frame::new(FrameKind::Native, 0x1000, 0, 0)));
    }

    /// Ends the round, and returns the batch of each service in order of their names.
    pub fn end_round_of_all(&mut self) -> Vec<(String, Batch)> {
        batches(self.intake.end_round(&BTreeSet::new()))
    }

    /// Returns the batches that are due to end early.
    pub fn end_early_batches(&mut self) -> Vec<(String, Batch)> {
        self.intake.end_early_batches(&BTreeSet::new()).map_or_else(Vec::new, batches)
    }

    /// Ends the round, and returns its only batch.
    pub fn end_round(&mut self) -> Batch {
        only(self.end_round_of_all())
    }

    /// Ends the recording, and returns the only batch of its last round.
    pub fn stop(&mut self) -> Batch {
        only(batches(self.intake.stop(&BTreeSet::new())))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Waiting closes a child's input first, which ends it.
        for process in &mut self.processes {
            let _ = process.wait();
        }
    }
}

/// Returns a JVM that has no code, and whose memory can be read.
pub fn running_jvm() -> Jvm {
    let fake = FakeJvm::new(Mode::USUAL);
    let mut jvm = fake.attach();
    // A JVM counts as alive while this address can be read.
    jvm.layout.interpreter.start = fake.array(&[]);
    jvm
}

fn batches(round: Round) -> Vec<(String, Batch)> {
    let batches = round.into_batches(&mut SymbolCache::default()).into_iter();
    let mut batches =
        Vec::from_iter(batches.map(|(labels, batch)| (labels[SERVICE_NAME].clone(), batch)));
    batches.sort_by(|a, b| a.0.cmp(&b.0));
    batches
}

fn only(mut batches: Vec<(String, Batch)>) -> Batch {
    assert_eq!(batches.len(), 1);
    batches.remove(0).1
}
