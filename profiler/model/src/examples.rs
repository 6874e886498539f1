//! Hand-made batches, for the unit tests of every crate.

use std::{sync::Arc, time::Duration};

use jprof_common::record::Outcome;

use crate::{
    Pid,
    application::{Application, Basis},
    events::Event,
    frames::{Function, Kind, Line, Location, Module, STALE_CODE, StackTable, TRUNCATED, Thread},
    loss::{Loss, LossKind},
    request::{Id, Request},
    samples::{Batch, Counterpart, CpuLimit, Pause, Quality, Sample, Sampling, Stall, StallCause},
    state::State,
};

pub const START: u64 = 1_772_000_000 * SECOND;
pub const SECOND: u64 = 1_000_000_000;
pub const PERIOD: u64 = SECOND / 100;

/// Returns a batch of two seconds with no samples.
pub fn empty(events: &[Event]) -> Batch {
    let sampling = |event: &Event| (*event, Sampling::every(Duration::from_nanos(PERIOD)));
    Batch {
        range: START..START + 2 * SECOND,
        is_timed: true,
        events: events.iter().map(sampling).collect(),
        ..Batch::default()
    }
}

/// Adds one sample. `frames` lists names from the root, separated by spaces, and a name with a dot
/// is a Java method. If all of `frames` is in brackets, it is one marker frame.
pub fn add<'a>(
    batch: &'a mut Batch,
    event: Event,
    thread: &str,
    frames: &str,
    offset: u64,
) -> &'a mut Sample {
    fn index<T: PartialEq>(all: &mut Vec<T>, item: T) -> u32 {
        all.iter().position(|it| *it == item).unwrap_or_else(|| {
            all.push(item);
            all.len() - 1
        }) as u32
    }
    let table = &mut batch.table;
    let is_marker = frames.starts_with('[') && frames.ends_with(']');
    let kind = |name: &str| match is_marker {
        true => Kind::Marker,
        false if name.contains('.') => Kind::C2,
        false => Kind::Kernel,
    };
    let stack = frames
        .rsplit(|it| it == ' ' && !is_marker)
        .map(|it| index(&mut table.locations, Location::named(it, kind(it))))
        .collect();
    let (thread, stack) =
        (index(&mut table.threads, Thread::named(thread)), index(&mut table.stacks, stack));
    let time = batch.range.start + offset;
    batch.samples.push(Sample {
        time,
        count: 1,
        weight: PERIOD,
        ..Sample::new(event, thread, stack)
    });
    batch.samples.last_mut().unwrap()
}

