//! Tests that no slow request is lost among thousands that wait on virtual threads.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use jprof_tests::{
    Jdk,
    services::{Call, Service, allow_many_connections, setups::BOOT_4_CROWDED},
};

use super::{
    comparison::Comparison,
    listing::record,
    scenarios::is_job,
    traffic::{Sent, side_by_side, with_background},
};

const CROWD: u32 = 5_000;
/// The crowd's requests arrive evenly over this time, which a service on two cores can keep up with.
const ARRIVAL: Duration = Duration::from_secs(5);

/// Sends requests of 9 to 11 seconds, so that all of them are in flight for some seconds.
fn send_crowd(service: &Service) -> Vec<Call> {
    let began = Instant::now();
    side_by_side(0..CROWD, Duration::ZERO, |number| {
        sleep((ARRIVAL * number / CROWD).saturating_sub(began.elapsed()));
        service.client().get(&format!("/sleep/{}", 9_000 + number * 773 % 2_000), None)
    })
}

/// Sends requests of just over a second. They are the youngest in the crowd, and the easiest to miss.
fn send_latecomers(service: &Service) -> Vec<Call> {
    let routes = ["query", "call", "sleep"].into_iter().cycle();
    side_by_side(routes.zip(0..18), Duration::from_millis(90), |(route, number)| {
        service.client().get(&format!("/{route}/{}", 1_050 + 25 * number), None)
    })
}

#[test]
fn among_5000_requests_on_virtual_threads_each_one_over_a_second_is_listed() {
    allow_many_connections();
    for jdk in Jdk::since(21) {
        let setup = BOOT_4_CROWDED;
        let service = &Service::start(&jdk, &setup);
        let plant = || {
            thread::scope(|scope| {
                let crowd = scope.spawn(|| send_crowd(service));
                sleep(ARRIVAL + Duration::from_millis(500));
                let planted = [send_latecomers(service), crowd.join().unwrap()].concat();
                Sent { planted, others: Vec::new() }
            })
        };
        let (sent, listed) = record(&service.workload, || with_background(service, plant));
        let last_start = sent.planted.iter().map(|it| it.start).fold(0.0, f64::max);
        let in_flight = sent.planted.iter().filter(|it| it.start + it.millis > last_start).count();
        assert!(in_flight >= CROWD as usize, "only {in_flight} requests were in flight at once");

        let comparison = Comparison::new(&sent, &listed, setup.program.patterns, false);
        comparison.expect_found(100);
        comparison.expect_no_false_claim(is_job);
        for (call, listed) in comparison.found() {
            let waiter = match call.path.split('/').nth(1) {
                Some("query") => "example.store.Catalog.count",
                Some("call") => "example.store.Supplier.ask",
                _ => "example.Work.sleep",
            };
            assert_eq!(listed.main_cause("method"), waiter, "{}", listed.json);
        }
    }
}
