//! Every request is slow for five minutes, while the receiver of traces is away.

use std::{thread, time::Instant};

use jprof_tests::{
    rig::{free_port, wait_until},
    services::{allow_many_connections, setups::TOMCAT_11},
};

use super::*;

const STORM: Duration = Duration::from_mins(5);
/// Tomcat's 200 threads serve up to 3,300 of these requests a second, and the other clients queue.
const PATH: &str = "/sleep/60";
const CLIENTS: usize = 1200;
const QUEUE_LIMIT: f64 = 100_000.0;

#[test]
fn a_storm_with_no_receiver_stays_within_the_limits_and_every_drop_is_counted() {
    allow_many_connections();
    let port = free_port();
    let options = format!("--queue-limit {QUEUE_LIMIT}B --label service_name=storm");
    let Scene { agent, service, _sandbox } =
        Scene::start(&TOMCAT_11, &format!("http://127.0.0.1:{port}"), &options);
    let began = Instant::now();
    let count_slow = |_| {
        let (mut client, mut slow) = (service.client(), 0.0);
        while began.elapsed() < STORM {
            slow += f64::from(client.get(PATH, None).millis > 250.0);
        }
        slow
    };
    let (slow, megabytes) = thread::scope(|scope| {
        let clients =
            scope.spawn(|| side_by_side(0..CLIENTS, Duration::from_millis(2), count_slow));
        let megabytes = [(); 10].map(|()| {
            sleep(STORM / 10);
            assert!(agent.metric("jprof_queue_bytes") <= QUEUE_LIMIT);
            (agent.metric("process_resident_memory_bytes") / 1e6).round()
        });
        (clients.join().unwrap().into_iter().sum::<f64>(), megabytes)
    });
    let jaeger = Jaeger::start_at(port);
    sleep(Duration::from_secs(10));
    wait_until("the queue was empty", || agent.metric("jprof_queue_bytes") == 0.0);
    let results = ["accepted", "dropped", "rate_limited", "unmatched", "refused"];
    let counts =
        results.map(|it| agent.metric(&format!("jprof_explanations_total{{result=\"{it}\"}}")));
    let [accepted, dropped, limited, unmatched, refused] = counts;
    let (seconds, cpu) = (STORM.as_secs_f64(), agent.metric("process_cpu_seconds_total"));
    println!("{slow} slow requests, {results:?}: {counts:?}, MB: {megabytes:?}, {cpu:.1} s of CPU");
    assert!(slow >= 2000.0 * seconds);
    let counted = accepted + dropped + limited + unmatched;
    assert!((0.99..1.01).contains(&(counted / slow)) && unmatched < slow / 20.0 && refused == 0.0);
    assert!(dropped > 0.0 && accepted + dropped <= 200.0 + 10.0 * (seconds + 10.0));
    let roots = jaeger.spans_of("storm").into_iter().filter(|it| it.parent.is_empty());
    assert_eq!(roots.count() as f64, accepted);
    // What other threads did is kept for two minutes, so memory grows until then.
    let most = |megabytes: &[f64]| megabytes.iter().copied().fold(0.0, f64::max);
    assert!(most(&megabytes[7..]) <= 1.1 * most(&megabytes[..7]));
}
