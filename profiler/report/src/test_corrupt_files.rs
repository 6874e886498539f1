//! Checks that a corrupt file of any format is either read or refused, and never causes a panic.

use base64::{Engine, engine::general_purpose::STANDARD};
use jprof_model::{
    events::Event,
    examples::{START, varied},
    samples::Sink,
};
use proptest::prelude::*;

use crate::{
    formats::{
        test_attributes::with_attributes,
        test_requests::with_calls,
        tests::{gunzipped, gzipped, only, read_as, written},
    },
    registry,
    summary::Summary,
};

/// Overwrites some bytes of a file, and passes whatever can still be read to the summary and to every
/// writer. None of them may panic.
fn survives(mut bytes: Vec<u8>, changes: Vec<(prop::sample::Index, u8, usize)>) {
    for (place, byte, length) in changes {
        let place = place.index(bytes.len());
        bytes[place..].iter_mut().take(length).for_each(|it| *it = byte);
    }
    let Ok((batches, _)) = read_as(&[], &bytes) else { return };
    let mut summary = Summary::default();
    batches.iter().for_each(|batch| summary.add(batch));
    summary.text(START, false);
    let is_small = batches
        .iter()
        .flat_map(|it| &it.samples)
        .all(|it| !(10_000..=20_000_000).contains(&it.count));
    for format in registry::ALL.into_iter().filter(|it| is_small || !it.keeps_time()) {
        written(format.name, &batches);
    }
}

fn changes() -> impl Strategy<Value = Vec<(prop::sample::Index, u8, usize)>> {
    let byte = prop_oneof![any::<u8>(), 0..8_u8, Just(0x7f), Just(0xff)];
    prop::collection::vec(
        (any::<prop::sample::Index>(), byte, prop_oneof![4 => Just(1), 1 => 2..10_usize]),
        1..4,
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn corrupt_jfr_is_read_or_refused(changes in changes()) {
        survives(written("jfr", &[varied()]), changes);
    }

    #[test]
    fn corrupt_pprof_is_read_or_refused(changes in changes()) {
        survives(gunzipped(&written("pprof", &[varied()])), changes);
    }

    #[test]
    fn corrupt_jfr_with_attributes_is_read_or_refused(changes in changes()) {
        survives(written("jfr", &[with_attributes()]), changes);
    }

    #[test]
    fn corrupt_jfr_with_responses_is_read_or_refused(changes in changes()) {
        survives(written("jfr", &[with_calls()]), changes);
    }

    #[test]
    fn corrupt_pprof_with_attributes_is_read_or_refused(changes in changes()) {
        survives(gunzipped(&written("pprof", &[with_attributes()])), changes);
    }

    #[test]
    fn corrupt_collapsed_text_is_read_or_refused(changes in changes()) {
        survives(written("collapsed", &[only(Event::CPU)]), changes);
    }

    #[test]
    fn a_corrupt_page_is_read_or_refused(changes in prop::collection::vec((any::<prop::sample::Index>(), b'0'..=b'9'), 1..4)) {
        let page = String::from_utf8(written("html", &[varied()])).unwrap();
        let packed = page.split_once("text/plain\">").unwrap().1.split_once('<').unwrap().0;
        let mut json = gunzipped(&STANDARD.decode(packed).unwrap());
        let digits = Vec::from_iter((0..json.len()).filter(|it| json[*it].is_ascii_digit()));
        changes.into_iter().for_each(|(place, digit)| json[*place.get(&digits)] = digit);
        survives(page.replace(packed, &STANDARD.encode(gzipped(&json))).into(), Vec::new());
    }

    #[test]
    fn a_corrupt_page_of_version_1_is_read_or_refused(numbers in prop::collection::vec(prop_oneof![9 => 0..3_u64, 1 => any::<u64>()], 0..24)) {
        let data = serde_json::json!({
            "heading": "1 samples in 1e30 s at 0.5 Hz, 1 s of CPU time", "quality": "", "unit": "", "stacks": numbers,
            "names": ["a.B.c", "[t]"], "files": [""], "threads": ["t", ""], "frames": [[0, 0, 1, "inlined"], [1, 0, 0, "marker"]],
        });
        let packed = STANDARD.encode(gzipped(data.to_string().as_bytes()));
        survives(format!(r#"<!doctype html><title>jprof<script id="data" type="text/plain">{packed}</script>"#).into(), Vec::new());
    }
}
