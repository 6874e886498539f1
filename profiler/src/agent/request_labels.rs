//! What a server is told of requests. It makes a series of every label but the span's id, so each
//! service gets only so many values.

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::request::{ContextValues, Request};
use jprof_report::{formats::context_label, profile::Profile};

use super::{Labels, label_value};

const MAX_NAMES: usize = 100;
const MAX_VALUES_A_KEY: usize = 50;
/// Of a name and values together.
const MAX_COMBINATIONS: usize = 500;
const OTHER: &str = "[other]";

/// For one service. A value that has been admitted stays so, or series would come and go without end.
#[derive(Default)]
pub struct RequestLabels {
    names: HashSet<Arc<str>>,
    values: HashMap<Arc<str>, HashSet<Arc<str>>>,
    combinations: HashSet<(Arc<str>, ContextValues)>,
    /// Whether anything has been turned away.
    pub has_overflowed: bool,
}

impl RequestLabels {
    /// Rewrites a profile's requests. The heaviest are the first to be admitted.
    pub fn limit(&mut self, profile: &mut Profile, labels: &Labels, has_spans: bool) {
        let mut weights = vec![0_u64; profile.requests.len()];
        for (request, sum) in profile.stacks.iter().flat_map(|stack| &stack.parts) {
            weights[*request as usize] = weights[*request as usize].saturating_add(sum.weight);
        }
        let mut requests = Vec::from_iter(profile.requests.iter_mut().zip(weights));
        requests.sort_by_key(|(_, weight)| Reverse(*weight));
        for (request, _) in requests {
            if !has_spans {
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
        for (key, value) in request.context.iter().filter(|(key, _)| !is_of_trace(key)) {
            let name = label_name(key, labels).into();
            let value = admit(self.values.entry(key.clone()).or_default(), MAX_VALUES_A_KEY, value);
            // Two keys can differ only in what was replaced.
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
fn is_of_trace(key: &str) -> bool {
    let letters = key.replace(|it: char| !it.is_ascii_alphabetic(), "").to_ascii_lowercase();
    letters.ends_with("traceid") || letters.ends_with("spanid")
}

/// One that every server takes, and that has no other meaning.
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
    fn endless_values_make_few_series() {
        let (mut bounds, labels) = (RequestLabels::default(), Labels::new());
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
            bounds.admit(&mut request, &labels);
            series.insert(request);
        }
        assert!(
            bounds.has_overflowed && series.len() <= MAX_COMBINATIONS + MAX_NAMES + 1,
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
    fn a_key_cannot_pass_for_another_label() {
        let labels = Labels::from([("pod".into(), "a".into())]);
        let keys =
            ["tenant", "x-request.id", "pod", "trace.id", "span_id", "profile_id", "__name__", "1"];
        let names = "tenant x_request_id context_pod context_trace_id context_span_id context_profile_id context___name__ context_1";
        assert_eq!(keys.map(|key| label_name(key, &labels)).join(" "), names);
    }
}
