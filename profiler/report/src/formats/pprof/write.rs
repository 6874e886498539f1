//! Writes pprof.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_model::{
    attributes::Attributes,
    events::Unit,
    frames::{Location, Module},
    request::Request,
    state::State,
};
use jprof_proto::pprof;
use prost::Message;

use super::{
    ATTRIBUTE_PREFIX, CONTEXT_COMMENT, EFFECTIVE_COUNT, JVM_MAPPING, PROCESS_ID, STATE, THREAD_ID,
    THREAD_NAME, context_label,
};
use crate::{
    diff::Comparison,
    formats::remarks,
    profile::{Coverage, Part, Profile, Stack},
};

const SAMPLES_AT_ONCE: usize = 1024;

/// Which labels a sample gets for its thread. It always gets those for its state, request and
/// attributes.
#[derive(Clone, Copy)]
pub enum Labelling {
    None,
    ThreadName,
    All,
}

pub fn profiles(profiles: &[Profile], into: &mut dyn Write) -> io::Result<()> {
    let sections = profiles.iter().enumerate().map(|(column, profile)| Section {
        profile,
        column,
        factor: None,
    });
    write(&Vec::from_iter(profiles), sections.collect(), remarks::lines(profiles), into)
}

/// Writes a difference as `pprof -diff_base` does: the samples from before are negative, and have a
/// label.
pub fn difference(comparisons: &[Comparison], into: &mut dyn Write) -> io::Result<()> {
    let sections = comparisons.iter().enumerate().flat_map(|(column, it)| {
        let rates = it.before.period.as_secs_f64() / it.after.period.as_secs_f64();
        let for_count = if it.after.event.unit == Unit::CpuTime { rates } else { 1.0 };
        let factor = Some([-it.factor() * for_count, -it.factor()]);
        [
            Section { profile: &it.before, column, factor },
            Section { profile: &it.after, column, factor: None },
        ]
    });
    let caveats = comparisons.iter().flat_map(|it| {
        it.caveats().into_iter().map(|caveat| format!("{}: {caveat}", it.after.event.name))
    });
    let columns = Vec::from_iter(comparisons.iter().map(|it| &it.after));
    write(&columns, sections.collect(), caveats.collect(), into)
}

/// The samples that one profile contributes to a file.
struct Section<'a> {
    profile: &'a Profile,
    /// The index of the pair of values, a count and a weight, that its samples fill.
    column: usize,
    /// For the base of a difference, the factors that scale its counts and its weights.
    factor: Option<[f64; 2]>,
}

/// Writes the samples in several messages. Concatenated protobuf messages read as one, so the
/// samples need not all be in memory twice.
fn write<'a>(
    columns: &[&'a Profile],
    sections: Vec<Section<'a>>,
    comments: Vec<String>,
    into: &mut dyn Write,
) -> io::Result<()> {
    let mut gzip = GzEncoder::new(into, Compression::default());
    let mut tables = Tables::new();
    for Section { profile, column, factor } in sections {
        tables.begin(profile);
        for stacks in profile.stacks.chunks(SAMPLES_AT_ONCE) {
            let sample = |(stack, part)| {
                let mut sample = tables.sample(profile, stack, part, Labelling::All);
                let mut values = [sample.value[0], sample.value[1]];
                if let Some(factor) = factor {
                    values = [0, 1].map(|it| (values[it] as f64 * factor[it]).round() as i64);
                    let (key, text) = (tables.text("pprof::base"), tables.text("true"));
                    sample.label.push(pprof::Label { key, text, number: 0 });
                }
                sample.value = (0..columns.len())
                    .flat_map(|it| if it == column { values } else { [0; 2] })
                    .collect();
                sample
            };
            let sample = parts_of(stacks).map(sample).collect();
            gzip.write_all(&pprof::Profile { sample, ..Default::default() }.encode_to_vec())?;
        }
    }
    let named = |profile: &&'a Profile| {
        let names = &profile.event.pprof;
        (*profile, [if columns.len() == 1 { names.count } else { names.own_count }, names.weight])
    };
    let comments = Vec::from_iter(comments.into_iter().map(|comment| tables.text(comment)));
    let mut rest = without_samples(&Vec::from_iter(columns.iter().map(named)), tables);
    rest.comment.extend(comments);
    gzip.write_all(&rest.encode_to_vec())?;
    gzip.finish().map(drop)
}

