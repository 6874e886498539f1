use std::{
    fs,
    io::Read,
    time::{Duration, Instant},
};

use flate2::read::GzDecoder;
use jprof_model::{
    Pid,
    application::Basis,
    examples::{SECOND, START, varied},
    request::{Id, Request, TraceId},
};
use jprof_proto::{otlp::ExportRequest, pprof, push};
use prost::Message;

use super::*;
use crate::access::Access;
use crate::agent::{
    examples::{batch, block_on, format_named, labels, metric},
    metrics::PushResult,
    queue::Queue,
    servers::Server,
    settings::{FolderSettings, Protocol, PushSettings, ServerSettings},
};

const TRACE: TraceId = Id([0xab; 16]);
const SPAN_NAME: &str = "GET /pay";
const WITH_SPANS: PushSettings =
    PushSettings { thread_labels: false, spans: true, has_route_key: false, queue_limit: u64::MAX };

/// The agent's pipeline, with a folder and with queues that nothing sends.
struct Agent {
    pipeline: AgentPipeline,
    queues: Vec<Arc<Queue>>,
    folder: tempfile::TempDir,
    metrics: Arc<Metrics>,
}

impl Agent {
    /// Each server is given by its protocol, and by whether it gets trace ids.
    fn new(servers: &[(Protocol, bool)], format: &str, push: PushSettings) -> Self {
        let metrics = Arc::new(Metrics::new());
        let server = |&(protocol, gets_trace_ids)| {
            let url = "http://server.invalid".parse().unwrap();
            let settings =
                ServerSettings { protocol, url, access: Access::default(), gets_trace_ids };
            Server::new(&settings, push.queue_limit, metrics.clone())
        };
        let servers = Vec::from_iter(servers.iter().map(server));
        let queues = servers.iter().map(|server| server.queue.clone()).collect();
        let folder = tempfile::tempdir().unwrap();
        let format = format_named(format);
        let settings = FolderSettings {
            path: folder.path().into(),
            format,
            limit: u64::MAX,
            file_time: Duration::from_secs(1),
        };
        let opened = Folder::open(settings, Duration::from_secs(1), metrics.clone()).unwrap();
        let pipeline = pipeline(metrics.clone(), None, Some(opened), Servers::new(servers, push));
        Self { pipeline, queues, folder, metrics }
    }

    /// Accepts all that waits for one server, and returns the bodies of the requests.
    fn pushes(&self, server: usize) -> Vec<Vec<u8>> {
        let queue = &self.queues[server];
        queue.close(Instant::now());
        let entries = std::iter::from_fn(|| block_on(queue.next()));
        let accepted = entries.inspect(|entry| queue.conclude(entry, PushResult::Accepted));
        accepted.map(|entry| entry.body.into()).collect()
    }

    /// Returns the profiles that wait for the first server, which must be Pyroscope.
    fn pushed_profiles(&self) -> Vec<pprof::Profile> {
        self.pushes(0).iter().map(|body| pyroscope_profile(body)).collect()
    }

    fn only_stored_profile(&self) -> pprof::Profile {
        let files = Vec::from_iter(fs::read_dir(&self.folder).unwrap());
        assert_eq!(files.len(), 1);
        gunzipped(&fs::read(files[0].as_ref().unwrap().path()).unwrap())
    }
}

fn gunzipped<T: Message + Default>(packed: &[u8]) -> T {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    T::decode(&*bytes).unwrap()
}

fn pyroscope_profile(body: &[u8]) -> pprof::Profile {
    gunzipped(&push::Request::decode(body).unwrap().series[0].samples[0].raw_profile)
}

/// Returns whether a profile has the span's name, and whether it has the trace's id.
fn span_and_trace(profile: &pprof::Profile) -> [bool; 2] {
    [SPAN_NAME.into(), TRACE.to_string()].map(|text| profile.string_table.contains(&text))
}

/// Returns a batch with one sample in a span, and with one resource attribute among its labels.
fn traced(second: u64, span_name: &str) -> (Arc<Labels>, Batch) {
    let (mut labels, mut batch) = batch("shop", second, 1);
    Arc::make_mut(&mut labels).insert("container.id".into(), "c1".into());
    let request =
        Request { trace: TRACE, span: Id([7; 8]), name: span_name.into(), ..Request::default() };
    batch.table.requests.push(request);
    batch.samples[0].request = Some(0);
    (labels, batch)
}

#[test]
fn trace_ids_reach_only_the_folder_and_the_server_that_may_have_them() {
    let servers = [(Protocol::Pyroscope, false), (Protocol::Otlp, false), (Protocol::Otlp, true)];
    let mut agent = Agent::new(&servers, "pprof", WITH_SPANS);
    agent.pipeline.add_round(vec![traced(0, SPAN_NAME)], true);

    assert_eq!(span_and_trace(&agent.only_stored_profile()), [true, true]);
    assert_eq!(span_and_trace(&agent.pushed_profiles()[0]), [true, false]);
    let has_link = |server| {
        let export: ExportRequest = gunzipped(&agent.pushes(server)[0]);
        export.dictionary.unwrap().links.iter().any(|link| link.trace_id == TRACE.0)
    };
    assert_eq!([1, 2].map(has_link), [false, true]);
}

#[test]
fn spans_that_were_not_asked_for_are_stored_but_not_pushed() {
    let push = PushSettings { spans: false, ..WITH_SPANS };
    let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], "pprof", push);
    agent.pipeline.add_round(vec![traced(0, SPAN_NAME)], true);
    assert_eq!(span_and_trace(&agent.only_stored_profile()), [true, true]);
    assert_eq!(span_and_trace(&agent.pushed_profiles()[0]), [false, false]);
}

