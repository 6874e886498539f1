use std::{io::Read, time::Instant};

use flate2::read::GzDecoder;
use jprof_model::{
    events::Event,
    examples::{self, SECOND, START},
    request::Request,
    state::State,
};
use jprof_proto::traces::ExportRequest;
use prost::Message;

use super::*;
use crate::agent::{
    examples::{block_on, labels, metric},
    metrics::PushResult,
    queue::Queue,
    settings::Protocol,
};

/// The destination, with a queue that nothing sends.
struct Agent {
    destination: SlowRequests,
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
    calls: u64,
    seconds: u64,
}

impl Agent {
    fn new(queue_limit: u64) -> Self {
        let metrics = Arc::new(Metrics::new());
        let queue = Arc::new(Queue::new(Protocol::Traces, queue_limit, metrics.clone()));
        let recordings = Recordings { program: vec!["jprof".into()], folder: "/my files".into() };
        let traces = Traces::new(queue.clone(), Some(recordings));
        let destination = SlowRequests::new(SECOND / 4, Some(traces), metrics.clone());
        Self { destination, queue, metrics, calls: 0, seconds: 0 }
    }

    /// Adds a batch of two seconds, in which a request of each route sleeps for one second.
    fn add(&mut self, service: &str, routes: impl IntoIterator<Item = String>) {
        let mut batch = examples::empty(&[Event::WALL]);
        batch.range = START + self.seconds * SECOND..START + (self.seconds + 2) * SECOND;
        batch.traced_services.insert(Pid(0), "traced".into());
        self.seconds += 2;
        for (route, index) in routes.into_iter().zip(0..) {
            self.calls += 1;
            let request = Request { call: self.calls, route: route.into(), ..Request::default() };
            batch.table.requests.push(request);
            let frames = "shop.Shop.nap java.lang.Thread.sleep";
            let sample = examples::add(&mut batch, Event::WALL, "exec", frames, 0);
            (sample.duration, sample.weight) = (SECOND, SECOND);
            (sample.request, sample.state) = (Some(index), Some(State::Waiting));
        }
        self.destination.add_batch(&labels(service), &mut batch);
        self.destination.end_batches();
        self.destination.end_interval();
    }

    /// Accepts all that waits.
    fn exports(&self) -> Vec<ExportRequest> {
        self.queue.close(Instant::now());
        let entries = std::iter::from_fn(|| block_on(self.queue.next()));
        let decode = |entry| {
            self.queue.conclude(&entry, PushResult::Accepted);
            let mut bytes = Vec::new();
            GzDecoder::new(&*entry.body).read_to_end(&mut bytes).unwrap();
            ExportRequest::decode(&*bytes).unwrap()
        };
        entries.map(decode).collect()
    }

    fn explanations(&self, result: &str) -> u64 {
        metric(&self.metrics, &format!("jprof_explanations_total{{result=\"{result}\"}}"))
    }

    fn lines(&self, metric: &str) -> Vec<String> {
        self.metrics.text().lines().filter(|it| it.starts_with(metric)).map(String::from).collect()
    }
}

#[test]
fn spans_have_the_tracers_service_and_a_command_that_is_safe_to_paste() {
    let mut agent = Agent::new(u64::MAX);
    agent.add("a; rm $HOME", ["GET /\"nap\"".into()]);
    let spans = agent.exports().remove(0).resource_spans.remove(0);
    let text = format!("{spans:?}");
    assert!(text.contains(r#""service.name", value: Some(Value { text: Some("traced")"#), "{text}");
    assert!(text.contains("jprof report '/my files' --service 'a; rm $HOME' --from "), "{text}");

    let trace = hex::encode(&spans.scope_spans[0].spans[0].trace_id);
    let series = r#"{service="a; rm $HOME",route="GET /\"nap\"",cause="sleep"}"#;
    let counted = format!("jprof_slow_requests_total{series} 1 # {{trace_id=\"{trace}\"}} 1");
    assert!(agent.lines("jprof_slow_requests_total")[0].starts_with(&counted));
    let lost = format!("jprof_slow_request_lost_seconds_total{series} 1.0");
    assert_eq!(agent.lines("jprof_slow_request_lost_seconds_total"), [lost]);
}

#[test]
fn in_a_storm_with_no_receiver_the_rate_and_the_queue_are_bounded_and_every_drop_is_counted() {
    const QUEUE_LIMIT: u64 = 10_000;
    let mut agent = Agent::new(QUEUE_LIMIT);
    (0..10).for_each(|_| agent.add("shop", vec!["GET /nap".into(); 1000]));
    assert!(metric(&agent.metrics, "jprof_queue_bytes") <= QUEUE_LIMIT);
    agent.exports();
    let [accepted, dropped, limited] =
        ["accepted", "dropped", "rate_limited"].map(|it| agent.explanations(it));
    assert!(accepted > 0 && dropped > 0, "{accepted} {dropped}");
    assert_eq!((accepted + dropped, limited), (200 + 9 * 20, 10_000 - 380));
    assert!(agent.lines("jprof_slow_requests_total")[0].contains("} 10000 #"));

    agent.add("cart", vec!["GET /nap".into(); 30]);
    agent.exports();
    assert_eq!(agent.explanations("accepted"), accepted + 30);
}

#[test]
fn routes_past_the_limit_share_a_series_until_old_series_make_room() {
    let mut agent = Agent::new(u64::MAX);
    agent.add("shop", (0..300).map(|it| format!("GET /{it}")));
    let series = agent.lines("jprof_slow_requests_total");
    assert_eq!(series.len(), 201);
    assert!(series.iter().any(|it| it.contains(r#"route="[other]",cause="sleep"} 100"#)));
    agent.seconds += 3700;
    (0..2).for_each(|_| agent.add("shop", ["GET /new".into()]));
    assert!(agent.lines("jprof_slow_requests_total").len() <= 2);
    assert!(agent.lines("jprof_slow_requests_total").iter().any(|it| it.contains("GET /new")));
}
