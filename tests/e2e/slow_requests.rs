//! Tests that jprof finds slow requests and their causes, in a real Spring Boot service, both
//! under OpenTelemetry's Java agent and with no tracing. `requests` tests all other set-ups.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use jprof_tests::{
    Jdk, Recording, Sandbox, Shop, Trace, Workload, jprof,
    services::{Client, setups::Patterns},
    stolen_seconds,
};

use crate::requests::{
    comparison::Comparison,
    listing::{record, record_events},
    traffic::{Sent, side_by_side},
};

/// Sends one request that holds a lock, and one that waits for it. Returns the milliseconds that
/// each took.
fn contend(shop: &Shop, millis: u32, traces: [Option<Trace>; 2]) -> [f64; 2] {
    thread::scope(|scope| {
        let holder = scope.spawn(|| shop.get(&format!("/count/{millis}"), traces[0]));
        sleep(Duration::from_millis(u64::from(millis) / 4));
        let waiter = shop.get("/pay", traces[1]);
        [holder.join().unwrap(), waiter]
    })
}

/// Sends five slow requests while the service is under load. Returns the milliseconds that each
/// took, in the order of their trace numbers, and those that a hypervisor stole during the first.
fn send_slow_requests(shop: &Shop) -> ([f64; 5], f64) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for path in ["/price/1", "/stock/10", "/order/20"] {
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    shop.get(path, None);
                    sleep(Duration::from_millis(20));
                }
            });
        }
        let stolen_before = stolen_seconds();
        let computes = shop.get("/price/1800", Some(Trace::sampled(0)));
        let stolen_millis = 1000.0 * (stolen_seconds() - stolen_before);
        let reads = shop.get("/stock/1500", Some(Trace { number: 1, is_sampled: false }));
        let [holds, waits] = contend(shop, 1200, [2, 3].map(|it| Some(Trace::sampled(it))));
        let delegates = shop.get("/order/700", Some(Trace::sampled(4)));
        is_over.store(true, Ordering::Relaxed);
        ([computes, reads, holds, waits, delegates], stolen_millis)
    })
}

/// Checks milliseconds to within 10%. `found` may also lack the `stolen` ones.
#[track_caller]
fn expect_near(found: f64, truth: f64, stolen: f64, text: &str) {
    let allowed = 0.9 * truth - stolen..=1.1 * truth;
    assert!(allowed.contains(&found), "{found} ms for {truth:.0}:\n{text}");
}

