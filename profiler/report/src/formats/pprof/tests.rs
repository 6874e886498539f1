//! Tests the reading of profiles as Pyroscope exports them.

use jprof_model::{events::Event, examples::SECOND};
use jprof_proto::pprof;
use prost::Message;

use crate::{
    examples::profiles,
    formats::tests::{collapsed, read, read_as, written},
};

/// Builds a file with two samples, of `a.B.price` and `a.B.render`. Each of `types` is a name and a
/// unit.
fn exported(types: &[[&str; 2]], values: [&[i64]; 2]) -> Vec<u8> {
    let texts = ["", "a.B.price", "a.B.render", "cpu", "nanoseconds"];
    let value_type = |kind: usize| pprof::ValueType { kind: kind as i64, unit: kind as i64 + 1 };
    let sample = |(value, id): (&[i64], u64)| pprof::Sample {
        location_id: vec![id],
        value: value.into(),
        label: Vec::new(),
    };
    let location = |id| pprof::Location {
        id,
        line: vec![pprof::Line { function_id: id, line: 0 }],
        ..Default::default()
    };
    let file = pprof::Profile {
        sample_type: (0..types.len()).map(|it| value_type(texts.len() + 2 * it)).collect(),
        sample: values.into_iter().zip(1..).map(sample).collect(),
        location: [1, 2].map(location).into(),
        function: [1, 2].map(|id| pprof::Function { id, name: id as i64, filename: 0 }).into(),
        string_table: texts.iter().chain(types.as_flattened()).map(|it| it.to_string()).collect(),
        period_type: Some(value_type(3)),
        period: SECOND as i64,
        ..Default::default()
    };
    file.encode_to_vec()
}

#[test]
fn cpu_time_without_counts_converts_to_samples() {
    // The cases are sampled at 100 Hz, sampled at 19 Hz, and measured.
    for (times, counts) in [
        ([300_000_000, 100_000_000], [30, 10]),
        ([3 * 52_631_578, 2 * 52_631_578], [3, 2]),
        ([3_000_007, 1_000_003], [3, 1]),
    ] {
        let file = exported(&[["cpu", "nanoseconds"]], [&times[..1], &times[1..]]);
        let (back, notices) = read_as(&[], &file).unwrap();
        assert!(notices.contains("no count of samples"), "{notices}");
        let expected = format!("a.B.price {}\na.B.render {}\n", counts[0], counts[1]);
        assert_eq!(collapsed(&back), expected);
        let through_jfr = read(&written("jfr", &back));
        assert_eq!(collapsed(&through_jfr), expected);
        assert_eq!(profiles(&through_jfr)[0].total.weight as i64, times[0] + times[1]);
    }
}

#[test]
fn a_count_of_samples_is_not_weighed_by_the_placeholder_period() {
    let (back, notices) = read_as(&[], &exported(&[["samples", "count"]], [&[66], &[33]])).unwrap();
    assert_eq!(profiles(&back)[0].total.weight.div_ceil(1000), SECOND / 1000);
    assert!(notices.contains("assume the usual rate"), "{notices}");
}

#[test]
fn each_of_pyroscopes_types_for_java_is_read() {
    for (sample_type, event) in [
        (["alloc_in_new_tlab_bytes", "bytes"], Event::ALLOC),
        (["alloc_outside_tlab_bytes", "bytes"], Event::ALLOC),
        (["alloc_sample_bytes", "bytes"], Event::ALLOC),
        (["malloc_bytes", "bytes"], Event::NATIVE_ALLOC),
        (["delay", "nanoseconds"], Event::LOCK),
        (["wall", "nanoseconds"], Event::WALL),
        (["alloc_outside_tlab_objects", "count"], Event::UNKNOWN),
        (["contentions", "count"], Event::UNKNOWN),
        (["live", "count"], Event::UNKNOWN),
    ] {
        let back = profiles(&read(&exported(&[sample_type], [&[3000], &[1000]])));
        assert_eq!((back[0].event, back[0].total.weight), (event, 4000), "{sample_type:?}");
    }
}

#[test]
fn allocation_inside_and_outside_tlabs_adds_up() {
    let types = [
        ["alloc_in_new_tlab_objects", "count"],
        ["alloc_in_new_tlab_bytes", "bytes"],
        ["alloc_outside_tlab_objects", "count"],
        ["alloc_outside_tlab_bytes", "bytes"],
    ];
    let file = exported(&types, [&[1, 100, 2, 2000], &[4, 400, 0, 0]]);
    let (back, notices) = read_as(&[], &file).unwrap();
    let total = profiles(&back)[0].total;
    assert_eq!((total.count, total.weight, &*notices), (7, 2500, ""));
}