#[test]
fn only_the_otlp_receiver_gets_resource_attributes() {
    let servers = [(Protocol::Pyroscope, false), (Protocol::Otlp, false)];
    let mut agent = Agent::new(&servers, "pprof", WITH_SPANS);
    agent.pipeline.add_round(vec![traced(0, SPAN_NAME)], true);

    let pushed = push::Request::decode(&*agent.pushes(0)[0]).unwrap();
    let names = Vec::from_iter(pushed.series[0].labels.iter().map(|label| &label.name));
    assert_eq!(names, ["__name__", "__delta__", SERVICE_NAME]);
    let export: ExportRequest = gunzipped(&agent.pushes(1)[0]);
    let attributes = &export.resource_profiles[0].resource.as_ref().unwrap().attributes;
    let keys = Vec::from_iter(attributes.iter().map(|attribute| &attribute.key));
    assert_eq!(keys, ["container.id", "service.name"]);
}

#[test]
fn the_rounds_of_an_interval_are_pushed_as_one_profile_at_its_end() {
    let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], "pprof", WITH_SPANS);
    agent.pipeline.add_round(vec![batch("shop", 0, 2)], false);
    assert!(agent.pushes(0).is_empty());
    agent.pipeline.add_round(vec![batch("shop", 1, 3)], true);
    let counts = Vec::from_iter(agent.pushed_profiles().iter().map(|it| it.sample[0].value[0]));
    assert_eq!(counts, [5]);
}

#[test]
fn a_quiet_interval_is_not_pushed_and_does_not_lengthen_the_next_push() {
    for format in ["pprof", "jfr"] {
        let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], format, WITH_SPANS);
        agent.pipeline.add_round(vec![batch("shop", 0, 0)], true);
        agent.pipeline.add_round(vec![batch("shop", 1, 1)], true);
        let pushed = agent.pushed_profiles();
        let times = pushed.iter().map(|it| (it.time_nanos as u64, it.duration_nanos as u64));
        assert_eq!(Vec::from_iter(times), [(START + SECOND, SECOND)], "{format}");
    }
}

#[test]
fn containers_that_share_a_series_are_pushed_a_millisecond_apart_in_each_interval() {
    let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], "pprof", WITH_SPANS);
    for second in 0..2 {
        agent.pipeline.add_round(vec![traced(second, SPAN_NAME), batch("shop", second, 1)], true);
    }
    let pushed = agent.pushed_profiles();
    let millis = pushed.iter().map(|it| (it.time_nanos as u64 - START) / 1_000_000);
    assert_eq!(Vec::from_iter(millis), [0, 1, 1000, 1001]);
}

#[test]
fn the_limit_on_span_names_outlasts_a_quiet_interval_but_not_the_service() {
    let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], "jfr", WITH_SPANS);
    let (labels, mut busy) = traced(0, "first");
    for number in 1..200 {
        let name = format!("GET /{number}").into();
        busy.table.requests.push(Request { name, ..Request::default() });
        let mut sample = busy.samples[0];
        sample.request = Some(number);
        busy.samples.push(sample);
    }
    agent.pipeline.add_round(vec![(labels.clone(), busy)], true);
    agent.pipeline.add_round(vec![(labels, batch("shop", 1, 0).1)], true);
    agent.pipeline.add_round(vec![traced(2, SPAN_NAME)], true);
    agent.pipeline.add_round(Vec::new(), true);
    agent.pipeline.add_round(vec![traced(4, SPAN_NAME)], true);
    let has_name = Vec::from_iter(agent.pushed_profiles().iter().map(|it| span_and_trace(it)[0]));
    assert_eq!(has_name, [false, false, true]);
}

#[test]
fn a_full_queue_drops_and_counts_the_oldest_profiles() {
    let push = PushSettings { queue_limit: 1, ..WITH_SPANS };
    let mut agent = Agent::new(&[(Protocol::Pyroscope, false)], "pprof", push);
    for second in 0..3 {
        agent.pipeline.add_round(vec![batch("shop", second, 1)], true);
    }
    assert_eq!(metric(&agent.metrics, r#"jprof_pushes_total{result="dropped"}"#), 2);
    assert_eq!(metric(&agent.metrics, "jprof_queue_profiles"), 1);
    assert_eq!(agent.pushed_profiles()[0].time_nanos as u64, START + 2 * SECOND);
    assert_eq!(metric(&agent.metrics, "jprof_queue_bytes"), 0);
}

#[test]
fn samples_are_counted_by_outcome_in_each_round() {
    let mut agent = Agent::new(&[], "pprof", WITH_SPANS);
    agent.pipeline.add_round(vec![(labels("shop"), varied())], false);
    assert_eq!(metric(&agent.metrics, r#"jprof_samples_total{outcome="whole"}"#), 8);
    assert_eq!(metric(&agent.metrics, r#"jprof_samples_total{outcome="truncated"}"#), 1);
}

#[test]
fn a_batch_gets_its_service_and_the_given_application_or_else_that_of_its_main_class() {
    let identified = |given: &Application| {
        let (mut labels, mut batch) = batch("shop", 0, 0);
        Arc::make_mut(&mut labels).insert("main_class".into(), "com.shop.Main".into());
        batch.programs.insert(Pid(40), "shop.jar".into());
        identify(&mut batch, &labels, given);
        assert_eq!(Vec::from_iter(batch.services.iter()), [(Pid(40), "shop")]);
        batch.application
    };
    let given = Application::new(Basis::Given, ["org.cart"]);
    assert_eq!(identified(&given), given);
    let found = identified(&Application::default());
    assert!(!found.is_empty());
    assert_eq!(found, Application::of_program("com.shop.Main"));
}
