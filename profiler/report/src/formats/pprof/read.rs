//! Reads pprof. Samples are decoded one at a time, because all of them together could take forty
//! times the file's size in memory.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    io::{BufRead, Read},
    sync::Arc,
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use jprof_model::{
    Pid,
    attributes::{Attributes, AttributesId},
    events::Event,
    frames::{Function, Kind, Line, Location, Module, Thread, UNKNOWN_CODE},
    request::{MAX_CONTEXT_KEYS, ROUTE, Request, SPAN_ID, SPAN_NAME, SpanId, TRACE_ID, TraceId},
    samples::{Batch, Sample, Sampling},
    state::State,
    text::short_name,
};
use jprof_proto::pprof;
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};

use super::{
    ATTRIBUTE_PREFIX, CONTEXT_COMMENT, EFFECTIVE_COUNT, JVM_MAPPING, PROCESS_ID, STATE, THREAD_ID,
    THREAD_NAME,
    columns::{self, Column},
    context_label,
};
use crate::{
    formats::{
        Limited, ReadError, Reading, guess,
        reading::{TableBuilder, check_depth},
        remarks::Remarks,
    },
    profile::{Sum, usual_weight},
};

const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_FIELD_BYTES: usize = 4 << 20;
const MAX_REMARKS: usize = 1 << 16;
const MAX_CONTEXT_COMMENTS: usize = 64;
/// No label of the logging context or of an attribute has a longer name.
const MAX_KEY_BYTES: usize = 128;
const SAMPLE_FIELD: u32 = 2;
const STRING_FIELD: u32 = 6;
const LAST_FIELD: u32 = 15;
/// One byte of the file decodes to at most this many bytes in memory.
const DECODED_SIZE: usize = 8;

/// Splits off the next protobuf field. Returns its number, all its bytes, and its content if it is
/// length-delimited.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, &'a [u8], &'a [u8]), ReadError> {
    let all = *bytes;
    let unknown_field = || ReadError::damaged("it has a field that pprof does not define");
    let (number, wire_type) =
        decode_key(bytes).ok().filter(|it| it.0 <= LAST_FIELD).ok_or_else(unknown_field)?;
    let length = match (wire_type, decode_varint(bytes)) {
        (WireType::Varint | WireType::LengthDelimited, Err(_)) => return Err(ReadError::Cut),
        (WireType::Varint, _) => 0,
        (WireType::LengthDelimited, Ok(length)) if length <= MAX_FIELD_BYTES as u64 => {
            length as usize
        }
        (WireType::LengthDelimited, _) => {
            return Err(ReadError::PastLimit("a sample or a name has over 4 MiB"));
        }
        _ => return Err(unknown_field()),
    };
    let content = bytes.split_off(..length).ok_or(ReadError::Cut)?;
    Ok((number, &all[..all.len() - bytes.len()], content))
}

/// Protobuf has no magic number, so this checks that the first bytes parse as pprof's fields. Text
/// can pass for a few fields too, but it has no bytes below a tab.
pub fn recognises(mut head: &[u8]) -> bool {
    let is_binary = head.iter().any(|byte| *byte < b'\t');
    while !head.is_empty() {
        if let Err(error) = next_field(&mut head) {
            return is_binary && matches!(error, ReadError::Cut);
        }
    }
    is_binary
}

pub fn read(source: &mut dyn BufRead, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    let mut table = TableBuilder::default();
    let too_large = || ReadError::PastLimit("it has over 512 MiB of pprof");
    Limited::new(source, MAX_FILE_BYTES, too_large).read_to_end(&mut bytes)?;
    let damaged = |error: prost::DecodeError| ReadError::Damaged(error.to_string());
    let mut file = pprof::Profile::default();
    let mut samples = Vec::new();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let (number, all, content) = next_field(&mut rest)?;
        if number == SAMPLE_FIELD {
            table.charge(0)?;
            samples.push(content);
        } else {
            table.charge(if number == STRING_FIELD {
                all.len()
            } else {
                all.len() * DECODED_SIZE
            })?;
            file.merge(all).map_err(damaged)?;
        }
    }
    let mut reader = Reader::new(&file, table);
    let columns = columns::find(&file, &mut reading.notices)?;
    for sample in samples {
        reader.add(&pprof::Sample::decode(sample).map_err(damaged)?, &columns)?;
    }
    if !reader.other_labels.is_empty() {
        let names = Vec::from_iter(reader.other_labels.iter().take(8).map(|it| short_name(it)));
        reading.notices.push(format!("has labels that are left out: {}", names.join(", ")));
    }
    let mut batch = reader.finish(&columns);
    reading.notices.extend(columns::derive_cpu_counts(&mut batch, &columns));
    reading.deliver(batch)
}

