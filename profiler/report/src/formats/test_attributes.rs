//! Checks that the formats store the attributes of samples without knowing their keys.

use std::collections::BTreeMap;

use jprof_model::{
    attributes::{Attributes, MAX_ATTRIBUTES, MAX_VALUE_BYTES},
    events::Event,
    examples::{PERIOD, add, empty, varied},
    samples::{Batch, Labels, Sink},
};
use jprof_proto::{otlp::ExportRequest, pprof};
use prost::Message;

use super::{
    otlp,
    pyroscope::push_requests,
    tests::{collapsed, gunzipped, read, read_as, written},
};
use crate::{
    examples::profiles,
    filter::{Criteria, Filter},
    profile::Totals,
};

/// Returns a batch of every event, in which most samples have attributes with awkward text.
pub fn with_attributes() -> Batch {
    let keys = Vec::from_iter((0..MAX_ATTRIBUTES).map(|number| format!("key {number}")));
    let long = "x".repeat(MAX_VALUE_BYTES);
    let sets = [
        Attributes::new([("peer", "[::1]:5432"), ("file", "/tmp/größe 😀;a=\"b\"\n\0\x1b[2J")]),
        // These keys are also the names of other labels, and of a key of the logging context.
        Attributes::new(
            ["state", "thread_name", "pid", "trace_id", "tenant"].map(|it| (it, "lock")),
        ),
        Attributes::new([("jprof.a=b\n😀", " ")]),
        Attributes::new(keys.iter().map(|key| (&**key, &*long))),
        Attributes::new([]),
    ];
    let mut batch = varied();
    for (sample, attributes) in batch.samples.iter_mut().zip(sets.iter().cycle()) {
        sample.attributes = batch.table.attributes.intern(attributes);
    }
    batch
}

/// Adds up the weights by event, thread, request and attributes.
fn weights(batches: &[Batch]) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::new();
    for Batch { samples, table, .. } in batches {
        for sample in samples {
            let thread = &table.threads[sample.thread as usize].name;
            let request = table.request(sample.request);
            let attributes = table.attributes.get(sample.attributes);
            let key = format!("{:?} {thread} {request:?} {attributes:?}", sample.event);
            *weights.entry(key).or_default() += sample.weight;
        }
    }
    weights
}

/// Returns a batch with one sample of the same stack for each peer. An empty text is no peer.
fn with_peers(peers: &[&str]) -> Batch {
    let mut batch = empty(&[Event::CPU]);
    for peer in peers {
        let id = batch.table.attributes.intern(&Attributes::new([("peer", *peer)]));
        add(&mut batch, Event::CPU, "main", "a.B.run", 0).attributes = id;
    }
    batch
}

#[test]
fn attributes_survive_jfr_and_pprof_and_conversion_between_them() {
    for formats in [["jfr", "pprof"], ["pprof", "jfr"]] {
        let mut batches = vec![with_attributes()];
        for format in formats {
            let (back, notices) = read_as(&[], &written(format, &batches)).unwrap();
            assert_eq!(weights(&back), weights(&[with_attributes()]), "{format} of {formats:?}");
            assert_eq!(notices, "");
            batches = back;
        }
    }
}

#[test]
fn attributes_survive_the_page() {
    let mut batch = with_attributes();
    // The page does not give back the ids of requests.
    batch.samples.iter_mut().for_each(|sample| sample.request = None);
    let batches = [batch];
    assert_eq!(weights(&read(&written("html", &batches))), weights(&batches));
}

#[test]
fn batches_that_give_the_same_attributes_different_ids_merge_correctly() {
    let batches = [with_peers(&["a", "b", ""]), with_peers(&[""]), with_peers(&["b", "b", "c"])];
    for format in ["jfr", "pprof", "html"] {
        assert_eq!(weights(&read(&written(format, &batches))), weights(&batches), "{format}");
    }
}

#[test]
fn attributes_survive_a_filter() {
    let mut batch = with_peers(&["a", "b"]);
    batch.samples[1].time += 1_000_000_000;
    let criteria = Criteria { from: "0.5".parse().ok(), ..Criteria::default() };
    assert!(Filter::new(criteria).apply(&mut batch));
    assert_eq!(weights(&read(&written("jfr", &[batch]))), weights(&[with_peers(&["b"])]));
}

#[test]
fn totals_and_formats_that_hold_no_attributes_merge_the_samples() {
    let batch = with_peers(&["a", "b", ""]);
    let mut totals = Totals::default();
    totals.add(&batch);
    let profile = totals.finish().remove(0);
    assert!(profile.attributes.is_empty() && profile.stacks[0].parts.is_empty());
    assert_eq!((profile.stacks.len(), profile.stacks[0].sum.weight), (1, 3 * PERIOD));
    assert_eq!(collapsed(&[batch]), "a.B.run 3\n");
}

#[test]
fn a_jfr_chunk_declares_attributes_only_if_a_sample_has_some() {
    let mut batch = with_peers(&["a", ""]);
    let mentions_attributes =
        |batch: Batch| String::from_utf8_lossy(&written("jfr", &[batch])).contains("ttributes");
    assert!(mentions_attributes(batch.clone()));
    batch.samples.remove(0);
    assert_eq!(written("jfr", &[batch.clone()]), written("jfr", &[with_peers(&[""])]));
    assert!(!mentions_attributes(batch));
}

#[test]
fn other_tools_pprof_labels_are_left_out_and_do_not_become_attributes() {
    let bytes = gunzipped(&written("pprof", &[with_peers(&["a", "b"])]));
    let mut file = pprof::Profile::decode(&*bytes).unwrap();
    *file.string_table.iter_mut().find(|it| *it == "jprof.peer").unwrap() = "peer".into();
    let (back, notices) = read_as(&[], &file.encode_to_vec()).unwrap();
    assert!(notices.contains("has labels that are left out: peer"), "{notices}");
    assert!(back[0].table.attributes.is_empty());
    assert_eq!(back[0].samples.len(), 1);
}

#[test]
fn otlp_has_the_attributes_of_a_profile_unless_they_were_dropped() {
    let mut profile = profiles(&[with_peers(&["a\n😀", "b", "b", ""])]).remove(0);
    let exported = |profile: &_| {
        let body = push_requests(profile, &Labels::new(), false, 0, otlp::encode).remove(0);
        let request = ExportRequest::decode(&*gunzipped(&body)).unwrap();
        let tables = request.dictionary.unwrap();
        let spell = |index: &i32| {
            let attribute = &tables.attributes[*index as usize];
            let value = attribute.value.clone().unwrap().text.unwrap();
            format!("{}={value} ", tables.strings[attribute.key as usize])
        };
        let samples = &request.resource_profiles[0].scope_profiles[0].profiles[0].samples;
        Vec::from_iter(samples.iter().map(|sample| {
            format!(
                "{}{}",
                String::from_iter(sample.attributes.iter().map(spell)),
                sample.values[0]
            )
        }))
    };
    assert_eq!(exported(&profile), ["jprof.peer=a\n😀 1", "jprof.peer=b 2", "1"]);
    profile.drop_attributes();
    assert_eq!(exported(&profile), ["4"]);
}
