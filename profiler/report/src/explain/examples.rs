//! Hand-made requests for unit tests. Times are in milliseconds from the start of the batch.

use std::ops::Range;

use jprof_model::{
    application::{Application, Basis},
    events::Event,
    examples::{self, PERIOD, SECOND, START},
    frames::{Kind, Thread},
    request::{Id, Request},
    samples::{Batch, Counterpart, Response, Sample},
    state::State,
};

pub const MILLI: u64 = SECOND / 1000;

/// Adds a request whose span starts `start_millis` after [`START`], and returns its index. Its
/// route has an escape sequence, which no text may pass on.
pub fn request(batch: &mut Batch, number: u8, start_millis: u64) -> Option<u32> {
    let request = Request {
        trace: Id([number; 16]),
        span: Id([number; 8]),
        name: format!("GET /{number}\x1b[2J").into(),
        start: START + start_millis * MILLI,
        ..Request::default()
    };
    labels(batch, request)
}

/// Returns a batch of `wall` with no samples, whose application is the package `shop`.
pub fn shop() -> Batch {
    let application = Application::new(Basis::Given, ["shop"]);
    Batch { application, ..examples::empty(&[Event::WALL]) }
}

pub fn labels(batch: &mut Batch, request: Request) -> Option<u32> {
    batch.table.requests.push(request);
    Some(batch.table.requests.len() as u32 - 1)
}

/// Returns a call with no trace, which the server began `start_millis` after [`START`].
pub fn call(number: u64, route: &str, start_millis: u64) -> Request {
    Request {
        call: number,
        route: route.into(),
        start: START + start_millis * MILLI,
        ..Request::default()
    }
}

/// Adds the first write of a response. The times are those of the arrival, the read and the write.
pub fn respond<'a>(
    batch: &'a mut Batch,
    request: Option<u32>,
    thread: &str,
    millis: [u64; 3],
) -> &'a mut Response {
    let threads = &mut batch.table.threads;
    let thread = threads.iter().position(|it| *it.name == *thread).unwrap_or_else(|| {
        threads.push(Thread::named(thread));
        threads.len() - 1
    }) as u32;
    let [arrived, read, written] = millis.map(|it| batch.range.start + it * MILLI);
    batch.responses.push(Response {
        thread,
        request,
        arrived,
        read,
        written,
        client_port: 0,
        is_first: true,
    });
    batch.responses.last_mut().unwrap()
}

/// Adds the wait of a pool's thread for its next task.
pub fn idle(batch: &mut Batch, thread: &str, millis: Range<u64>) {
    let frames = "java.util.concurrent.ThreadPoolExecutor.runWorker java.util.concurrent.ThreadPoolExecutor.getTask";
    wait(batch, Event::WALL, None, (thread, frames), millis, State::Idle);
}

/// Adds one measured wait.
pub fn wait<'a>(
    batch: &'a mut Batch,
    event: Event,
    request: Option<u32>,
    (thread, frames): (&str, &str),
    millis: Range<u64>,
    state: State,
) -> &'a mut Sample {
    let sample = examples::add(batch, event, thread, frames, millis.start * MILLI);
    sample.duration = (millis.end - millis.start) * MILLI;
    sample.weight = sample.duration;
    sample.request = request;
    sample.state = event.has_states().then_some(state);
    sample
}

/// Adds one sample of a running thread for each period.
pub fn run(
    batch: &mut Batch,
    request: Option<u32>,
    (thread, frames): (&str, &str),
    millis: Range<u64>,
) {
    for time in millis.step_by((PERIOD / MILLI) as usize) {
        let sample = examples::add(batch, Event::WALL, thread, frames, time * MILLI + PERIOD / 2);
        sample.request = request;
        sample.state = Some(State::Running);
    }
}

/// Request 1 computes for 700 ms. Request 2 takes 910 ms, and has a pool's thread wait for a
/// socket. Request 3 waits 500 ms for a lock that request 1 holds.
pub fn three_requests() -> Batch {
    let mut batch = examples::empty(&[Event::WALL, Event::LOCK_HOLDER]);
    let computing = request(&mut batch, 1, 100);
    let calling = request(&mut batch, 2, 200);
    let blocked = request(&mut batch, 3, 300);
    run(&mut batch, computing, ("a", "shop.Shop.price java.util.HashMap.get"), 100..800);

    let caller = ("b", "shop.Shop.ask java.util.Future.get");
    let worker = ("pool", "shop.Shop.fetch java.net.Socket.read");
    wait(&mut batch, Event::WALL, calling, caller, 200..1110, State::Waiting);
    wait(&mut batch, Event::WALL, calling, worker, 205..1105, State::Io);

    let waiter =
        wait(&mut batch, Event::WALL, blocked, ("c", "shop.Shop.pay"), 300..800, State::Lock);
    let waiter = Counterpart { thread: waiter.thread, stack: waiter.stack, request: computing };
    let holder = ("a", "shop.Shop.price shop.Till");
    wait(&mut batch, Event::LOCK_HOLDER, blocked, holder, 300..800, State::Lock).counterpart =
        Some(waiter);
    batch.table.locations.last_mut().unwrap().lines[0].kind = Kind::Class;
    batch
}
