//! Limits the labels that a server gets for requests. A server makes a series for each value of
//! every label but the span's id, so each service may use only a fixed number of values.

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::request::{ContextValues, Request};
use jprof_report::{formats::context_label, profile::Profile};

use super::{Labels, label_value};

const MAX_NAMES: usize = 100;
const MAX_VALUES_PER_KEY: usize = 50;
/// The most distinct combinations of a span's name and its context values.
const MAX_COMBINATIONS: usize = 500;
/// This text replaces every value that is over a limit.
const OTHER: &str = "[other]";

/// The values that one service has used. An admitted value is never evicted, since series would
/// otherwise come and go without end.
#[derive(Default)]
pub struct RequestLabels {
    names: HashSet<Arc<str>>,
    values: HashMap<Arc<str>, HashSet<Arc<str>>>,
    combinations: HashSet<(Arc<str>, ContextValues)>,
    /// Whether any value has been replaced with `[other]`.
    pub has_overflowed: bool,
}

impl RequestLabels {
    /// Rewrites a profile's requests to keep within the limits, and admits the heaviest first.
    /// Without `keeps_spans`, each request keeps only its logging context.
    pub fn limit(&mut self, profile: &mut Profile, labels: &Labels, keeps_spans: bool) {
        // Each value of an attribute would be a series too, even over OTLP, which can lead to Pyroscope.
        profile.drop_attributes();
        let mut weights = vec![0_u64; profile.requests.len()];
        for part in profile.stacks.iter().flat_map(|stack| &stack.parts) {
            if let Some(request) = part.request {
                let weight = &mut weights[request as usize];
                *weight = weight.saturating_add(part.sum.weight);
            }
        }
        let mut requests = Vec::from_iter(profile.requests.iter_mut().zip(weights));
        requests.sort_by_key(|(_, weight)| Reverse(*weight));
        for (request, _) in requests {
            if !keeps_spans {
                *request =
                    Request { context: std::mem::take(&mut request.context), ..Request::default() };
            }
            self.admit(request, labels);
        }
    }

    fn admit(&mut self, request: &mut Request, labels: &Labels) {
        let has_overflowed = &mut self.has_overflowed;
        let mut admit = |known: &mut HashSet<Arc<str>>, limit: usize, text: &str| {
            let text: Arc<str> = label_value(text)?.into();
            if known.len() < limit {
                known.insert(text.clone());
            }
            *has_overflowed |= !known.contains(&text);
            Some(if known.contains(&text) { text } else { OTHER.into() })
        };
        request.name = admit(&mut self.names, MAX_NAMES, &request.name).unwrap_or_default();
        let mut context: Vec<(Arc<str>, _)> = Vec::new();
        for (key, value) in request.context.iter().filter(|(key, _)| !is_tracing_id(key)) {
            let name = label_name(key, labels).into();
            let value =
                admit(self.values.entry(key.clone()).or_default(), MAX_VALUES_PER_KEY, value);
            // Two keys, such as `a.b` and `a-b`, can give the same label name. The first one wins.
            context.extend(
                value.filter(|_| context.iter().all(|it| it.0 != name)).map(|it| (name, it)),
            );
        }
        let mut combination = (request.name.clone(), ContextValues::from(context));
        if self.combinations.len() < MAX_COMBINATIONS {
            self.combinations.insert(combination.clone());
        } else if !self.combinations.contains(&combination) {
            combination.1.iter_mut().for_each(|(_, value)| *value = OTHER.into());
            self.has_overflowed = true;
        }
        request.context = combination.1;
    }
}

/// Tracing libraries copy their ids into the logging context, under names such as `trace_id` and `traceId`.
fn is_tracing_id(key: &str) -> bool {
    let letters = key.replace(|it: char| !it.is_ascii_alphabetic(), "").to_ascii_lowercase();
    letters.ends_with("traceid") || letters.ends_with("spanid")
}

/// Returns a label name for a key of the logging context. Every server takes the name, and it
/// cannot be mistaken for one of the service's labels or for one with a special meaning.
fn label_name(key: &str, labels: &Labels) -> String {
    let name = key.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let is_taken = labels.contains_key(&name) || name == "profile_id";
    if is_taken || !name.starts_with(|it: char| it.is_ascii_alphabetic()) {
        return format!("context_{name}");
    }
    context_label(&name).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_distinct_values_makes_a_bounded_number_of_series() {
        let mut limits = RequestLabels::default();
        let labels = Labels::new();
        let mut series = HashSet::default();
        for number in 0..100_000 {
            let context = [
                ("id".into(), number.to_string().into()),
                ("tenant".into(), (number % 47).to_string().into()),
            ];
            let mut request = Request {
                name: format!("GET /{}", number % 1009).into(),
                context: context.into(),
                ..Request::default()
            };
            limits.admit(&mut request, &labels);
            series.insert(request);
        }
        assert!(
            limits.has_overflowed && series.len() <= MAX_COMBINATIONS + MAX_NAMES + 1,
            "{}",
            series.len()
        );
    }

    #[test]
    fn a_trace_id_in_the_logging_context_is_not_pushed() {
        let context =
            ["trace_id", "X-B3-TraceId", "spanId", "tenant"].map(|key| (key.into(), "1".into()));
        let mut request = Request { context: context.into(), ..Request::default() };
        RequestLabels::default().admit(&mut request, &Labels::new());
        assert_eq!(*request.context, [("tenant".into(), "1".into())]);
    }

    #[test]
    fn attributes_are_not_pushed() {
        use jprof_model::{attributes::Attributes, examples::varied, samples::Sink};

        let mut batch = varied();
        let id = batch.table.attributes.intern(&Attributes::new([("peer", "10.0.0.1:80")]));
        batch.samples.iter_mut().for_each(|sample| sample.attributes = id);
        let mut totals = jprof_report::profile::Totals::with_requests();
        totals.add(&batch);
        let mut profile = totals.finish().remove(0);
        RequestLabels::default().limit(&mut profile, &Labels::new(), true);
        let parts = profile.stacks.iter().flat_map(|stack| &stack.parts);
        let labels = Vec::from_iter(parts.map(|part| (part.request, part.attributes)));
        assert_eq!(labels, [(Some(0), None), (Some(1), None)]);
    }

    #[test]
    fn a_context_key_that_would_clash_with_another_label_gets_a_prefix() {
        let labels = Labels::from([("pod".into(), "a".into())]);
        let keys =
            ["tenant", "x-request.id", "pod", "trace.id", "span_id", "profile_id", "__name__", "1"];
        let names = "tenant x_request_id context_pod context_trace_id context_span_id context_profile_id context___name__ context_1";
        assert_eq!(keys.map(|key| label_name(key, &labels)).join(" "), names);
    }
}
