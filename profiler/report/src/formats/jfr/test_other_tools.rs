//! Reads chunks that are built here with the types of the JDK and of async-profiler, for cases that
//! the real tools cannot be made to give at will.

use indexmap::IndexSet;
use jprof_model::{
    events::Event,
    examples::{SECOND, START},
    loss::LossKind,
    samples::Batch,
};

use super::encoding::{Encoder, HEADER_BYTES, Header, METADATA_EVENT, NANOS_A_SECOND, POOLS_EVENT};
use crate::{
    diff::Comparison,
    examples::profiles,
    formats::tests::{read, read_as, written},
    registry,
};

/// Each declaration has the type's name and then its fields. A field is a `long` unless it names a
/// type after a colon, or the type of a constant after an `@`.
const VALUES: [&str; 4] = [
    "long",
    "java.lang.String",
    "java.lang.Thread osThreadId virtual",
    "jdk.types.ThreadState name:java.lang.String",
];
const SHARED_EVENTS: [&str; 2] = [
    "jdk.ActiveSetting id name:java.lang.String value:java.lang.String",
    "jdk.ExecutionSample startTime state@jdk.types.ThreadState",
];
const JDK: &[&str] = &[
    "jdk.DataLoss startTime amount",
    "jdk.CPUTimeSample startTime samplingPeriod",
    "jdk.CPUTimeSamplesLost startTime lostSamples",
    "jdk.JavaMonitorEnter startTime duration",
    "jdk.ObjectAllocationSample startTime eventThread@java.lang.Thread weight",
    "jdk.ThreadStart thread@java.lang.Thread parentThread@java.lang.Thread",
];
const ASYNC_PROFILER: &[&str] = &[
    "profiler.Malloc startTime eventThread@java.lang.Thread address size",
    "profiler.Free startTime eventThread@java.lang.Thread address",
];
/// The key of the only thread state, `STATE_RUNNABLE`.
const RUNNABLE: u64 = 1;
/// Threads 1 to 3 are platform threads.
const VIRTUAL_THREAD: u64 = 4;

/// A chunk of one second. Times are nanoseconds from the start of the first.
struct TestChunk {
    types: Vec<&'static str>,
    body: Encoder,
}