fn expect_causes(arguments: &str) {
    let shop = &Shop::start(&Jdk::newest(), &format!("-XX:TieredStopAtLevel=1 {arguments}"));
    for turn in 0..20 {
        for path in ["/price/1", "/stock/0", "/order/0"] {
            shop.get(path, Some(Trace { number: 9, is_sampled: turn % 2 == 0 }));
        }
        contend(shop, 4, [None; 2]);
    }
    let sandbox = Sandbox::create();
    let recording = Recording::start(jprof(&format!(
        "-p {} -e all -o {}",
        shop.workload.pid(),
        sandbox.path("app.jfr").display()
    )));
    let (times, stolen_millis) = send_slow_requests(shop);
    let summary = recording.stop().summary;
    assert!(summary.contains("GET /stock/{millis}"), "{summary}");

    let holder = &*format!(
        "held by GET /count/{{millis}} (trace {}) in shop.Shop.count",
        Trace::sampled(2).id()
    );
    let causes = [
        ("GET /price/{millis}", "running", "Ran for ", "in shop.Shop.price"),
        ("GET /stock/{millis}", "io", "for 127.0.0.1:", "in shop.Shop.stock"),
        ("GET /count/{millis}", "waiting", "Slept", "in shop.Shop.count"),
        ("GET /pay", "lock", holder, "ReentrantLock$NonfairSync), in shop.Shop.pay"),
        ("GET /order/{millis}", "io", "for 127.0.0.1:", "in shop.Shop.stock"),
    ];
    // The shop's supplier runs in the same JVM, and its slow calls are requests too.
    let [list, _] = sandbox.run("report app.jfr --slowest 5 --route GET");
    println!("{times:.0?}\n{list}");
    let lines = Vec::from_iter(list.lines().skip(1));
    for (number, ((route, state, cause, place), rows)) in
        causes.into_iter().zip(lines.chunks(3)).enumerate()
    {
        assert!(
            rows[0].ends_with(&format!("{}  {route}", Trace::sampled(number as u32).id())),
            "{list}"
        );
        assert!(rows[2].contains(cause) && rows[2].contains(place), "{list}");
        let length = rows[0].split_whitespace().next().unwrap().parse().expect(&list);
        expect_near(length, times[number], 0.0, &list);
        let (_, split) = rows[1].split_once(&format!(": {state} ")).expect(&list);
        // Under this load, a request that computes also waits for a CPU, so its runnable time
        // counts too.
        let parts = split
            .split(", ")
            .enumerate()
            .filter(|(index, part)| *index == 0 || part.starts_with("runnable"));
        let millis =
            parts.map(|(_, part)| part.split(' ').find_map(|it| it.parse::<f64>().ok()).unwrap());
        // No timer ticks while a hypervisor has stopped the CPU, so that time is rightly not seen.
        let stolen = if state == "running" { stolen_millis } else { 0.0 };
        expect_near(millis.sum(), times[number], stolen, &list);
    }
    let [groups, _] = sandbox.run("report app.jfr --causes --route GET./pay");
    assert!(groups.contains(holder) && groups.contains("It hit GET /pay, from"), "{groups}");
    for (number, parts) in
        [(3, ["lock       [", holder]), (4, ["waiting    [", "io         [pool-"])]
    {
        let [timeline, _] =
            sandbox.run(&format!("report app.jfr --trace {}", Trace::sampled(number).id()));
        println!("{timeline}");
        let rows = timeline.split_once("at ms").expect(&timeline).1;
        assert!(parts.iter().all(|part| rows.contains(part)), "{timeline}");
    }
}

#[test]
fn on_platform_threads_the_slowest_requests_are_listed_with_their_causes() {
    expect_causes("");
}

#[test]
fn on_virtual_threads_the_slowest_requests_are_listed_with_their_causes() {
    expect_causes("-Dspring.threads.virtual.enabled=true");
}

#[test]
fn without_tracing_slow_requests_are_listed_by_their_routes() {
    let shop = &Shop::without_tracing(&Jdk::newest(), "-XX:TieredStopAtLevel=1");
    let send = |paths: &[&str]| {
        side_by_side(paths, Duration::from_millis(40), |path| shop.client().get(path, None))
    };
    send(&["/price/1", "/stock/0", "/order/0"]);
    let (sent, listed) = record(&shop.workload, || Sent {
        planted: send(&["/order/900", "/stock/700", "/price/600", "/stock/400"]),
        others: send(&["/stock/30"; 8]),
    });
    let comparison = Comparison::new(&sent, &listed, Patterns::Braces, false);
    comparison.expect_found(100);
    comparison.expect_no_false_claim(|_| false);
    for (call, listed) in comparison.found().filter(|it| it.0.path.starts_with("/stock")) {
        let cause = [listed.main_cause("kind"), listed.main_cause("method")];
        assert_eq!(cause, ["network", "shop.Shop.stock"], "{call:?}: {}", listed.json);
    }
}

#[test]
fn in_a_server_that_jprof_does_not_know_the_accept_queue_counts_on_any_kernel() {
    let mut kiosk = Workload::spawn(Jdk::newest().command("Kiosk"));
    let port = kiosk.wait_for("port ").parse().unwrap();
    let get = |path| Client::new(port).get(path, None);
    get("/sleep/1");
    let (sent, listed) = record_events(&kiosk, "wall", || Sent {
        planted: side_by_side(["/sleep/2500", "/sleep/0"], Duration::from_millis(300), get),
        others: Vec::new(),
    });
    let comparison = Comparison::new(&sent, &listed, Patterns::Unreadable, false);
    comparison.expect_found(100);
    comparison.expect_no_false_claim(|_| false);
    let causes = Vec::from_iter(listed.iter().map(|it| it.main_cause("kind")));
    assert_eq!(causes, ["sleep", "queue"]);
}
