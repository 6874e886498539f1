//! Limits the labels that a server gets for requests. A server makes a series for each value of
//! every label but the span's id, so each service may use only a fixed number of values.

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::request::{ContextValues, ROUTE, Request};
use jprof_report::{formats::context_label, profile::Profile};

use super::{Labels, label_value, settings::PushSettings};

const MAX_NAMES: usize = 100;
/// The most distinct pairs of a route and a span's name. A route mostly has one name or none.
const MAX_ROUTES: usize = 100;
const MAX_VALUES_PER_KEY: usize = 50;
/// The most distinct combinations of a span's name, a route and context values.
const MAX_COMBINATIONS: usize = 500;
/// This text replaces every value that is over a limit.
const OTHER: &str = "[other]";

/// The values that one service has used. An admitted value is never evicted, since series would
/// otherwise come and go without end.
#[derive(Default)]
pub struct RequestLabels {
    names: HashSet<Arc<str>>,
    routes: HashSet<[Arc<str>; 2]>,
    values: HashMap<Arc<str>, HashSet<Arc<str>>>,
    combinations: HashSet<([Arc<str>; 2], ContextValues)>,
    /// Whether any value has been replaced with `[other]`.
    pub has_overflowed: bool,
}

impl RequestLabels {
    /// Rewrites a profile's requests to keep within the limits, and admits the heaviest first.
    /// Each request keeps its logging context, and its span and route only if `settings` say so.
    pub fn limit(&mut self, profile: &mut Profile, labels: &Labels, settings: &PushSettings) {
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
            if !settings.spans {
                *request =
                    Request { context: std::mem::take(&mut request.context), ..Request::default() };
            }
            if settings.has_route_key || labels.contains_key(ROUTE) {
                request.route = Arc::default();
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
        request.route = self.admit_route(request).unwrap_or_default();
        let names = [request.name.clone(), request.route.clone()];
        let mut combination = (names, ContextValues::from(context));
        if self.combinations.len() < MAX_COMBINATIONS {
            self.combinations.insert(combination.clone());
        } else if !self.combinations.contains(&combination) {
            combination.1.iter_mut().for_each(|(_, value)| *value = OTHER.into());
            self.has_overflowed = true;
        }
        let mut context = combination.1.into_vec();
        // The encoders would give this key a prefix, which the user's dashboards do not expect.
        if let Some(place) = context.iter().position(|(name, _)| &**name == ROUTE) {
            request.route = context.remove(place).1;
        }
        request.context = context.into();
    }

    /// Returns the label for a request's route, once its span's name has been admitted.
    fn admit_route(&mut self, request: &Request) -> Option<Arc<str>> {
        let route: Arc<str> = label_value(&request.route)?.into();
        let pair = [request.name.clone(), route.clone()];
        if self.routes.len() < MAX_ROUTES {
            self.routes.insert(pair);
        } else if !self.routes.contains(&pair) {
            self.has_overflowed = true;
            return Some(OTHER.into());
        }
        Some(route)
    }
}

/// Tracing libraries copy their ids into the logging context, under names such as `trace_id` and `traceId`.
fn is_tracing_id(key: &str) -> bool {
    let letters = key.replace(|it: char| !it.is_ascii_alphabetic(), "").to_ascii_lowercase();
    letters.ends_with("traceid") || letters.ends_with("spanid")
}

/// Returns a label name for a key of the logging context. Every server takes the name, and it
/// cannot be mistaken for one of the service's labels or for one with a special meaning. The
/// key `route` keeps its name, and the route that jprof reads gives way to it.
fn label_name(key: &str, labels: &Labels) -> String {
    let name = key.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let is_taken = labels.contains_key(&name) || name == "profile_id";
    if is_taken || !name.starts_with(|it: char| it.is_ascii_alphabetic()) {
        return format!("context_{name}");
    }
    if name == ROUTE { name } else { context_label(&name).into_owned() }
}

#[cfg(test)]
mod tests {
    use jprof_model::{attributes::Attributes, examples::varied, samples::Sink};
    use jprof_report::profile::Totals;

    use super::*;

    const WITH_SPANS: PushSettings =
        PushSettings { thread_labels: false, spans: true, has_route_key: false, queue_limit: 0 };

    /// Returns the labels that a request gets in a push, as in `route=GET /pay`.
    fn pushed(request: Request, labels: &Labels, settings: PushSettings) -> String {
        let mut batch = varied();
        batch.table.requests[0] = request;
        let mut totals = Totals::with_requests();
        totals.add(&batch);
        let mut profile = totals.finish().remove(0);
        RequestLabels::default().limit(&mut profile, labels, &settings);
        let request = &profile.requests[0];
        let own = request.labels().map(|(name, value)| format!("{name}={value}"));
        let context = request.context.iter().map(|it| format!("{}={}", context_label(&it.0), it.1));
        Vec::from_iter(own.chain(context)).join(",")
    }

    #[test]
    fn a_route_is_pushed_only_with_spans() {
        let request = || Request { route: "GET /pay".into(), call: 7, ..Request::default() };
        assert_eq!(pushed(request(), &Labels::new(), WITH_SPANS), "route=GET /pay");
        let without_spans = PushSettings { spans: false, ..WITH_SPANS };
        assert_eq!(pushed(request(), &Labels::new(), without_spans), "");
    }

    #[test]
    fn a_label_or_context_key_named_route_keeps_its_name_and_is_never_mixed_with_routes() {
        let routed = Request { route: "GET /pay".into(), ..Request::default() };
        let keyed = Request { context: [("route".into(), "blue".into())].into(), ..routed.clone() };
        let with_key = PushSettings { has_route_key: true, ..WITH_SPANS };
        assert_eq!(pushed(keyed.clone(), &Labels::new(), with_key), "route=blue");
        assert_eq!(pushed(routed.clone(), &Labels::new(), with_key), "");
        let labels = Labels::from([("route".into(), "green".into())]);
        assert_eq!(pushed(routed, &labels, WITH_SPANS), "");
        assert_eq!(pushed(keyed, &labels, with_key), "context_route=blue");
    }

    #[test]
    fn routes_past_the_limit_are_pushed_as_other_and_take_no_room_from_span_names() {
        let mut limits = RequestLabels::default();
        let mut admit = |name: &str, route: String| {
            let mut request =
                Request { name: name.into(), route: route.into(), ..Request::default() };
            limits.admit(&mut request, &Labels::new());
            format!("{},{}", request.name, request.route)
        };
        let routes = HashSet::from_iter((0..1000).map(|it| admit("", format!("GET /{it}"))));
        assert_eq!(routes.len(), MAX_ROUTES + 1);
        assert_eq!(admit("", "GET /7".into()), ",GET /7");
        assert_eq!(admit("job", "GET /new".into()), "job,[other]");
        assert!(limits.has_overflowed);
    }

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
                route: format!("GET /{}", number % 997).into(),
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
        let mut batch = varied();
        let id = batch.table.attributes.intern(&Attributes::new([("peer", "10.0.0.1:80")]));
        batch.samples.iter_mut().for_each(|sample| sample.attributes = id);
        let mut totals = Totals::with_requests();
        totals.add(&batch);
        let mut profile = totals.finish().remove(0);
        RequestLabels::default().limit(&mut profile, &Labels::new(), &WITH_SPANS);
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
