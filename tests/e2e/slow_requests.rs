//! From a slow request to its cause, in a real Spring Boot service under OpenTelemetry's Java agent.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use jprof_tests::{Desk, Jdk, Recording, Workload, jprof};

fn trace_id(number: u32) -> String {
    format!("{:032x}", 0xabc_0000 + number)
}

/// Returns the milliseconds that it took. A caller can have a trace left unrecorded.
fn get(port: u16, path: &str, trace: Option<(u32, bool)>) -> f64 {
    let parent = trace.map(|(number, is_sampled)| format!("traceparent: 00-{}-00000000000000ff-0{}\r\n", trace_id(number), u8::from(is_sampled)));
    let (began, mut stream, mut answer) = (Instant::now(), TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    let request = format!("GET {path} HTTP/1.0\r\n{}\r\n", parent.unwrap_or_default());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    began.elapsed().as_secs_f64() * 1e3
}

/// One request waits for the lock that another holds. Returns the times of the holder and the waiter.
fn contend(port: u16, millis: u32, traces: [Option<(u32, bool)>; 2]) -> [f64; 2] {
    thread::scope(|scope| {
        let holder = scope.spawn(|| get(port, &format!("/count/{millis}"), traces[0]));
        sleep(Duration::from_millis(u64::from(millis) / 4));
        let waiter = get(port, "/pay", traces[1]);
        [holder.join().unwrap(), waiter]
    })
}

/// Under load, and in the order of their traces' numbers.
fn plant(port: u16) -> [f64; 5] {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for path in ["/price/1", "/stock/10", "/order/20"] {
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    get(port, path, None);
                    sleep(Duration::from_millis(20));
                }
            });
        }
        let computes = get(port, "/price/1800", Some((0, true)));
        let reads = get(port, "/stock/1500", Some((1, false)));
        let [holds, waits] = contend(port, 1200, [2, 3].map(|it| Some((it, true))));
        let delegates = get(port, "/order/700", Some((4, true)));
        is_over.store(true, Ordering::Relaxed);
        [computes, reads, holds, waits, delegates]
    })
}

#[track_caller]
fn expect_near(found: &str, truth: f64, text: &str) {
    let found: f64 = found.parse().expect(text);
    assert!((found / truth - 1.0).abs() <= 0.1, "{found} ms for {truth:.0}:\n{text}");
}

fn expect_causes(arguments: &str) {
    let java = format!("$AGENT -XX:TieredStopAtLevel=1 -XX:+UseSerialGC {arguments} shop.Shop");
    let mut shop = Workload::spawn(Jdk::newest().with_libraries("spring", &java));
    let port = shop.wait_for("port ").parse().unwrap();
    for turn in 0..20 {
        for path in ["/price/1", "/stock/0", "/order/0"] {
            get(port, path, Some((9, turn % 2 == 0)));
        }
        contend(port, 4, [None; 2]);
    }
    let desk = Desk::with(&[]);
    let recording = Recording::start(jprof(&format!("-p {} -e all -o {}", shop.pid(), desk.path("app.jfr").display())));
    let times = plant(port);
    let summary = recording.stop().summary;
    assert!(summary.contains("GET /stock/{millis}"), "{summary}");

    let holder = "ReentrantLock$NonfairSync, held by shop.Shop.count (";
    let causes = [
        ("GET /price/{millis}", "running", "Ran for ", "in shop.Shop.price"),
        ("GET /stock/{millis}", "io", "for I/O", "in shop.Shop.stock"),
        ("GET /count/{millis}", "waiting", "Slept", "in shop.Shop.count > java.lang.Thread.sleep"),
        ("GET /pay", "lock", holder, &format!("trace {}", trace_id(2))),
        ("GET /order/{millis}", "io", "for I/O", "in shop.Shop.stock"),
    ];
    let [list, _] = desk.run("report app.jfr --slowest 5");
    println!("{times:.0?}\n{list}");
    let lines = Vec::from_iter(list.lines().skip(1));
    for (number, ((route, state, cause, place), rows)) in causes.into_iter().zip(lines.chunks(3)).enumerate() {
        assert!(rows[0].ends_with(&format!("{}  {route}", trace_id(number as u32))), "{list}");
        assert!(rows[2].contains(cause) && rows[2].contains(place), "{list}");
        expect_near(rows[0].split_whitespace().next().unwrap(), times[number], &list);
        let (_, split) = rows[1].split_once(&format!(": {state} ")).expect(&list);
        // What computes also waits for a CPU, beside the load.
        let parts = split.split(", ").enumerate().filter(|(index, part)| *index == 0 || part.starts_with("runnable"));
        let millis = parts.map(|(_, part)| part.split(' ').find_map(|it| it.parse::<f64>().ok()).unwrap());
        expect_near(&millis.sum::<f64>().to_string(), times[number], &list);
    }
    for (number, parts) in [(3, ["lock       [", holder]), (4, ["waiting    [", "io         [pool-"])] {
        let [story, _] = desk.run(&format!("report app.jfr --trace {}", trace_id(number)));
        println!("{story}");
        let rows = story.split_once("at ms").expect(&story).1;
        assert!(parts.iter().all(|part| rows.contains(part)), "{story}");
    }
}

#[test]
fn on_platform_threads_the_planted_ones_top_the_list_with_their_causes() {
    expect_causes("");
}

#[test]
fn on_virtual_threads_too() {
    expect_causes("-Dspring.threads.virtual.enabled=true");
}