/// Returns a batch with every event, every kind of frame, and awkward names.
pub fn varied() -> Batch {
    let line = |name: &str, file: &str, number, kind| {
        let descriptor = if file.is_empty() { "" } else { "(I)V" }.into();
        Line {
            function: Arc::new(Function { name: name.into(), file: file.into(), descriptor }),
            number,
            kind,
        }
    };
    let java = |lines: &[Line]| Location { lines: lines.to_vec(), native: None };
    let module = Arc::new(Module { path: "/jdk/lib/libjvm.so".into(), build_id: "00ff".into() });
    let locations = vec![
        java(&[line("Main.main", "Main.java", 3, Kind::Interpreted)]),
        java(&[
            line("a.B$1.odd;name\n\x1b[2J", "a/B.java", 7, Kind::Inlined),
            line("a.Größe😀.run", "a/Other.kt", 300, Kind::C2),
        ]),
        java(&[line("java.lang.Thread.sleep0", "java/lang/Thread.java", 0, Kind::NativeMethod)]),
        java(&[line(STALE_CODE, "", 0, Kind::Marker), line("a.B.old", "a/B.java", 0, Kind::C1)]),
        Location {
            native: Some((module.clone(), 0x12_3456)),
            ..Location::named("G1CMTask::do_marking_step", Kind::Native)
        },
        Location::named("call_stub", Kind::Stub),
        Location::named("entry_SYSCALL_64", Kind::Kernel),
        Location::named("java.lang.String[]", Kind::Class),
        Location::named(TRUNCATED, Kind::Marker),
        Location {
            native: Some((module, 0x12_3000)),
            ..Location::named("G1CMTask::do_marking_step", Kind::Native)
        },
    ];
    let thread = |id, name: &str| Thread { process: Pid(40), id: Pid(id), name: name.into() };
    let stacks: [&[u32]; 6] = [&[1, 1, 0], &[4], &[5, 3, 8], &[6, 2, 0], &[7, 1, 0], &[9]];
    let table = StackTable {
        threads: vec![thread(41, "main"), thread(42, "G1 Conc#0")],
        locations,
        stacks: stacks.map(Box::from).into(),
        requests: vec![
            Request {
                trace: Id([0xab; 16]),
                span: Id([7; 8]),
                name: "GET /größe\x1b[2J".into(),
                ..Request::default()
            },
            Request {
                context: [("pid".into(), "a\nb".into()), ("tenant".into(), "😀".into())].into(),
                ..Request::default()
            },
        ],
        ..StackTable::default()
    };
    let mut batch = Batch { table, ..empty(&Event::ALL) };
    let sample = |event, thread, stack, duration, count, weight| Sample {
        time: START + 323_456_789 * u64::from(stack),
        duration,
        count,
        weight,
        ..Sample::new(event, thread, stack)
    };
    batch.samples =
        [0, 0, 0, 0, 0, 0, 1, 5, 2].map(|it| sample(Event::CPU, it % 2, it, 0, 1, PERIOD)).into();
    (batch.samples[0].request, batch.samples[1].request) = (Some(0), Some(1));
    batch.samples.extend([
        sample(Event::WALL, 0, 0, 0, 1, PERIOD + 17_000),
        sample(Event::WALL, 0, 3, SECOND, 0, SECOND + 5000),
        Sample { state: Some(State::Waiting), ..sample(Event::OFF_CPU, 0, 3, SECOND, 1, SECOND) },
        Sample {
            counterpart: Some(Counterpart { thread: 1, stack: 4, request: Some(1) }),
            request: Some(0),
            ..sample(Event::LOCK, 0, 4, SECOND, 1, SECOND)
        },
        sample(Event::LOCK, 0, 4, 3000, 1, 8000),
        Sample {
            counterpart: Some(Counterpart { thread: 0, stack: 4, request: None }),
            ..sample(Event::LOCK_HOLDER, 1, 4, SECOND, 1, SECOND)
        },
        Sample { object_bytes: 1000, ..sample(Event::ALLOC, 0, 4, 0, 524, 512 << 10) },
    ]);
    let [operation, collector, reason] =
        ["G1CollectFull", "G1 full", "System.gc()"].map(String::from);
    let pause = Pause { operation, collector, reason, time_to_safepoint: 70_000, count: 1 };
    let limit = CpuLimit {
        cgroup: "pod\x1b[2J".into(),
        is_inherited: true,
        quota: SECOND / 20,
        period: SECOND / 10,
    };
    let stall =
        |cause| Stall { process: Pid(40), range: START + SECOND..START + SECOND + PERIOD, cause };
    batch.stalls = [StallCause::Pause(pause), StallCause::Throttle(limit)].map(stall).into();
    batch.programs.insert(Pid(40), "shop.jar".into());
    batch.notes.insert("something is left out".into());
    let outcomes = [(Outcome::Whole, 8), (Outcome::Truncated, 1)].into();
    batch.events.get_mut(&Event::CPU).unwrap().quality = Quality { outcomes, ..Quality::default() };
    let range = START + SECOND..START + 3 * SECOND / 2;
    batch.losses.push(Loss { range, event: Some(Event::CPU), samples: 1, kind: LossKind::Samples });
    batch.services.insert(Pid(40), "shop; größe 1");
    batch.application = Application::new(Basis::Given, ["Main", "a"]);
    batch
}