fn parts_of(stacks: &[Stack]) -> impl Iterator<Item = (&Stack, Part)> {
    stacks.iter().flat_map(|stack| stack.all_parts().map(move |part| (stack, part)))
}

pub fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::CpuTime | Unit::ThreadTime => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    }
}

pub fn gzipped(message: &impl Message) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory does not fail.
    gzip.write_all(&message.encode_to_vec()).and_then(|()| gzip.finish()).unwrap_or_default()
}

/// Numbers the strings, functions and libraries of a profile as it meets them.
#[derive(Default)]
struct Tables<'a> {
    strings: IndexSet<Cow<'a, str>, RandomState>,
    context_keys: IndexSet<&'a str, RandomState>,
    locations: Vec<&'a Location>,
    /// The id of each location of the current profile, or zero until it is first used.
    location_ids: Vec<u64>,
    /// The name and the file of each function. Overloads are one function.
    functions: IndexSet<(&'a str, &'a str), RandomState>,
    modules: IndexSet<&'a Module, RandomState>,
}

/// Builds a message with only `stacks` and what they refer to. `period_type` replaces the event's
/// own name and unit for the period.
pub fn message(
    profile: &Profile,
    types: [&'static str; 2],
    period_type: Option<[&'static str; 2]>,
    stacks: &[Stack],
    labelling: Labelling,
) -> pprof::Profile {
    let mut tables = Tables::new();
    tables.begin(profile);
    let sample = parts_of(stacks)
        .map(|(stack, part)| tables.sample(profile, stack, part, labelling))
        .collect();
    let period_type = period_type
        .map(|[kind, unit]| pprof::ValueType { kind: tables.text(kind), unit: tables.text(unit) });
    let message = without_samples(&[(profile, types)], tables);
    pprof::Profile { sample, period_type: period_type.or(message.period_type), ..message }
}

/// Builds all of a message except its samples. Each profile comes with the names of its count and
/// its weight.
fn without_samples<'a>(
    columns: &[(&'a Profile, [&'static str; 2])],
    mut tables: Tables<'a>,
) -> pprof::Profile {
    let mut value_type = |kind: &'a str, unit: &'a str| pprof::ValueType {
        kind: tables.text(kind),
        unit: tables.text(unit),
    };
    let mut sample_type = Vec::new();
    let mut coverage = Coverage::default();
    for (profile, [count, weight]) in columns {
        sample_type.extend([
            value_type(count, "count"),
            value_type(weight, unit_name(profile.event.unit)),
        ]);
        coverage.include(&profile.coverage);
    }
    let first = columns.first().map(|(profile, _)| profile);
    let period_type = first.map(|it| value_type(it.event.pprof.period, unit_name(it.event.unit)));
    let period =
        first.filter(|it| it.event.is_periodic()).map_or(1, |it| it.period.as_nanos() as i64);
    // Without a default, pprof would show the last sample type.
    let default_sample_type = if columns.len() > 1 { sample_type[1].kind } else { 0 };
    let used = std::mem::take(&mut tables.locations);
    let location = used.into_iter().zip(1..).map(|(it, id)| tables.location(it, id)).collect();

    // The system name stays empty, or pprof would take `<init>` for a template and remove it.
    let function =
        std::mem::take(&mut tables.functions).into_iter().zip(1..).map(|((name, file), id)| {
            pprof::Function { id, name: tables.text(name), filename: tables.text(file) }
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
    let mapping = mapping.collect();
    let keys = std::mem::take(&mut tables.context_keys).into_iter();
    pprof::Profile {
        comment: keys.map(|key| tables.text(format!("{CONTEXT_COMMENT}{key}"))).collect(),
        sample_type,
        default_sample_type,
        sample: Vec::new(),
        mapping,
        location,
        function,
        string_table: tables.strings.into_iter().map(Cow::into_owned).collect(),
        time_nanos: signed(coverage.start().unwrap_or(0)),
        duration_nanos: signed(coverage.duration().as_nanos() as u64),
        period_type,
        period,
    }
}

/// Returns the name and the value of each text label of a sample.
pub fn text_labels<'a>(
    profile: &'a Profile,
    stack: &Stack,
    request: Option<&'a Request>,
    attributes: Option<&'a Attributes>,
    labelling: Labelling,
) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
    let thread = Some(&*profile.threads[stack.thread as usize].name)
        .filter(|name| !matches!(labelling, Labelling::None) && !name.is_empty());
    let own = [(THREAD_NAME, thread), (STATE, stack.state.map(State::name))];
    let own = own.into_iter().filter_map(|(key, text)| Some((key, text?.into())));
    let context = request.into_iter().flat_map(|it| &it.context);
    let attributes = attributes.into_iter().flat_map(Attributes::iter);
    own.chain(request.into_iter().flat_map(Request::labels))
        .map(|(key, text)| (key.into(), text))
        .chain(context.map(|(key, value)| (context_label(key), Cow::from(&**value))))
        .chain(
            attributes
                .map(|(key, value)| (format!("{ATTRIBUTE_PREFIX}{key}").into(), value.into())),
        )
}

