//! Tests the way of an explanation to the receiver of traces. `requests::traces` reads such spans in Jaeger.

use std::{io::Read, time::Duration};

use flate2::read::GzDecoder;
use jprof_proto::traces::ExportRequest;
use jprof_tests::{
    Jdk, Workload, jprof,
    rig::{Agent, Receiver, span_sink, wait_until},
    services::get_once,
};
use prost::Message;

use crate::requests::traffic::side_by_side;

#[test]
fn a_lock_is_explained_to_the_receiver_with_its_own_credentials_and_again_after_a_failure() {
    let mut workload = Workload::spawn(Jdk::newest().command("-Dotel.service.name=till Checkout"));
    let port = workload.wait_for("port ");
    let (pyroscope, (url, exports)) = (Receiver::start(), span_sink(1));
    let mut command = jprof(&format!(
        "agent --listen 0 -p {} --interval 2s --traces-url {url}/base/ --traces-tenant shop --pyroscope-url {}",
        workload.pid(),
        pyroscope.url()
    ));
    command
        .env("JPROF_BEARER_TOKEN", "of-pyroscope")
        .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-key=a");
    let agent = Agent::start(command);
    agent.wait_for_jvms(1);
    get_once(&port, "/pay");
    side_by_side(["/reload", "/pay"], Duration::from_millis(200), |path| get_once(&port, path));
    wait_until("both requests had been explained", || {
        agent.metric("jprof_explanations_total{result=\"accepted\"}") >= 2.0
    });
    let locked = r#"jprof_slow_requests_total{service="till",route="Checkout.serve",cause="lock"}"#;
    assert_eq!([agent.metric(locked), agent.pushes("retried")], [1.0; 2]);
    agent.stop();

    let exports = Vec::from_iter(exports.try_iter());
    let [failed, retried, ..] = &exports[..] else { panic!("{} exports", exports.len()) };
    assert!(failed.first_line.starts_with("POST /base/v1/traces ") && failed.body == retried.body);
    let header = |name| failed.headers.get(name).map(String::as_str);
    assert_eq!(
        ["x-scope-orgid", "x-key", "authorization"].map(header),
        [Some("shop"), Some("a"), None]
    );
    let text = String::from_iter(exports.iter().map(|export| {
        let mut bytes = Vec::new();
        GzDecoder::new(&*export.body).read_to_end(&mut bytes).unwrap();
        format!("{:?}", ExportRequest::decode(&*bytes).unwrap())
    }));
    assert!(
        text.contains("jprof lock")
            && text.contains("in Checkout$Prices.reloadAll, which was sleeping"),
        "{text}"
    );
    let mut types = pyroscope.pushes().into_iter().flat_map(|it| it.profile_types);
    assert!(
        types.all(|it| it.starts_with("process_cpu:")),
        "an event that was not asked for has been pushed"
    );
}
