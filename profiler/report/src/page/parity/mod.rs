//! Checks the Rust side of each calculation that the page's scripts repeat.
//!
//! The page works out its figures in the browser, for whatever the reader selects, so it cannot call
//! this crate. `scripts.test.js` checks the scripts against the same `vectors.json`. A change to
//! either side alone therefore fails a test.

use std::{collections::BTreeMap, time::Duration};

use jprof_model::{
    events::Event,
    examples::{add, empty},
    frames::{Kind, Location},
    loss::{Loss, LossKind},
    request::{Request, TraceId},
    samples::Sample,
    text::{number, share},
};
use serde::Deserialize;

use super::data::THREAD_KIND;
use crate::{
    diff::Uncertainty,
    examples::profiles,
    filter::{Moment, Pattern, RequestId},
    summary::{functions::times, heading},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Vectors {
    numbers: Vec<(f64, String)>,
    /// Each entry has a part, the whole, and the share with one decimal.
    shares: Vec<(u64, u64, String)>,
    bytes: Vec<(u64, String)>,
    /// Each entry has a text and its nanoseconds, or `None` if the text must be refused.
    offsets: Vec<(String, Option<u64>)>,
    trace_ids: TraceIds,
    /// Each entry has a regular expression, a name, and whether the two match.
    patterns: Vec<(String, String, bool)>,
    java_kinds: Vec<String>,
    /// The kind of each frame that the stacks in `method_times` use.
    frame_kinds: BTreeMap<String, String>,
    method_times: Vec<MethodTimes>,
    /// All of `changes` are judged with these figures.
    uncertainty: Uncertainty,
    changes: Vec<Change>,
    /// The samples and the losses are clipped to this start and end.
    range: (u64, u64),
    clipped_samples: Vec<ClippedSample>,
    clipped_losses: Vec<ClippedLoss>,
}

#[derive(Deserialize)]
struct TraceIds {
    id: String,
    spellings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MethodTimes {
    checks: String,
    event: String,
    has_states: bool,
    /// The weight of each stack. A stack's frames run from the root, with semicolons between them.
    stacks: BTreeMap<String, u64>,
    self_and_total: BTreeMap<String, [u64; 2]>,
}

/// Each pair has the figure before and the figure after.
#[derive(Deserialize)]
struct Change {
    amounts: [f64; 2],
    variances: [f64; 2],
    margin: f64,
    verdict: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClippedSample {
    start: u64,
    duration: u64,
    weight: u64,
    count: u64,
    /// The weight and the count that are left.
    in_range: [u64; 2],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClippedLoss {
    start: u64,
    end: u64,
    samples: u64,
    /// The number of lost samples that are left.
    in_range: u64,
}

fn vectors() -> Vectors {
    serde_json::from_str(include_str!("vectors.json")).unwrap()
}

#[test]
fn numbers_shares_and_bytes_are_formatted_as_on_the_page() {
    let vectors = vectors();
    for (value, text) in vectors.numbers {
        assert_eq!(number(value), text);
    }
    for (part, whole, text) in vectors.shares {
        assert_eq!(share(part, whole), text);
    }
    let mut profile = profiles(&[empty(&[Event::ALLOC])]).remove(0);
    for (bytes, text) in vectors.bytes {
        profile.total.weight = bytes;
        assert!(heading(&profile).contains(&format!(", {text} ")), "{}", heading(&profile));
    }
}

#[test]
fn an_offset_is_parsed_as_on_the_page() {
    for (text, nanos) in vectors().offsets {
        let expected = nanos.map(|nanos| Moment::Offset(Duration::from_nanos(nanos)));
        assert_eq!(text.parse().ok(), expected, "{text}");
    }
}

#[test]
fn a_trace_id_is_recognised_as_on_the_page() {
    let TraceIds { id, spellings } = vectors().trace_ids;
    let request = Request { trace: TraceId::parse(&id).unwrap(), ..Request::default() };
    for text in spellings {
        assert!(text.parse::<RequestId>().unwrap().is_of(&request), "{text}");
    }
}

#[test]
fn a_regular_expression_matches_what_it_matches_on_the_page() {
    for (pattern, name, is_match) in vectors().patterns {
        assert_eq!(pattern.parse::<Pattern>().unwrap().is_in(&name), is_match, "{pattern} {name}");
    }
}

#[test]
fn self_and_total_weights_are_those_of_the_page() {
    let Vectors { java_kinds, frame_kinds, method_times, .. } = vectors();
    let is_java = Kind::ALL.into_iter().filter(|kind| kind.is_java());
    assert_eq!(Vec::from_iter(is_java.map(Kind::name)), java_kinds);
    for case in method_times {
        let event = Event::named(&case.event).unwrap();
        assert_eq!(event.has_states(), case.has_states);
        let mut batch = empty(&[event]);
        for (stack, weight) in &case.stacks {
            // Only the page gives a thread a frame of its own.
            let frames = stack.split(';').filter(|name| frame_kinds[*name] != THREAD_KIND);
            add(&mut batch, event, "main", &Vec::from_iter(frames).join(" "), 0).weight = *weight;
        }
        for location in &mut batch.table.locations {
            let name = location.lines[0].function.name.clone();
            let kind = Kind::ALL.into_iter().find(|kind| kind.name() == frame_kinds[&name]);
            *location = Location::named(name, kind.unwrap());
        }
        let profile = profiles(&[batch]).remove(0);
        let found = times(&profile)
            .into_iter()
            .map(|(name, times)| (name.to_owned(), [times.own.weight, times.total.weight]));
        assert_eq!(BTreeMap::from_iter(found), case.self_and_total, "{}", case.checks);
    }
}

#[test]
fn a_change_has_the_margin_and_the_verdict_of_the_page() {
    let Vectors { uncertainty, changes, .. } = vectors();
    for Change { amounts: [before, after], variances, margin, verdict } in changes {
        assert_eq!(uncertainty.margin(variances), margin);
        assert_eq!(format!("{:?}", uncertainty.verdict(after - before, margin)), verdict);
    }
}

#[test]
fn a_sample_is_clipped_to_a_range_as_on_the_page() {
    let Vectors { range: (from, to), clipped_samples, .. } = vectors();
    for ClippedSample { start, duration, weight, count, in_range } in clipped_samples {
        let mut sample =
            Sample { time: start, duration, weight, count, ..Sample::new(Event::WALL, 0, 0) };
        let found = if sample.clip(&(from..to)) { [sample.weight, sample.count] } else { [0, 0] };
        assert_eq!(found, in_range, "{duration} from {start}");
    }
}

#[test]
fn a_loss_is_clipped_to_a_range_as_on_the_page() {
    let Vectors { range: (from, to), clipped_losses, .. } = vectors();
    for ClippedLoss { start, end, samples, in_range } in clipped_losses {
        let mut loss = Loss { range: start..end, event: None, samples, kind: LossKind::Samples };
        let found = if loss.clip(&(from..to)) { loss.samples } else { 0 };
        assert_eq!(found, in_range, "{start} to {end}");
    }
}
