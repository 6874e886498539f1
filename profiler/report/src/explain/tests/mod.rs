mod calls;
mod causes;
mod culprits;
mod live;
mod responses;
mod scene;
mod stream;
mod tasks;
mod usual;

use jprof_model::{
    Pid,
    events::Event,
    examples::START,
    request::{Id, Request},
    samples::{Batch, Sink},
    state::State,
};

use super::{
    CauseKind, Explainer, Explanation, Ranking, Selection, Slowest,
    examples::{MILLI, call, idle, labels, request, respond, run, shop, three_requests, wait},
};
use crate::filter::Identity;

const FETCH: &str = "shop.Shop.fetch java.net.Socket.read";
/// The same wait, on a thread of Tomcat.
const SERVED_FETCH: &str =
    "org.apache.catalina.connector.CoyoteAdapter.service shop.Shop.fetch java.net.Socket.read";
const SERVED_JOIN: &str = "org.apache.catalina.connector.CoyoteAdapter.service shop.Shop.ask java.util.concurrent.FutureTask.get";

fn ranking(selection: Selection, batches: &[Batch]) -> Ranking {
    let mut slowest = Slowest::new(usize::MAX, 0, selection);
    batches.iter().for_each(|batch| slowest.add(batch));
    slowest.finish()
}

fn explained(batch: Batch) -> Vec<Explanation> {
    ranking(Selection::default(), &[batch]).requests
}

fn durations(requests: &[Explanation]) -> Vec<u64> {
    requests.iter().map(|it| it.duration() / MILLI).collect()
}

fn kinds_and_millis(explanation: &Explanation) -> Vec<(CauseKind, u64)> {
    explanation.causes.iter().map(|cause| (cause.kind, cause.nanos / MILLI)).collect()
}

/// Returns a span of trace 1 that has no start and no name, as when the trace is not sampled.
fn span(number: u8) -> Request {
    Request { trace: Id([1; 16]), span: Id([number; 8]), ..Request::default() }
}

fn context(key: &str, value: &str) -> Request {
    Request { context: [(key.into(), value.into())].into(), ..Request::default() }
}

/// Adds a wait for I/O.
fn fetch(
    batch: &mut Batch,
    request: Option<u32>,
    thread: (&str, &str),
    millis: std::ops::Range<u64>,
) {
    wait(batch, Event::WALL, request, thread, millis, State::Io);
}
