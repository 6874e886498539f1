//! Measures jprof's own CPU time while thousands of requests wait on virtual threads.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use jprof_tests::{
    Jdk, Recording, Sandbox, cpu_time, jprof,
    services::{Service, allow_many_connections, setups::BOOT_4_CROWDED},
};

use crate::figures::{header, rounds};

const CLIENTS: u32 = 5_000;
const REQUEST: Duration = Duration::from_secs(10);

pub fn on_virtual_threads(jdk: &Jdk) {
    allow_many_connections();
    let (service, sandbox) = (&Service::start(jdk, &BOOT_4_CROWDED), Sandbox::create());
    let (pid, file) = (service.workload.pid(), sandbox.path("app.jfr"));
    let recording = Recording::start(jprof(&format!("-p {pid} -e all -o {}", file.display())));
    let is_over = &AtomicBool::new(false);
    let [percent] = thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(move || {
                let mut client = service.client();
                while !is_over.load(Ordering::Relaxed) {
                    client.get(&format!("/sleep/{}", REQUEST.as_millis()), None);
                }
            });
            sleep(REQUEST / CLIENTS);
        }
        let pid = recording.pid();
        let measuring = scope.spawn(move || {
            rounds(7, || {
                let (before, began) = (cpu_time(pid), Instant::now());
                sleep(Duration::from_secs(3));
                [(cpu_time(pid) - before).div_duration_f64(began.elapsed()) * 100.0]
            })
        });
        // A failure must end the load too.
        let runs = measuring.join();
        is_over.store(true, Ordering::Relaxed);
        runs.unwrap()
    });
    header(&["Virtual threads", "% of a core in jprof"]);
    println!("| {CLIENTS} requests of {REQUEST:?} in flight | {percent:.0} |");
}
