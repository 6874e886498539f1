//! Records two services with no tracing, while it plants incidents in them.

use std::{
    fs::OpenOptions,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener},
    thread::{self, sleep},
    time::Duration,
};

use jprof_tests::{Jdk, Recording, Sandbox, Workload, jprof, rig::Cgroup, run, services::get_once};

use crate::requests::traffic::side_by_side;

const DELAY: Duration = Duration::from_millis(600);
const HEAD_START: Duration = Duration::from_millis(80);
const LIMIT_PERCENT: u32 = 20;

/// Writes `shop.jfr` and `shop.html`, in which `till` has a lock and a semaphore to wait for, and
/// `warehouse` a supplier, a pipe, an executor and a CPU limit. Returns the supplier's address.
pub fn record(jdk: &Jdk, sandbox: &Sandbox) -> String {
    let supplier = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (address, pipe) = (supplier.local_addr().unwrap(), sandbox.path("scanner"));
    run(&format!("mkfifo {}", pipe.display()));
    let mut scanner = OpenOptions::new().read(true).write(true).open(&pipe).unwrap();
    let cgroup = Cgroup::with_cpu_limit(1000);
    let mut workloads = [
        "-Dotel.service.name=till -Dmillis=700 Checkout".into(),
        format!("-Dotel.service.name=warehouse Warehouse {} {}", address.port(), pipe.display()),
    ]
    .map(|arguments| Workload::spawn(jdk.command(&arguments)));
    let [till, warehouse] = &workloads.each_mut().map(|it| it.wait_for("port "));
    cgroup.add(&workloads[1]);
    // These load the classes, and make each pool start all its threads.
    for _ in 0..8 {
        get_once(till, "/pay");
        get_once(warehouse, "/confirm");
    }

    let [first, second] = workloads.each_ref().map(Workload::pid);
    let [file, page] = ["shop.jfr", "shop.html"].map(|it| sandbox.path(it));
    let outputs = format!("-o {} -o {}", file.display(), page.display());
    let mut recording =
        Recording::start(jprof(&format!("-p {first} -p {second} -e all -F 499 {outputs}")));
    recording.catch_up();
    let send = |port, paths: &[&str]| side_by_side(paths, HEAD_START, |it| get_once(port, it));
    thread::scope(|scope| {
        scope.spawn(|| {
            send(till, &["/reload", "/pay", "/pay", "/pay"]);
            send(till, &["/export", "/receipt", "/receipt"]);
        });
        scope.spawn(|| {
            let (mut connection, _) = supplier.accept().unwrap();
            connection.read_exact(&mut [0]).unwrap();
            sleep(DELAY);
            connection.write_all(b"!").unwrap();
            scanner.write_all(b"!").unwrap();
        });
        send(warehouse, &["/stock", "/label"]);
        send(warehouse, &["/newsletter", "/confirm"]);
        cgroup.set_cpu_limit(LIMIT_PERCENT);
        get_once(warehouse, "/count");
    });
    recording.stop();
    address.to_string()
}