type NamedFunction = (Arc<Function>, Kind);

/// Samples that agree in all of these are added up.
#[derive(PartialEq, Eq, Hash)]
struct SampleKey {
    event: Event,
    thread: u32,
    stack: u32,
    request: Option<u32>,
    attributes: Option<AttributesId>,
    state: Option<State>,
}

/// The first three maps hold what the file stores under each id, and its converted form once it has
/// been used.
struct Reader<'a> {
    file: &'a pprof::Profile,
    locations: HashMap<u64, (&'a pprof::Location, Option<u32>)>,
    functions: HashMap<u64, (&'a pprof::Function, Option<NamedFunction>)>,
    mappings: HashMap<u64, (&'a pprof::Mapping, Option<Arc<Module>>)>,
    /// The key is the index of the thread's name, the thread id and the process id.
    threads: HashMap<[i64; 3], u32>,
    table: TableBuilder,
    sums: IndexMap<SampleKey, Sum, RandomState>,
    /// The keys of the logging context, by the names of their labels.
    context_keys: HashMap<Cow<'a, str>, Arc<str>>,
    label_keys: BTreeSet<i64>,
    other_labels: Vec<&'a str>,
}

pub(super) fn text(file: &pprof::Profile, index: i64) -> Result<&str, ReadError> {
    let found = usize::try_from(index).ok().and_then(|index| file.string_table.get(index));
    found.map(String::as_str).ok_or_else(|| ReadError::damaged("it refers to a text that it lacks"))
}

impl<'a> Reader<'a> {
    fn new(file: &'a pprof::Profile, table: TableBuilder) -> Self {
        let keys = file
            .comment
            .iter()
            .filter_map(|it| text(file, *it).ok()?.strip_prefix(CONTEXT_COMMENT));
        // Releases without routes gave a key named `route` no prefix, so their files lack that label.
        let label = |key: &'a str| match context_label(key) {
            label if key == ROUTE && file.string_table.iter().all(|it| *it != label) => key.into(),
            label => label,
        };
        Self {
            context_keys: keys
                .take(MAX_CONTEXT_COMMENTS)
                .map(|key| (label(key), key.into()))
                .collect(),
            locations: file.location.iter().map(|it| (it.id, (it, None))).collect(),
            functions: file.function.iter().map(|it| (it.id, (it, None))).collect(),
            mappings: file.mapping.iter().map(|it| (it.id, (it, None))).collect(),
            file,
            table,
            threads: HashMap::default(),
            sums: IndexMap::default(),
            label_keys: BTreeSet::new(),
            other_labels: Vec::new(),
        }
    }

    fn add(&mut self, sample: &pprof::Sample, columns: &[Column]) -> Result<(), ReadError> {
        check_depth(sample.location_id.len())?;
        let locations = sample
            .location_id
            .iter()
            .map(|id| self.location(*id))
            .collect::<Result<Vec<_>, _>>()?;
        let (thread, stack) = (self.thread(&sample.label)?, self.table.stack(&locations)?);
        let value = |place: usize| {
            let value = sample
                .value
                .get(place)
                .ok_or_else(|| ReadError::damaged("a sample lacks a value"))?;
            u64::try_from(*value).map_err(|_| ReadError::Unsuitable("it has negative values, as a difference does; give the profiles that it was made from".into()))
        };
        let state = sample.label.iter().find_map(|label| self.state(label));
        let request = self.request(&sample.label)?;
        let attributes = self.attributes(&sample.label)?;
        let is_effective_count = |label: &&pprof::Label| {
            label.number > 0 && text(self.file, label.key).is_ok_and(|key| key == EFFECTIVE_COUNT)
        };
        let effective_count = sample.label.iter().find(is_effective_count).map(|it| it.number);
        for column in columns {
            let state = state.filter(|_| column.event.has_states());
            let count = column.count.map_or(Ok(0), value)?;
            let weight = match column.weight {
                Some((place, factor)) => value(place)?.saturating_mul(factor),
                None => count.saturating_mul(usual_weight(column.event.unit, column.period)),
            };
            if (count, weight) != (0, 0) {
                let variance =
                    effective_count.map_or(0.0, |it| (weight as f64).powi(2) / it as f64);
                let key =
                    SampleKey { event: column.event, thread, stack, request, attributes, state };
                *self.sums.entry(key).or_default() += Sum { count, weight, variance };
            }
        }
        Ok(())
    }

    /// Returns the state that a label holds. Other tools have a label called `state` too, with
    /// other values.
    fn state(&self, label: &pprof::Label) -> Option<State> {
        let [key, value] =
            [label.key, label.text].map(|it| text(self.file, it).unwrap_or_default());
        State::ALL.into_iter().find(|state| (key, value) == (STATE, state.name()))
    }

    /// Returns the key and the value of the attribute that a label holds, if it holds one.
    fn attribute(&self, label: &pprof::Label) -> Option<(&'a str, &'a str)> {
        let name = text(self.file, label.key).ok()?;
        let key = name.strip_prefix(ATTRIBUTE_PREFIX)?;
        // Users choose the keys of the logging context, so one of those can have the prefix too.
        if label.text == 0 || name.len() > MAX_KEY_BYTES || self.context_keys.contains_key(name) {
            return None;
        }
        Some((key, text(self.file, label.text).ok()?))
    }

    fn attributes(&mut self, labels: &[pprof::Label]) -> Result<Option<AttributesId>, ReadError> {
        let attributes = Attributes::new(labels.iter().filter_map(|label| self.attribute(label)));
        // A sample without attributes must not count towards the table's limit.
        if attributes == Attributes::default() {
            return Ok(None);
        }
        self.table.attributes(&attributes)
    }

    fn request(&mut self, labels: &[pprof::Label]) -> Result<Option<u32>, ReadError> {
        let [mut trace, mut span, mut name, mut route] = [""; 4];
        let mut context = Vec::new();
        for label in labels.iter().filter(|label| label.text != 0) {
            let (key, value) = (text(self.file, label.key)?, text(self.file, label.text)?);
            match key {
                TRACE_ID => trace = value,
                SPAN_ID => span = value,
                SPAN_NAME => name = value,
                ROUTE if !self.context_keys.contains_key(ROUTE) => route = value,
                _ if key.len() > MAX_KEY_BYTES || context.len() == MAX_CONTEXT_KEYS => {}
                _ => context
                    .extend(self.context_keys.get(key).map(|key| (key.clone(), value.into()))),
            }
        }
        if [trace, span, name, route] == [""; 4] && context.is_empty() {
            return Ok(None);
        }
        self.table.request(Request {
            trace: TraceId::parse(trace).unwrap_or_default(),
            span: SpanId::parse(span).unwrap_or_default(),
            name: name.into(),
            route: route.into(),
            context: context.into(),
            ..Request::default()
        })
    }

    fn thread(&mut self, labels: &[pprof::Label]) -> Result<u32, ReadError> {
        let [mut name, mut id, mut process] = [0; 3];
        for label in labels {
            match text(self.file, label.key)? {
                THREAD_NAME | "thread" => name = label.text,
                THREAD_ID => id = label.number,
                PROCESS_ID => process = label.number,
                TRACE_ID | SPAN_ID | SPAN_NAME | ROUTE | EFFECTIVE_COUNT => {}
                key if key.len() <= MAX_KEY_BYTES && self.context_keys.contains_key(key) => {}
                _ if self.state(label).is_some() || self.attribute(label).is_some() => {}
                other => {
                    self.other_labels.extend(self.label_keys.insert(label.key).then_some(other))
                }
            }
        }
        if let Some(known) = self.threads.get(&[name, id, process]) {
            return Ok(*known);
        }
        let thread = Thread {
            process: Pid(process as u32),
            id: Pid(id as u32),
            name: text(self.file, name)?.into(),
        };
        Ok(*self.threads.entry([name, id, process]).or_insert(self.table.thread(thread)?))
    }

    fn location(&mut self, id: u64) -> Result<u32, ReadError> {
        let location = match self.locations.get(&id) {
            Some((_, Some(known))) => return Ok(*known),
            Some((location, None)) => *location,
            None => return Err(ReadError::damaged("it refers to a location that it lacks")),
        };
        let mut lines =
            location.line.iter().map(|line| self.line(line)).collect::<Result<Vec<_>, _>>()?;
        let is_java = location.address == 0 && lines.iter().any(|line| line.kind.is_java());
        let native =
            self.module(location.mapping_id)?.filter(|_| !is_java).map(|it| (it, location.address));
        let inlined = lines.len().saturating_sub(1);
        for (depth, line) in lines.iter_mut().enumerate() {
            line.kind = match line.kind {
                _ if native.is_some() => Kind::Native,
                Kind::Java if depth < inlined => Kind::Inlined,
                kind => kind,
            };
        }
        if lines.is_empty() {
            lines = match &native {
                Some((module, address)) => {
                    Location::named(format!("{}+{address:#x}", module.file_name()), Kind::Native)
                        .lines
                }
                None => Location::named(UNKNOWN_CODE, Kind::Marker).lines,
            };
        }
        let index = self.table.location(Location { lines, native })?;
        self.locations.insert(id, (location, Some(index)));
        Ok(index)
    }

    fn line(&mut self, line: &pprof::Line) -> Result<Line, ReadError> {
        let missing = || ReadError::damaged("it refers to a function that it lacks");
        let (stored, known) = self.functions.get_mut(&line.function_id).ok_or_else(missing)?;
        let (function, kind) = match known {
            Some(known) => known.clone(),
            None => {
                let (name, file) =
                    (text(self.file, stored.name)?, text(self.file, stored.filename)?);
                self.table.charge(name.len() + file.len())?;
                // Only a Java method has a source file here and a dot in its name.
                let (name, kind) = if !file.is_empty() && name.contains('.') {
                    (name, Kind::Java)
                } else {
                    guess::name_and_kind(name)
                };
                let function =
                    Function { name: name.into(), file: file.into(), ..Function::default() };
                known.insert((Arc::new(function), kind)).clone()
            }
        };
        Ok(Line { function, number: line.line.try_into().unwrap_or(0), kind })
    }

    fn module(&mut self, id: u64) -> Result<Option<Arc<Module>>, ReadError> {
        let Some((stored, known)) = self.mappings.get_mut(&id) else { return Ok(None) };
        let (path, build_id) =
            (text(self.file, stored.filename)?, text(self.file, stored.build_id)?);
        if known.is_none() && !["", JVM_MAPPING].contains(&path) {
            self.table.charge(path.len() + build_id.len())?;
            *known = Some(Arc::new(Module { path: path.into(), build_id: build_id.into() }));
        }
        Ok(known.clone())
    }

    fn finish(self, columns: &[Column]) -> Batch {
        let [time, length] =
            [self.file.time_nanos, self.file.duration_nanos].map(|it| it.max(0) as u64);
        let sample = |(key, sum): (SampleKey, Sum)| Sample {
            time,
            count: sum.count,
            effective_count: sum.effective_count().unwrap_or(0),
            weight: sum.weight,
            state: key.state,
            request: key.request,
            attributes: key.attributes,
            ..Sample::new(key.event, key.thread, key.stack)
        };
        let mut batch = Batch {
            range: time..time + length,
            events: columns.iter().map(|it| (it.event, Sampling::every(it.period))).collect(),
            table: self.table.finish(),
            samples: self.sums.into_iter().map(sample).collect(),
            ..Batch::default()
        };
        let mut remarks = Remarks::default();
        let comments = self.file.comment.iter().filter_map(|it| text(self.file, *it).ok());
        comments.take(MAX_REMARKS).for_each(|comment| remarks.read(comment));
        remarks.apply(&mut batch);
        guess::refine_kinds(&mut batch);
        batch
    }
}
