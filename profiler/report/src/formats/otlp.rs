//! Encodes profiles as gzipped OTLP export requests.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_model::{
    events::{Unit, Waits},
    frames,
    request::{Request, SPAN_ID, TRACE_ID},
    samples::{Labels, SERVICE_NAME},
};
use jprof_proto::otlp::{
    Attribute, Dictionary, ExportRequest, Function, KeyValue, Line, Link, Location, Mapping,
    Profile, Resource, ResourceProfiles, Sample, Scope, ScopeProfiles, Stack, Value, ValueType,
};
use prost::Message;

use super::{
    pprof::write::{gzipped, signed, text_labels, unit_name},
    pyroscope::Piece,
};
use crate::profile::Part;

pub fn encode(
    &Piece { profile, name, stacks, labels, labelling, shift }: &Piece<'_>,
) -> (usize, Vec<u8>) {
    let event = profile.event;
    let period = profile.period.as_nanos() as u64;
    let mut tables = Tables::default();
    let weight = event.pyroscope.types[1];
    let unit = unit_name(event.unit);
    // An OTLP profile has one value for each sample. By convention CPU time is a count of samples.
    // Pyroscope names any other profile after the type of its period.
    let (sample_type, period_type, weight_of_one) = match (event.unit, event.waits) {
        (Unit::CpuTime, _) => (["samples", "count"], [weight, unit], period),
        (_, Waits::Locks) => ([weight, unit], [name, "count"], 1),
        _ => ([weight, unit], [name, unit], 1),
    };
    let mut locations = vec![0; profile.locations.len()];
    let mut samples = Vec::new();
    for stack in stacks {
        let location = |index: &u32| {
            let known = &mut locations[*index as usize];
            if *known == 0 {
                *known = tables.location(&profile.locations[*index as usize]);
            }
            *known
        };
        let frames = Stack { locations: stack.locations.iter().map(location).collect() };
        let frames = tables.stacks.index(frames);
        for Part { request, attributes, sum } in stack.all_parts() {
            let request = request.map(|index| &profile.requests[index as usize]);
            let linked = request.filter(|it| it.trace.is_known());
            let attributes = profile.attributes.get(attributes);
            let mut texts =
                Vec::from_iter(text_labels(profile, stack, request, attributes, labelling));
            texts.retain(|(key, _)| linked.is_none() || ![TRACE_ID, SPAN_ID].contains(&&**key));
            samples.push(Sample {
                stack: frames,
                attributes: texts.iter().map(|(key, text)| tables.attribute(key, text)).collect(),
                link: linked.map_or(0, |it| tables.links.index(link(it))),
                values: vec![signed(sum.weight.saturating_add(weight_of_one / 2) / weight_of_one)],
            });
        }
    }
    let [sample_type, period_type] = [sample_type, period_type].map(|names| {
        let [kind, unit] = names.map(|name| tables.strings.index(name.into()));
        Some(ValueType { kind, unit })
    });
    let profiles = vec![Profile {
        sample_type,
        samples,
        time_unix_nano: profile.coverage.start().unwrap_or(0) + shift,
        duration_nano: profile.coverage.duration().as_nanos() as u64,
        period_type,
        period: if event.is_periodic() { signed(period) } else { 1 },
    }];
    let request = ExportRequest {
        resource_profiles: vec![ResourceProfiles {
            resource: Some(resource(labels)),
            scope_profiles: vec![ScopeProfiles { scope: Some(scope()), profiles }],
        }],
        dictionary: Some(tables.finish()),
    };
    (request.encoded_len(), gzipped(&request))
}

/// Describes the service that has these labels.
pub(crate) fn resource(labels: &Labels) -> Resource {
    let attribute = |(key, text): (&String, &String)| KeyValue {
        key: if key == SERVICE_NAME { "service.name".into() } else { key.clone() },
        value: Some(Value::of_text(text)),
    };
    Resource { attributes: labels.iter().map(attribute).collect() }
}

pub(crate) fn scope() -> Scope {
    Scope { name: "jprof".into(), version: env!("CARGO_PKG_VERSION").into() }
}

fn link(request: &Request) -> Link {
    Link { trace_id: request.trace.0.into(), span_id: request.span.0.into() }
}

/// One table of OTLP's dictionary. The protocol requires its first entry to be empty.
struct Table<T>(IndexSet<T, RandomState>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self([T::default()].into_iter().collect())
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn entries(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Tables {
    strings: Table<String>,
    functions: Table<Function>,
    locations: Table<Location>,
    stacks: Table<Stack>,
    attributes: Table<Attribute>,
    links: Table<Link>,
}

impl Tables {
    fn location(&mut self, location: &frames::Location) -> i32 {
        let line = |line: &frames::Line| {
            let function = Function { name: self.strings.index(line.function.name.clone()) };
            Line { function: self.functions.index(function), line: line.number.into() }
        };
        let lines = location.lines.iter().map(line).collect();
        self.locations.index(Location { lines })
    }

    fn attribute(&mut self, key: &str, text: &str) -> i32 {
        let key = self.strings.index(key.into());
        self.attributes.index(Attribute { key, value: Some(Value::of_text(text)) })
    }

    fn finish(self) -> Dictionary {
        let mut links = self.links.entries();
        // Receivers demand ids of the full length even in the empty first link.
        links[0] = link(&Request::default());
        Dictionary {
            mappings: vec![Mapping {}],
            locations: self.locations.entries(),
            functions: self.functions.entries(),
            links,
            strings: self.strings.entries(),
            attributes: self.attributes.entries(),
            stacks: self.stacks.entries(),
        }
    }
}
