//! Sends the requests of a test, and keeps the client's time for each one, slow or quick.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use jprof_tests::services::{Call, Client, QUICK_PATH, Service, Trace};

/// The requests that a test has sent.
#[derive(Default)]
pub struct Sent {
    /// These were meant to be slow.
    pub planted: Vec<Call>,
    /// These were meant to be quick, but may have been held up.
    pub others: Vec<Call>,
}

/// Sends a request in a trace of its own. Every other trace asks not to be sampled.
pub fn get_in_new_trace(client: &mut Client, path: &str) -> Call {
    static NEXT: AtomicU32 = AtomicU32::new(100);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    client.get(path, Some(Trace { number, is_sampled: number.is_multiple_of(2) }))
}

/// Runs `work` for each item on a thread of its own, and starts those threads `gap` apart.
pub fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    gap: Duration,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| {
            let thread = scope.spawn(move || work(item));
            sleep(gap);
            thread
        }));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// Sends about a hundred quick requests a second while `plant` runs, and adds them to its result.
pub fn with_background(service: &Service, plant: impl FnOnce() -> Sent + Send) -> Sent {
    let is_over = AtomicBool::new(false);
    let repeat = |path| {
        let (mut client, mut calls) = (service.client(), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            calls.push(client.get(path, None));
            sleep(Duration::from_millis(25));
        }
        calls
    };
    thread::scope(|scope| {
        let background = scope.spawn(|| {
            side_by_side([QUICK_PATH, QUICK_PATH, "/call/15", "/compute/1"], Duration::ZERO, repeat)
        });
        // With a thread of its own, a failure of `plant` cannot leave the background running.
        let sent = scope.spawn(plant).join();
        is_over.store(true, Ordering::Relaxed);
        let mut sent = sent.unwrap();
        sent.others.extend(background.join().unwrap().concat());
        sent
    })
}