impl TestChunk {
    fn of(tool: &[&'static str]) -> Self {
        Self { types: [&VALUES[..], &SHARED_EVENTS, tool].concat(), body: Encoder::default() }
    }

    fn id(&self, name: &str) -> u64 {
        10 + self.types.iter().position(|it| it.split(' ').next() == Some(name)).unwrap() as u64
    }

    fn events<const FIELDS: usize>(mut self, name: &str, events: &[[u64; FIELDS]]) -> Self {
        let id = self.id(name);
        events.iter().for_each(|fields| self.body.event(id, |it| _ = it.numbers(fields)));
        self
    }

    fn setting(mut self, type_name: &str, name: &str, value: &str) -> Self {
        let (kind, id) = (self.id("jdk.ActiveSetting"), self.id(type_name));
        self.body.event(kind, |fields| _ = fields.number(id).text(name).text(value));
        self
    }

    fn bytes(self, second: u64) -> Vec<u8> {
        let mut body = self.body.clone();
        let pools = (HEADER_BYTES + body.0.len()) as u64;
        body.event(POOLS_EVENT, |pools| {
            pools.numbers(&[0, 0, 0, 0, 2, self.id("java.lang.Thread"), 4]);
            (1..=4).for_each(|key| _ = pools.numbers(&[key, key, (key == VIRTUAL_THREAD).into()]));
            pools.numbers(&[self.id("jdk.types.ThreadState"), 1, RUNNABLE]).text("STATE_RUNNABLE");
        });
        let metadata = (HEADER_BYTES + body.0.len()) as u64;
        self.write_metadata(&mut body);
        let header = Header {
            size: (HEADER_BYTES + body.0.len()) as u64,
            pools,
            metadata,
            start: START + second * SECOND,
            duration: SECOND,
            start_ticks: second * SECOND,
            ticks_a_second: NANOS_A_SECOND,
        };
        [header.bytes(), body.0].concat()
    }

    fn write_metadata(&self, into: &mut Encoder) {
        let (mut strings, mut tree) = (IndexSet::<String>::new(), Encoder::default());
        let mut node = |name: &str, attributes: &[[&str; 2]], children: usize| {
            let mut index = |text: &str| strings.insert_full(text.into()).0 as u64;
            tree.numbers(&[index(name), attributes.len() as u64]);
            attributes.as_flattened().iter().for_each(|text| _ = tree.number(index(text)));
            tree.number(children as u64);
        };
        node("root", &[], self.types.len());
        for declaration in &self.types {
            let words = Vec::from_iter(declaration.split(' '));
            let id = self.id(words[0]).to_string();
            node("class", &[["name", words[0]], ["id", &id]], words.len() - 1);
            for field in &words[1..] {
                let (name, kind) = field.split_once([':', '@']).unwrap_or((field, "long"));
                let (id, is_pooled) = (self.id(kind).to_string(), field.contains('@').to_string());
                node("field", &[["name", name], ["class", &id], ["constantPool", &is_pooled]], 0);
            }
        }
        into.event(METADATA_EVENT, |fields| {
            fields.numbers(&[0, 0, 0, strings.len() as u64]);
            strings.iter().fold(fields, |fields, text| fields.text(text)).append(&tree.0);
        });
    }
}

fn totals(batches: &[Batch]) -> Vec<(Event, u64)> {
    profiles(batches).iter().map(|it| (it.event, it.total.weight)).collect()
}

fn notes(batches: &[Batch]) -> String {
    batches.iter().flat_map(|batch| &batch.notes).cloned().collect()
}

#[test]
fn async_profiler_2_gives_the_event_that_its_settings_name() {
    // The first releases of async-profiler 2 declare no types of their own.
    for types in [ASYNC_PROFILER, &[]] {
        for (name, expected) in [
            ("cpu", (Event::CPU, SECOND)),
            ("itimer", (Event::CPU, SECOND)),
            ("wall", (Event::WALL, 5 * SECOND)),
        ] {
            let chunk = TestChunk::of(types)
                .setting("jdk.ActiveSetting", "event", name)
                .setting("jdk.ExecutionSample", "interval", "0")
                .events("jdk.ExecutionSample", &[[0, RUNNABLE]; 100]);
            let back = read(&chunk.bytes(0));
            assert_eq!((totals(&back), &*notes(&back)), (vec![expected], ""), "{name}");
        }
    }
}

#[test]
fn the_jdks_allocation_from_before_the_recording_is_left_out() {
    const EARLIER: u64 = 4_000_000_000;
    let samples = "jdk.ObjectAllocationSample";
    // Thread 2 starts during the recording. Thread 3 is the main thread, which has no parent.
    let first = TestChunk::of(JDK)
        .events("jdk.ThreadStart", &[[2, 1], [3, 0]])
        .events(samples, &[[900, 1, 1], [500, 1, EARLIER], [700, 2, 20]])
        .events(samples, &[[1000, VIRTUAL_THREAD, EARLIER], [2000, VIRTUAL_THREAD, 300]]);
    let second =
        TestChunk::of(JDK).events(samples, &[[SECOND + 1, 1, 4000], [SECOND + 2, 3, EARLIER]]);
    let another_recording = TestChunk::of(JDK).events(samples, &[[60 * SECOND, 1, EARLIER]]);
    let back = read(&[first.bytes(0), second.bytes(1), another_recording.bytes(60)].concat());
    assert_eq!(totals(&back), [(Event::ALLOC, 4321)]);
    assert!(notes(&back).contains("first allocation sample of each thread"));
}

#[test]
fn the_jdks_limits_for_an_event_are_noted_in_every_format_and_in_a_difference() {
    let file = TestChunk::of(JDK)
        .setting("jdk.JavaMonitorEnter", "threshold", "20 ms")
        .events("jdk.ExecutionSample", &[[0, RUNNABLE]])
        .events("jdk.JavaMonitorEnter", &[[0, SECOND]])
        .events("jdk.DataLoss", &[[0, 4096]])
        .bytes(0);
    for (event, expected) in [(Event::CPU, [true, false, true]), (Event::LOCK, [false, true, true])]
    {
        let back = read_as(&[event], &file).unwrap().0;
        let converted = registry::ALL.map(|format| read(&written(format.name, &back)));
        let [before, after] = [&back, &back].map(|batches| {
            profiles(batches).into_iter().find(|profile| profile.event == event).unwrap()
        });
        let caveats = Comparison::new(before, after).caveats().concat();
        assert!(caveats.contains("Before and after, the JDK lost"), "{caveats}");
        for batches in converted.iter().chain([&back]) {
            let said = ["at most five threads", "20ms or more", "jdk.DataLoss"]
                .map(|part| notes(batches).contains(part));
            assert_eq!(said, expected, "{}", notes(batches));
            assert_eq!(batches[0].notes, back[0].notes);
        }
    }
}

#[test]
fn the_jdks_lost_samples_of_cpu_time_are_counted() {
    let chunk = TestChunk::of(JDK)
        .events("jdk.CPUTimeSample", &[[0, SECOND / 100]])
        .events("jdk.CPUTimeSamplesLost", &[[10, 7], [20, 2]]);
    let back = read(&chunk.bytes(0));
    for format in registry::ALL {
        let converted = profiles(&read(&written(format.name, &back)));
        assert_eq!(converted[0].losses.count(LossKind::Samples), 9, "{format:?}");
    }
    assert_eq!(notes(&back), "");
}

#[test]
fn native_memory_leaks_unless_a_later_free_has_its_address() {
    let first = || {
        TestChunk::of(ASYNC_PROFILER)
            .events("profiler.Malloc", &[[10, 1, 0xa0, 1], [20, 2, 0xb0, 20], [30, 2, 0xc0, 300]])
    };
    // The free of 0xd0 is stored before its malloc, and 0xc0 is used again.
    let second = TestChunk::of(ASYNC_PROFILER)
        .events(
            "profiler.Free",
            &[[SECOND + 9, 2, 0xd0], [SECOND + 1, 2, 0xa0], [SECOND + 2, 2, 0xc0]],
        )
        .events("profiler.Malloc", &[[SECOND + 3, 3, 0xc0, 4000], [SECOND + 4, 1, 0xd0, 50_000]]);
    let back = read(&[first().bytes(0), second.bytes(1)].concat());
    assert_eq!(totals(&back), [(Event::NATIVE_ALLOC, 54_321), (Event::NATIVE_LEAK, 4020)]);
    let leaks = back.last().unwrap();
    let threads = leaks.samples.iter().map(|it| leaks.table.threads[it.thread as usize].id.0);
    assert_eq!(Vec::from_iter(threads), [2, 3]);

    // A file without frees gives no leaks, and a small block stands for the whole interval.
    let sampled = first().setting("profiler.Malloc", "nativemem", "100");
    assert_eq!(totals(&read(&sampled.bytes(0))), [(Event::NATIVE_ALLOC, 500)]);
}

#[test]
fn a_free_that_is_recorded_after_its_address_was_reused_is_of_the_earlier_block() {
    for (freeing_thread, leaked) in [(2, 20), (1, 0)] {
        let chunk = TestChunk::of(ASYNC_PROFILER)
            .events("profiler.Malloc", &[[10, 1, 0xa0, 1], [20, 1, 0xa0, 20]])
            .events("profiler.Free", &[[21, freeing_thread, 0xa0]]);
        assert_eq!(totals(&read(&chunk.bytes(0)))[1], (Event::NATIVE_LEAK, leaked));
    }
}
