//! Encodes profiles as Pyroscope's push requests, with frames spelled as its Java SDK spells them.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jprof_model::{
    events::Waits,
    frames::{FRAMES_LEFT_OUT, Function, Kind, Line, Location, Thread, ends, intern, names},
    loss::LossKind,
    samples::Labels,
};
use jprof_proto::push::{Label, Request, Sample as RawSample, Series};
use prost::Message;

use super::pprof::{write as pprof, write::Labelling};
use crate::profile::{Part, Profile, Stack, Sum, usual_weight};

/// The depth and the number of samples are the server's default limits. The server would cut a
/// deeper stack at the leaf end, which matters most, so jprof cuts out the middle first.
const MAX_DEPTH: usize = 1000;
const LEAF_END: usize = MAX_DEPTH / 2;
const MAX_SAMPLES: usize = 16_000;
/// The longest value of a label that Pyroscope takes.
pub const MAX_LABEL_VALUE_BYTES: usize = 2048;
/// This is half the burst size of the server's rate limiter, which never lets a larger profile
/// pass.
const MAX_BYTES: usize = 1 << 20;
/// The server keeps times in milliseconds, so this is the smallest shift that it notices.
const SHIFT_NANOS: u64 = 1_000_000;

/// The SDK leaves a mark where it removes the variable part of a class's name.
const MASKS: [(&str, &str); 3] =
    [("$$Lambda", "_"), ("/GeneratedMethodAccessor", "_"), ("$$EnhancerBySpringCGLIB", "$$_")];
/// The SDK also masks the names of these libraries, which are unpacked under a random name.
const UNPACKED: [&str; 3] =
    ["libzstd-jni-", "libamazonCorrettoCryptoProvider", "libasyncProfiler-"];

/// The one frame of the stack that stands for all samples that were lost.
const SAMPLES_LOST: &str = "[samples lost]";

/// The SDK reports waits for `java.util.concurrent` locks under this name, apart from waits for
/// monitors.
const PARKS: &str = "block";

/// What one request holds. OTLP may lead to Pyroscope too, so it has the same frames and limits.
pub struct Piece<'a> {
    pub profile: &'a Profile,
    /// The name of the kind of profile, such as `process_cpu`.
    pub name: &'static str,
    pub stacks: &'a [Stack],
    pub labels: &'a Labels,
    pub labelling: Labelling,
    /// Nanoseconds to add to the profile's start. Otherwise the server could take pieces with the
    /// same labels and time for copies of each other.
    pub shift: u64,
}