pub fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl<'a> Tables<'a> {
    fn new() -> Self {
        Self { strings: ["".into()].into_iter().collect(), ..Self::default() }
    }

    fn begin(&mut self, profile: &Profile) {
        self.location_ids = vec![0; profile.locations.len()];
    }

    fn location_id(&mut self, profile: &'a Profile, index: u32) -> u64 {
        let id = &mut self.location_ids[index as usize];
        if *id == 0 {
            self.locations.push(&profile.locations[index as usize]);
            *id = self.locations.len() as u64;
        }
        *id
    }

    fn text(&mut self, text: impl Into<Cow<'a, str>>) -> i64 {
        self.strings.insert_full(text.into()).0 as i64
    }

    fn sample(
        &mut self,
        profile: &'a Profile,
        stack: &Stack,
        Part { request, attributes, sum }: Part,
        labelling: Labelling,
    ) -> pprof::Sample {
        let thread = &profile.threads[stack.thread as usize];
        let request = request.map(|index| &profile.requests[index as usize]);
        self.context_keys.extend(request.iter().flat_map(|it| &it.context).map(|(key, _)| &**key));
        let attributes = profile.attributes.get(attributes);
        let texts = text_labels(profile, stack, request, attributes, labelling);
        let mut label = Vec::from_iter(texts.map(|(key, text)| pprof::Label {
            key: self.text(key),
            text: self.text(text),
            number: 0,
        }));
        if let Labelling::All = labelling {
            let numbers = [(THREAD_ID, thread.id), (PROCESS_ID, thread.process)];
            label.extend(numbers.into_iter().filter(|(_, id)| id.0 != 0).map(|(key, id)| {
                pprof::Label { key: self.text(key), text: 0, number: id.0.into() }
            }));
            let count = sum.effective_count().filter(|_| profile.event.has_waits());
            label.extend(count.map(|count| pprof::Label {
                key: self.text(EFFECTIVE_COUNT),
                text: 0,
                number: count.into(),
            }));
        }
        pprof::Sample {
            location_id: stack.locations.iter().map(|it| self.location_id(profile, *it)).collect(),
            value: vec![signed(sum.count), signed(sum.weight)],
            label,
        }
    }

    fn location(&mut self, location: &'a Location, id: u64) -> pprof::Location {
        let (mapping_id, address) = match &location.native {
            Some((module, address)) => (self.modules.insert_full(module).0 as u64 + 2, *address),
            None => (1, 0),
        };
        let line = location.lines.iter().map(|line| pprof::Line {
            function_id: self.functions.insert_full((&line.function.name, &line.function.file)).0
                as u64
                + 1,
            line: line.number.into(),
        });
        pprof::Location { id, mapping_id, address, line: line.collect() }
    }
}
