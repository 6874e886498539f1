//! Gzipped pprof.

use std::{
    io::{self, Write},
    time::UNIX_EPOCH,
};

use flate2::{Compression, write::GzEncoder};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_proto::pprof;
use prost::Message;

use crate::profile::{Event, Function, Location, Module, Profile, Sample};

/// The mapping of everything that is in no library. pprof shows the first as the program.
const JVM_MAPPING: &str = "java";
const SAMPLES_AT_ONCE: usize = 1024;

/// Which labels a sample gets.
#[derive(Clone, Copy)]
pub enum Labelling {
    None,
    ThreadName,
    All,
}

/// Protobuf messages in a row read as one, so the samples need not all be in memory twice.
pub fn write(profile: &Profile, into: &mut impl Write) -> io::Result<()> {
    let (mut gzip, mut tables) = (GzEncoder::new(into, Compression::default()), Tables::new());
    for samples in profile.samples.chunks(SAMPLES_AT_ONCE) {
        let sample = samples.iter().map(|it| tables.sample(profile, it, Labelling::All)).collect();
        gzip.write_all(&pprof::Profile { sample, ..Default::default() }.encode_to_vec())?;
    }
    gzip.write_all(&without_samples(profile, sample_types(profile.event), tables).encode_to_vec())?;
    gzip.finish().map(drop)
}

/// The names of the count and of the weight.
pub fn sample_types(event: Event) -> [&'static str; 2] {
    match event {
        Event::Cpu => ["samples", "cpu"],
        Event::Wall => ["samples", "wall"],
        Event::OffCpu => ["samples", "off_cpu"],
        Event::Alloc => ["alloc_objects", "alloc_space"],
    }
}

pub fn gzipped(message: &pprof::Profile) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory does not fail.
    gzip.write_all(&message.encode_to_vec()).and_then(|()| gzip.finish()).unwrap_or_default()
}

/// Numbers the strings, functions and libraries of a profile as it meets them.
#[derive(Default)]
struct Tables<'a> {
    strings: IndexSet<&'a str, RandomState>,
    locations: IndexSet<u32, RandomState>,
    functions: IndexSet<&'a Function, RandomState>,
    modules: IndexSet<&'a Module, RandomState>,
}

/// Holds only what `samples` refer to.
pub fn message(
    profile: &Profile,
    types: [&'static str; 2],
    samples: &[Sample],
    labelling: Labelling,
) -> pprof::Profile {
    let mut tables = Tables::new();
    let sample = samples.iter().map(|sample| tables.sample(profile, sample, labelling)).collect();
    pprof::Profile { sample, ..without_samples(profile, types, tables) }
}

fn without_samples<'a>(
    profile: &'a Profile,
    [count, weight]: [&'static str; 2],
    mut tables: Tables<'a>,
) -> pprof::Profile {
    let timer = profile.period.as_nanos() as i64;
    let (unit, period_kind, period) = match profile.event {
        Event::Cpu | Event::Wall => ("nanoseconds", weight, timer),
        Event::OffCpu => ("nanoseconds", weight, 1),
        Event::Alloc => ("bytes", "space", 1),
    };
    let [count, weight, period_type] = [(count, "count"), (weight, unit), (period_kind, unit)]
        .map(|(kind, unit)| pprof::ValueType { kind: tables.text(kind), unit: tables.text(unit) });
    let used = std::mem::take(&mut tables.locations)
        .into_iter()
        .map(|index| &profile.locations[index as usize]);
    let location = used.zip(1..).map(|(it, id)| tables.location(it, id)).collect();

    // The system name stays empty, or pprof would take `<init>` for a template and remove it.
    let function =
        std::mem::take(&mut tables.functions).into_iter().zip(1..).map(|(function, id)| {
            pprof::Function {
                id,
                name: tables.text(&function.name),
                filename: tables.text(&function.file),
            }
        });
    let function = function.collect();
    let libraries =
        std::mem::take(&mut tables.modules).into_iter().map(|it| (&*it.path, &*it.build_id));
    let mapping =
        [(JVM_MAPPING, "")].into_iter().chain(libraries).zip(1..).map(|((path, build_id), id)| {
            pprof::Mapping {
                id,
                // Addresses are the library's own, as if it were loaded at zero.
                memory_start: 0,
                memory_limit: i64::MAX as u64,
                filename: tables.text(path),
                build_id: tables.text(build_id),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            }
        });
    pprof::Profile {
        sample_type: vec![count, weight],
        sample: Vec::new(),
        mapping: mapping.collect(),
        location,
        function,
        string_table: tables.strings.into_iter().map(str::to_owned).collect(),
        time_nanos: profile.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64,
        duration_nanos: profile.duration.as_nanos() as i64,
        period_type: Some(period_type),
        period,
    }
}

impl<'a> Tables<'a> {
    fn new() -> Self {
        Self { strings: [""].into_iter().collect(), ..Self::default() }
    }

    fn text(&mut self, text: &'a str) -> i64 {
        self.strings.insert_full(text).0 as i64
    }

    fn sample(
        &mut self,
        profile: &'a Profile,
        sample: &Sample,
        labelling: Labelling,
    ) -> pprof::Sample {
        let thread = &profile.threads[sample.thread as usize];
        let mut label = Vec::new();
        if let Labelling::ThreadName | Labelling::All = labelling {
            label.push(pprof::Label {
                key: self.text("thread_name"),
                text: self.text(&thread.name),
                number: 0,
            });
        }
        if let Labelling::All = labelling {
            let numbers = [("thread_id", thread.id), ("pid", thread.process)];
            label.extend(numbers.map(|(key, id)| pprof::Label {
                key: self.text(key),
                text: 0,
                number: id.0.into(),
            }));
        }
        pprof::Sample {
            location_id: sample
                .stack
                .iter()
                .map(|index| self.locations.insert_full(*index).0 as u64 + 1)
                .collect(),
            value: vec![sample.count as i64, sample.weight as i64],
            label,
        }
    }

    fn location(&mut self, location: &'a Location, id: u64) -> pprof::Location {
        let (mapping_id, address) = match &location.native {
            Some((module, address)) => (self.modules.insert_full(module).0 as u64 + 2, *address),
            None => (1, 0),
        };
        let line = location.lines.iter().map(|line| pprof::Line {
            function_id: self.functions.insert_full(&line.function).0 as u64 + 1,
            line: line.number.into(),
        });
        pprof::Location { id, mapping_id, address, line: line.collect() }
    }
}