/// Encodes a piece. Returns its size before compression, and the body of the request.
pub type EncodePiece = fn(&Piece<'_>) -> (usize, Vec<u8>);

/// Returns the bodies of the requests for a profile. Each request holds one piece, because a failed
/// request with several may have been stored in part. `earlier_requests` counts the requests that
/// have already had the same labels and interval.
pub fn push_requests(
    profile: &Profile,
    labels: &Labels,
    by_thread: bool,
    earlier_requests: u64,
    encode: EncodePiece,
) -> Vec<Vec<u8>> {
    let mut profile = respelled(profile, by_thread);
    add_lost_samples(&mut profile);
    let stacks = std::mem::take(&mut profile.stacks);
    let is_park = |stack: &Stack| {
        let leaf = profile.lines(stack).next().filter(|_| profile.event.waits == Waits::Locks);
        leaf.is_some_and(|leaf| names::is_concurrent_lock(&leaf.function.name))
    };
    let (parks, others): (Vec<_>, Vec<_>) = stacks.into_iter().partition(is_park);
    let labelling = if by_thread { Labelling::ThreadName } else { Labelling::None };
    let mut requests = Vec::new();
    for (name, stacks) in [(profile.event.pyroscope.profile, others), (PARKS, parks)] {
        let mut parts = Vec::from_iter(stacks.chunks(MAX_SAMPLES));
        let mut shift = earlier_requests * SHIFT_NANOS;
        while let Some(stacks) = parts.pop() {
            let (bytes, body) =
                encode(&Piece { profile: &profile, name, stacks, labels, labelling, shift });
            if bytes > MAX_BYTES && stacks.len() > 1 {
                parts.extend(stacks.chunks(stacks.len().div_ceil(2)));
            } else {
                requests.push(body);
                shift += SHIFT_NANOS;
            }
        }
    }
    requests
}

pub fn encode(
    &Piece { profile, name, stacks, labels, labelling, shift }: &Piece<'_>,
) -> (usize, Vec<u8>) {
    let period_type = (profile.event.waits == Waits::Locks).then_some([name, "count"]);
    let mut message =
        pprof::message(profile, profile.event.pyroscope.types, period_type, stacks, labelling);
    message.time_nanos += shift as i64;
    let fixed = [("__name__", name), ("__delta__", "false")];
    let labels = fixed.into_iter().chain(labels.iter().map(|(name, value)| (&**name, &**value)));
    let series = Series {
        labels: labels
            .map(|(name, value)| Label { name: name.into(), value: value.into() })
            .collect(),
        samples: vec![RawSample { raw_profile: pprof::gzipped(&message) }],
    };
    (message.encoded_len(), Request { series: vec![series] }.encode_to_vec())
}

/// Adds one stack for the samples that were lost, since a server shows nothing but stacks. It gets
/// the average weight for each lost sample, which for CPU time is exact.
fn add_lost_samples(profile: &mut Profile) {
    let count = profile.losses.count(LossKind::Samples);
    if count == 0 {
        return;
    }
    let usual = usual_weight(profile.event.unit, profile.period);
    let each = profile.total.weight.checked_div(profile.samples).unwrap_or(usual);
    profile.stacks.push(Stack {
        thread: profile.threads.len() as u32,
        locations: [profile.locations.len() as u32].into(),
        state: None,
        sum: Sum { count, weight: count.saturating_mul(each), variance: 0.0 },
        parts: Vec::new(),
    });
    profile.threads.push(Thread::named(""));
    profile.locations.push(Location::named(SAMPLES_LOST, Kind::Marker));
}

/// Returns the profile with the SDK's names, and with a location for each frame, inlined or not.
/// Stacks that have become equal are merged, and each has at most one part.
fn respelled(profile: &Profile, by_thread: bool) -> Profile {
    let mut locations: IndexSet<Location, RandomState> = IndexSet::default();
    let left_out = locations.insert_full(Location::named(FRAMES_LEFT_OUT, Kind::Marker)).0 as u32;
    let mut frames_of = |location: &Location| -> Vec<u32> {
        let frames = location.lines.iter().map(|line| {
            let function = Arc::new(Function { name: name(location, line), ..Function::default() });
            // All frames get the same kind, since the real one would only keep equal frames apart.
            Location {
                lines: vec![Line { function, number: line.number, kind: Kind::Marker }],
                native: None,
            }
        });
        frames.map(|frame| locations.insert_full(frame).0 as u32).collect()
    };
    let frames: Vec<Vec<u32>> = profile.locations.iter().map(&mut frames_of).collect();

    let mut merged: IndexMap<_, (u32, Sum), RandomState> = IndexMap::default();
    let mut requests = IndexSet::<_, RandomState>::default();
    for whole @ Stack { thread, locations, state, .. } in &profile.stacks {
        let mut stack: Vec<u32> =
            locations.iter().flat_map(|it| &frames[*it as usize]).copied().collect();
        ends::keep(&mut stack, left_out, [LEAF_END, MAX_DEPTH - LEAF_END - 1], MAX_DEPTH);
        let name = by_thread.then(|| &*profile.threads[*thread as usize].name);
        for Part { request, attributes, sum } in whole.all_parts() {
            let request = request.map(|it| intern(&mut requests, &profile.requests[it as usize]));
            let key = (name, *state, request, attributes, Box::<[u32]>::from(&*stack));
            merged.entry(key).or_insert((*thread, Sum::default())).1 += sum;
        }
    }
    let stacks = merged.into_iter().map(|(key, (thread, sum))| {
        let (_, state, request, attributes, locations) = key;
        let has_part = request.is_some() || attributes.is_some();
        let parts = Vec::from_iter(has_part.then_some(Part { request, attributes, sum }));
        Stack { thread, locations, state, sum, parts }
    });
    Profile {
        threads: profile.threads.clone(),
        locations: locations.into_iter().collect(),
        stacks: stacks.collect(),
        requests: requests.into_iter().collect(),
        attributes: profile.attributes.clone(),
        ..profile.overview()
    }
}

/// Spells a frame as the SDK does, with a dot between the class and the method. For a native
/// function, the library takes the place of the class.
fn name(location: &Location, line: &Line) -> String {
    let name = &line.function.name;
    match (line.kind, &location.native) {
        (Kind::Marker | Kind::Class, _) => name.clone(),
        (kind, _) if kind.is_java() => {
            let (class, method) = name.rsplit_once('.').unwrap_or_default();
            let class = class.replace('.', "/");
            let mask =
                MASKS.iter().find(|(ending, _)| class.ends_with(ending)).map_or("", |it| it.1);
            format!("{class}{mask}.{method}")
        }
        (_, Some((module, _))) => {
            let file = module.file_name();
            let stem = UNPACKED.iter().find(|stem| file.starts_with(*stem));
            let library = stem.map_or_else(|| file.to_owned(), |stem| format!("{stem}_.so"));
            // The offset is left out for a library without symbols, or each would be a function of
            // its own.
            if name.starts_with(file) { library } else { format!("{library}.{name}") }
        }
        _ => format!(".{name}"),
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, time::Duration};

    use jprof_model::{events::Event, frames::Module, loss::Loss};

    use super::*;
    use crate::formats::otlp;

    fn gunzipped<T: Message + Default>(packed: &[u8]) -> T {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
        T::decode(&*bytes).unwrap()
    }

    fn unpack(request: Vec<u8>) -> jprof_proto::pprof::Profile {
        gunzipped(&Request::decode(&*request).unwrap().series[0].samples[0].raw_profile)
    }

    fn pushed(locations: Vec<Location>, stacks: Vec<Vec<u32>>) -> Vec<jprof_proto::pprof::Profile> {
        let sum = Sum { count: 1, weight: 10, variance: 0.0 };
        let profile = Profile {
            threads: vec![Thread::named("main")],
            locations,
            stacks: stacks
                .into_iter()
                .map(|it| Stack {
                    thread: 0,
                    locations: it.into(),
                    state: None,
                    sum,
                    parts: Vec::new(),
                })
                .collect(),
            ..Profile::empty(Event::CPU, Duration::from_millis(10))
        };
        push_requests(&profile, &Labels::new(), false, 0, encode).into_iter().map(unpack).collect()
    }

    fn numbered(count: u32) -> Vec<Location> {
        (0..count).map(|number| Location::named(format!("a.B.m{number}"), Kind::C2)).collect()
    }

    #[test]
    fn frames_are_spelled_as_in_the_java_sdk() {
        let native = |path: &str, function: &str| {
            let module = Arc::new(Module { path: path.into(), build_id: String::new() });
            Location { native: Some((module, 1)), ..Location::named(function, Kind::Native) }
        };
        for (location, expected) in [
            (Location::named("java.util.HashMap.get", Kind::C1), "java/util/HashMap.get"),
            (Location::named("a.B$$Lambda.run", Kind::Inlined), "a/B$$Lambda_.run"),
            (
                Location::named("a.B$$EnhancerBySpringCGLIB.<init>", Kind::C2),
                "a/B$$EnhancerBySpringCGLIB$$_.<init>",
            ),
            (native("/jdk/libjvm.so", "Class::method"), "libjvm.so.Class::method"),
            (native("/tmp/libzstd-jni-1.5.6-493117.so", "ZSTD_free"), "libzstd-jni-_.so.ZSTD_free"),
            (Location::named("call_stub", Kind::Stub), ".call_stub"),
        ] {
            assert_eq!(name(&location, &location.lines[0]), expected);
        }
    }

    #[test]
    fn lost_samples_reach_both_kinds_of_server_as_a_stack() {
        let mut profile = Profile::empty(Event::CPU, Duration::from_millis(10));
        let loss = |samples, kind| Loss { range: 1..2, event: Some(Event::CPU), samples, kind };
        // Samples that have lost only their stacks are in the profile already.
        profile.losses.extend(&[loss(7, LossKind::Samples), loss(5, LossKind::Stacks)]);
        let request = |encode| push_requests(&profile, &Labels::new(), true, 0, encode).remove(0);

        let pushed = unpack(request(encode));
        assert_eq!(pushed.sample[0].value, [7, 70_000_000]);
        assert_eq!(pushed.string_table[pushed.function[0].name as usize], SAMPLES_LOST);
        let exported: jprof_proto::otlp::ExportRequest = gunzipped(&request(otlp::encode));
        let samples = &exported.resource_profiles[0].scope_profiles[0].profiles[0].samples;
        assert_eq!(samples[0].values, [7]);
        assert!(exported.dictionary.unwrap().strings.contains(&SAMPLES_LOST.into()));
    }

    #[test]
    fn profiles_that_share_a_series_and_an_interval_get_different_times() {
        let mut profile = Profile::empty(Event::CPU, Duration::from_millis(10));
        profile.losses.extend(&[Loss {
            range: 1..2,
            event: None,
            samples: 1,
            kind: LossKind::Samples,
        }]);
        let time = |earlier| {
            unpack(push_requests(&profile, &Labels::new(), false, earlier, encode).remove(0))
                .time_nanos
        };
        assert_eq!([0, 2].map(time), [0, 2_000_000]);
    }

    #[test]
    fn a_deep_stack_loses_its_middle() {
        let profile = &pushed(numbered(1500), vec![(0..1500).collect()])[0];
        let stack = &profile.sample[0].location_id;
        let name = |id: u64| {
            let function = profile.location[id as usize - 1].line[0].function_id;
            &*profile.string_table[profile.function[function as usize - 1].name as usize]
        };
        assert_eq!(
            (stack.len(), [0, 499, 500, 501, 999].map(|it| name(stack[it]))),
            (1000, ["a/B.m0", "a/B.m499", FRAMES_LEFT_OUT, "a/B.m1001", "a/B.m1499"])
        );
    }

    #[test]
    fn a_large_profile_is_split_and_nothing_is_lost() {
        let stacks = (0..20_000u32).map(|first| (first..first + 60).collect());
        let parts = pushed(numbered(20_060), stacks.collect());
        assert!(parts.iter().all(|part| part.sample.len() <= MAX_SAMPLES && part.encoded_len() <= MAX_BYTES + 8));
        assert_eq!(
            parts.iter().flat_map(|part| &part.sample).map(|it| it.value[0]).sum::<i64>(),
            20_000
        );
        let times: std::collections::HashSet<_> =
            parts.iter().map(|part| part.time_nanos).collect();
        assert!(parts.len() > 2 && times.len() == parts.len());
    }
}
