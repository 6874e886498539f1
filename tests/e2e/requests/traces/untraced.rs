//! A service with no tracing gains traces of its slow requests, and metrics of them.

use std::thread;

use jprof_tests::{
    rig::{Prometheus, wait_until},
    services::setups::BOOT_4,
};
use serde_json::Value;

use super::*;
use crate::requests::traffic::{Sent, with_background};

const SERVICE: &str = "plain";
const ROOT: &str = "jprof slow request";

fn start(jaeger: &Jaeger) -> Scene {
    Scene::start(&BOOT_4, &jaeger.url, &format!("--label service_name={SERVICE}"))
}

#[test]
fn a_service_with_no_tracing_gains_traces_and_metrics_of_exactly_its_slow_requests() {
    let jaeger = Jaeger::start();
    let scene = start(&jaeger);
    let prometheus = Prometheus::scraping(&scene.agent);
    let plant = || Sent { planted: scene.plant_lock([None; 2]).into(), others: Vec::new() };
    let Sent { planted, others } = with_background(&scene.service, plant);
    let roots =
        || Vec::from_iter(jaeger.spans_of(SERVICE).into_iter().filter(|it| it.name == ROOT));
    wait_until("both requests had traces", || roots().len() >= 2);
    for root in roots() {
        let fits = |it: &Call| {
            (it.start - root.start).abs() + (it.start + it.millis - root.end).abs() < 50.0
        };
        assert!(planted.iter().chain(&others).any(fits), "{root:#?} is none of {planted:?}");
    }
    let lock = named(&jaeger.spans_of(SERVICE), "jprof lock").clone();
    expect_lock(&lock, &planted[1]);
    assert_eq!(
        parent_of(&lock, &jaeger.trace(&lock.trace)).get("jprof.request.route"),
        "GET /order/{incident}"
    );
    assert_eq!(follow_link(&lock, &jaeger).get("jprof.request.route"), "GET /export/{incident}");

    let series = format!(r#"{{service="{SERVICE}",route="GET /order/{{incident}}",cause="lock"}}"#);
    let value =
        |metric: &str| prometheus.query(&format!("{metric}{series}")).first().map(|it| it.1);
    wait_until("the rules had counted the request", || {
        value("jprof:lost_seconds:increase5m").is_some()
    });
    assert_eq!(value("jprof:slow_requests:increase5m"), Some(1.0));
    let lost = value("jprof:lost_seconds:increase5m").unwrap();
    assert!((lost * 1e3 - (lock.end - lock.start)).abs() < 10.0, "{lost}");
    assert_eq!(prometheus.exemplars(&format!("jprof_slow_requests_total{series}")), [lock.trace]);

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../../deploy/monitoring/dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        let query = query.replace("$service", SERVICE).replace("$__rate_interval", "1m");
        wait_until(&format!("{query} had data"), || !prometheus.query(&query).is_empty());
    }
}

#[test]
fn a_request_that_hangs_is_reported_while_it_lasts_and_its_parts_add_up() {
    let jaeger = Jaeger::start();
    let scene = start(&jaeger);
    let parts =
        || Vec::from_iter(jaeger.spans_of(SERVICE).into_iter().filter(|it| it.name == ROOT));
    let call = thread::scope(|scope| {
        let hanging = scope.spawn(|| scene.service.client().get("/sleep/25000", None));
        wait_until("a part had been reported", || !parts().is_empty());
        assert!(
            !hanging.is_finished() && parts()[0].get("jprof.request.goes_on") == "true",
            "{:#?}",
            parts()
        );
        hanging.join().unwrap()
    });
    wait_until("the last part had come", || {
        parts().iter().any(|it| it.get("jprof.request.goes_on").is_empty())
    });
    let parts = parts();
    let millis: f64 = parts.iter().map(|it| it.end - it.start).sum();
    assert!(
        (millis - call.millis).abs() < 50.0 && parts.iter().all(|it| it.trace == parts[0].trace),
        "{parts:#?}"
    );
    let counted = format!(
        r#"jprof_slow_requests_total{{service="{SERVICE}",route="GET /sleep/{{millis}}",cause="sleep"}}"#
    );
    assert_eq!(scene.agent.metric(&counted), 1.0);
}
