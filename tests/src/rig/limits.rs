//! Checks a push against the limits of a Pyroscope server with its default settings.

use std::{
    collections::{BTreeMap, HashSet},
    io::Read,
    time::{SystemTime, UNIX_EPOCH},
};

use flate2::read::GzDecoder;
use jprof_proto::{pprof, push};
use prost::Message;

type Labels = BTreeMap<String, String>;

/// Decodes a push, or returns the limit that it breaks. This also refuses what the real server
/// would accept and then silently truncate or drop.
pub fn check(body: &[u8]) -> Result<(Labels, pprof::Profile), &'static str> {
    let require = |is_met: bool, violation| if is_met { Ok(()) } else { Err(violation) };
    let request = push::Request::decode(body).or(Err("not a push request"))?;
    let [series] = &*request.series else { return Err("not one series") };
    let [sample] = &*series.samples else { return Err("not one profile") };
    let labels: Labels =
        series.labels.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
    require(
        labels.len() == series.labels.len() && labels.len() <= 30,
        "too many or repeated labels",
    )?;
    require(
        labels.contains_key("__name__") && labels.contains_key("service_name"),
        "a label is missing",
    )?;
    for (name, value) in &labels {
        require(is_valid_label(name, value), "a bad label")?;
    }

    let mut bytes = Vec::new();
    GzDecoder::new(&*sample.raw_profile).read_to_end(&mut bytes).or(Err("not gzip"))?;
    require(bytes.len() <= 2 << 20, "larger than the rate limiter's burst")?;
    let profile = pprof::Profile::decode(&*bytes).or(Err("not pprof, or not UTF-8"))?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    require((now - 3600..now + 600).contains(&(profile.time_nanos / 1_000_000_000)), "a bad time")?;
    require((1..=16_000).contains(&profile.sample.len()), "no samples, or too many")?;
    require(profile.string_table.iter().all(|text| text.len() <= 65_535), "a long string")?;
    let functions: HashSet<u64> = profile.function.iter().map(|it| it.id).collect();
    let is_named = |location: &&pprof::Location| {
        !location.line.is_empty()
            && location.line.iter().all(|it| functions.contains(&it.function_id))
    };
    let locations: HashSet<u64> =
        profile.location.iter().filter(is_named).map(|it| it.id).collect();
    require(!functions.contains(&0) && !locations.contains(&0), "an id of zero")?;
    for sample in &profile.sample {
        require(sample.value.len() == profile.sample_type.len(), "a wrong number of values")?;
        require(sample.value.iter().all(|value| *value >= 0), "a negative value")?;
        require(sample.value.iter().any(|value| *value != 0), "only zeroes")?;
        require(sample.location_id.len() <= 1000, "too deep")?;
        require(sample.location_id.iter().all(|id| locations.contains(id)), "a dangling location")?;
        require(sample.label.iter().all(|label| label.text != 0), "a numeric label")?;
        let text = |index: i64| &*profile.string_table[index as usize];
        for (name, value) in sample.label.iter().map(|it| (text(it.key), text(it.text))) {
            require(name != "trace_id", "a series for each trace")?;
            require(name != "span_id" || value.len() == 16, "a bad span id")?;
            require(
                is_valid_label(name, value) && !labels.contains_key(name),
                "a bad label on a sample",
            )?;
        }
    }
    Ok((labels, profile))
}

fn is_valid_label(name: &str, value: &str) -> bool {
    let is_portable = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    is_portable && name.len() <= 1024 && (1..=2048).contains(&value.len())
}
