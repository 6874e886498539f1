//! Runs a real Jaeger v2 with its store in memory, and reads traces from its query API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Daemon, free_port, get_json, start_collector, wait_until};

/// A span as Jaeger returns it. Ids are in hexadecimal, and times in milliseconds since 1970.
#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace: String,
    pub id: String,
    /// It is empty for a root.
    pub parent: String,
    /// OTLP's number for the kind: 1 is internal, 2 a server's and 3 a client's.
    pub kind: u64,
    pub start: f64,
    pub end: f64,
    /// Each value is given as text.
    pub attributes: BTreeMap<String, String>,
    /// The ids of the trace and the span of each link.
    pub links: Vec<[String; 2]>,
}

impl Span {
    fn new(span: &Value, resource: &Value) -> Self {
        let millis = |name: &str| text(&span[name]).parse::<f64>().unwrap() / 1e6;
        let link = |link: &Value| ["traceId", "spanId"].map(|it| text(&link[it]));
        Self {
            service: attributes(resource)["service.name"].clone(),
            name: text(&span["name"]),
            trace: text(&span["traceId"]),
            id: text(&span["spanId"]),
            parent: text(&span["parentSpanId"]),
            kind: span["kind"].as_u64().unwrap_or(0),
            start: millis("startTimeUnixNano"),
            end: millis("endTimeUnixNano"),
            attributes: attributes(span),
            links: items(&span["links"]).map(link).collect(),
        }
    }

    /// Returns an empty text for an attribute that the span lacks.
    pub fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", |it| it)
    }

    pub fn is_of_jprof(&self) -> bool {
        self.name.starts_with("jprof ")
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn attributes(owner: &Value) -> BTreeMap<String, String> {
    let value = |it: &Value| it["value"].as_object().unwrap().values().map(text).collect();
    items(&owner["attributes"]).map(|it| (text(&it["key"]), value(it))).collect()
}

pub struct Jaeger {
    _daemon: Daemon,
    /// Where it takes OTLP over HTTP.
    pub url: String,
    api: String,
}

impl Jaeger {
    pub fn start() -> Self {
        Self::start_at(free_port())
    }

    /// `port` is the one on which it takes OTLP.
    pub fn start_at(port: u16) -> Self {
        let [otlp, http, grpc] =
            [port, free_port(), free_port()].map(|it| format!("127.0.0.1:{it}"));
        let settings = json!({
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "store"}},
            "extensions": {
                "jaeger_storage": {"backends": {"store": {"memory": {"max_traces": 100_000}}}},
                "jaeger_query": {"storage": {"traces": "store"}, "http": {"endpoint": http}, "grpc": {"endpoint": grpc}},
            },
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
                "telemetry": {"metrics": {"level": "none"}},
            },
        });
        let daemon = start_collector("JPROF_TEST_JAEGER", &settings.to_string());
        Self {
            _daemon: daemon,
            url: format!("http://{otlp}"),
            api: format!("http://{http}/api/v3"),
        }
    }

    pub fn trace(&self, id: &str) -> Vec<Span> {
        spans(&get_json(&format!("{}/traces/{id}", self.api), &[]))
    }

    /// Waits until a trace has a span for which `is_awaited` holds, and returns all its spans.
    #[track_caller]
    pub fn wait_for(&self, id: &str, is_awaited: impl Fn(&Span) -> bool) -> Vec<Span> {
        wait_until(&format!("trace {id} had its span"), || self.trace(id).iter().any(&is_awaited));
        self.trace(id)
    }

    /// Returns the spans of all traces that have a span of this service.
    pub fn spans_of(&self, service: &str) -> Vec<Span> {
        let query = [
            ("query.service_name", service),
            ("query.start_time_min", "2020-01-01T00:00:00Z"),
            ("query.start_time_max", "2100-01-01T00:00:00Z"),
            ("query.num_traces", "100000"),
        ];
        spans(&get_json(&format!("{}/traces", self.api), &query))
    }

    pub fn services(&self) -> Vec<String> {
        items(&get_json(&format!("{}/services", self.api), &[])["services"]).map(text).collect()
    }
}

fn spans(answer: &Value) -> Vec<Span> {
    assert!(answer["error"].is_null() || answer["error"]["httpCode"] == 404, "{answer}");
    let of_resource = |group: &Value| {
        let spans = items(&group["scopeSpans"]).flat_map(|it| items(&it["spans"]));
        Vec::from_iter(spans.map(|it| Span::new(it, &group["resource"])))
    };
    items(&answer["result"]["resourceSpans"]).flat_map(of_resource).collect()
}
