//! Decodes an OTLP export as strictly as the protocol allows, and names its parts as Pyroscope
//! would.

use std::{collections::BTreeMap, io::Read, time::Duration};

use flate2::read::GzDecoder;
use jprof_proto::otlp::{self, Dictionary, ExportRequest};
use prost::Message;

use super::Push;
use crate::{Frame, Profile, Sample};

pub fn parse(
    target: &str,
    headers: BTreeMap<String, String>,
    body: &[u8],
) -> Result<Push, &'static str> {
    let header = |name| headers.get(name).map(String::as_str);
    if (header("content-type"), header("content-encoding"))
        != (Some("application/x-protobuf"), Some("gzip"))
    {
        return Err("a wrong content type or encoding");
    }
    let mut bytes = Vec::new();
    GzDecoder::new(body).read_to_end(&mut bytes).or(Err("not gzip"))?;
    let request = ExportRequest::decode(&*bytes).or(Err("not an export"))?;
    let (tables, [resource]) =
        (request.dictionary.ok_or("no dictionary")?, &*request.resource_profiles)
    else {
        return Err("not one resource");
    };
    if !begins_empty(&tables) {
        return Err("a table does not begin with an empty entry");
    }
    let [profile] = &*resource.scope_profiles[0].profiles else { return Err("not one profile") };
    let text = |index: i32| tables.strings[index as usize].clone();
    let type_name = |it: &Option<otlp::ValueType>| {
        it.as_ref().map(|it| format!("{}:{}", text(it.kind), text(it.unit)))
    };
    let kind = [type_name(&profile.sample_type), type_name(&profile.period_type)]
        .map(Option::unwrap_or_default)
        .join(":");
    let unit_weight = if kind.starts_with("samples:count") { profile.period } else { 1 };
    let attributes = resource.resource.iter().flat_map(|it| &it.attributes);
    Ok(Push {
        target: target.into(),
        labels: attributes
            .map(|it| (it.key.replace("service.name", "service_name"), value(&it.value)))
            .collect(),
        profile_types: vec![kind],
        start: Duration::from_nanos(profile.time_unix_nano),
        duration: Duration::from_nanos(profile.duration_nano),
        profile: Profile {
            samples: profile
                .samples
                .iter()
                .map(|it| sample(it, unit_weight, &tables))
                .collect::<Result<_, _>>()?,
        },
        headers,
    })
}

fn value(value: &Option<otlp::Value>) -> String {
    value.as_ref().and_then(|it| it.text.clone()).unwrap_or_default()
}

fn begins_empty(tables: &Dictionary) -> bool {
    fn is_empty<T: Default + PartialEq>(table: &[T]) -> bool {
        table.first() == Some(&T::default())
    }
    let no_link = otlp::Link { trace_id: vec![0; 16], span_id: vec![0; 8] };
    is_empty(&tables.mappings)
        && is_empty(&tables.locations)
        && is_empty(&tables.functions)
        && is_empty(&tables.strings)
        && is_empty(&tables.attributes)
        && is_empty(&tables.stacks)
        && tables.links.first() == Some(&no_link)
}

fn sample(
    sample: &otlp::Sample,
    unit_weight: i64,
    tables: &Dictionary,
) -> Result<Sample, &'static str> {
    let [amount] = *sample.values else { return Err("not one value") };
    let text = |index: i32| tables.strings[index as usize].clone();
    let attributes = sample.attributes.iter().map(|it| &tables.attributes[*it as usize]);
    let mut labels = BTreeMap::from_iter(attributes.map(|it| (text(it.key), value(&it.value))));
    if let Some(link) = tables.links.get(sample.link as usize).filter(|_| sample.link != 0) {
        let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        labels.extend([
            ("trace_id".into(), hex(&link.trace_id)),
            ("span_id".into(), hex(&link.span_id)),
        ]);
    }
    let lines = tables.stacks[sample.stack as usize]
        .locations
        .iter()
        .flat_map(|it| &tables.locations[*it as usize].lines);
    let frame = |line: &otlp::Line| Frame {
        name: text(tables.functions[line.function as usize].name),
        line: line.line,
        ..Frame::default()
    };
    Ok(Sample {
        frames: lines.rev().map(frame).collect(),
        count: 1,
        weight: (amount * unit_weight) as u64,
        labels,
        ..Sample::default()
    })
}
