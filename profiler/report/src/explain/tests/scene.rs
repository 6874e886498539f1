//! Builds recordings in which several threads of one JVM hold each other up.

use std::ops::Range;

use jprof_model::{
    frames::{Kind, NOT_SAMPLED, Thread},
    samples::{Counterpart, CpuLimit, Pause, Reply, Stall, StallCause},
    wait_facts::WaitFacts,
};

use super::*;
use crate::{explain::Cause, summary::cause_words::sentences};

const SERVER: &str = "org.apache.catalina.connector.CoyoteAdapter.service";
const EXECUTOR: &str = "java.util.concurrent.ThreadPoolExecutor.runWorker";
pub const PEER: &str = "10.0.3.7:8080";
pub const READ: &str = "shop.Supplier.ask java.net.Socket.read";

/// A thread with its request, and the frames that all its stacks begin with.
#[derive(Clone, Copy)]
pub struct Who {
    thread: &'static str,
    request: Option<u32>,
    root: &'static str,
}

pub struct Scene(pub Batch);

/// Returns the id of a thread whose name ends with a number.
fn id(thread: &str) -> Pid {
    Pid(thread.rsplit('-').next().unwrap().parse().unwrap())
}

pub fn from_peer() -> WaitFacts {
    WaitFacts { peer: Some(PEER.into()), ..WaitFacts::default() }
}

pub fn woken_by(waker: Who) -> WaitFacts {
    let (waker_id, waker) = (Some(id(waker.thread)), Some(waker.thread.into()));
    WaitFacts { waker, waker_id, ..WaitFacts::default() }
}

/// Returns a thread of an executor, which has no request.
pub fn helper(thread: &'static str) -> Who {
    Who { thread, request: None, root: EXECUTOR }
}

impl Scene {
    pub fn new() -> Self {
        let application = shop().application;
        Self(Batch {
            application,
            ..jprof_model::examples::empty(&[Event::WALL, Event::ALLOC, Event::LOCK_HOLDER])
        })
    }

    /// Adds a request that a server's thread has answered.
    pub fn serve(&mut self, thread: &'static str, route: &str, millis: Range<u64>) -> Who {
        self.serve_late(thread, route, [millis.start, millis.start, millis.end])
    }

    /// The times are those of the request's arrival, its read and its response.
    pub fn serve_late(&mut self, thread: &'static str, route: &str, millis: [u64; 3]) -> Who {
        let number = self.0.table.requests.len() as u64 + 1;
        let request = labels(&mut self.0, call(number, route, millis[1]));
        respond(&mut self.0, request, thread, millis);
        Who { thread, request, root: SERVER }
    }

    pub fn wait(
        &mut self,
        who: Who,
        frames: &str,
        millis: Range<u64>,
        state: State,
        facts: WaitFacts,
    ) {
        let attributes = self.0.table.attributes.intern(&facts.attributes());
        let place = (who.thread, &*format!("{} {frames}", who.root));
        wait(&mut self.0, Event::WALL, who.request, place, millis, state).attributes = attributes;
    }

    /// Adds a wait of which the kernel has reported only the times, and so not the request either.
    pub fn wait_without_stack(&mut self, thread: &str, millis: Range<u64>) {
        wait(&mut self.0, Event::WALL, None, (thread, NOT_SAMPLED), millis, State::Waiting);
        self.0.table.locations.last_mut().unwrap().lines[0].kind = Kind::Marker;
    }

    /// Adds a wait for [`PEER`] within the application's `method`.
    pub fn ask(&mut self, who: Who, method: &str, millis: Range<u64>) {
        self.wait(who, &format!("{method} {READ}"), millis, State::Io, from_peer());
    }

    /// Adds a wait for a `shop.Till`, which another thread holds within a method.
    pub fn await_lock(
        &mut self,
        who: Who,
        frames: &str,
        millis: Range<u64>,
        (holder, method): (Who, &str),
    ) {
        self.wait(who, frames, millis.clone(), State::Lock, WaitFacts::default());
        let waiter = self.0.samples.last().unwrap();
        let waiter =
            Counterpart { thread: waiter.thread, stack: waiter.stack, request: holder.request };
        let place = (holder.thread, &*format!("{method} shop.Till"));
        wait(&mut self.0, Event::LOCK_HOLDER, who.request, place, millis, State::Lock)
            .counterpart = Some(waiter);
        let lines = self.0.table.locations.iter_mut().flat_map(|it| &mut it.lines);
        lines.filter(|it| &*it.function.name == "shop.Till").for_each(|it| it.kind = Kind::Class);
    }

    pub fn run(&mut self, who: Who, frames: &str, millis: Range<u64>) {
        run(&mut self.0, who.request, (who.thread, &format!("{} {frames}", who.root)), millis);
    }

    pub fn rest(&mut self, who: Who, millis: Range<u64>, facts: WaitFacts) {
        let frames = "java.util.concurrent.ThreadPoolExecutor.getTask";
        self.wait(Who { request: None, root: EXECUTOR, ..who }, frames, millis, State::Idle, facts);
    }

    pub fn allocate(&mut self, who: Who, method: &str, millis: u64, bytes: u64) {
        let place = (who.thread, method);
        wait(&mut self.0, Event::ALLOC, who.request, place, millis..millis, State::Running)
            .weight = bytes;
    }

    /// Adds a reply that a selector has read as soon as it arrived.
    pub fn reply(&mut self, peer: &str, millis: Range<u64>) {
        self.0.table.threads.push(Thread::named("selector-99"));
        let [sent, read] = [millis.start, millis.end].map(|it| START + it * MILLI);
        self.0.replies.push(Reply {
            thread: self.0.table.threads.len() as u32 - 1,
            request: None,
            peer: peer.parse().unwrap(),
            local_port: 40_000,
            sent,
            arrived: read,
            read,
            count: 1,
        });
    }

    /// Adds a pause, of which the first `stopping` milliseconds go by until all threads have stopped.
    pub fn pause(&mut self, reason: &str, millis: Range<u64>, stopping: u64) {
        let pause = Pause {
            operation: "G1CollectFull".into(),
            collector: "G1".into(),
            reason: reason.into(),
            time_to_safepoint: stopping * MILLI,
            count: 1,
        };
        let range = START + millis.start * MILLI..START + millis.end * MILLI;
        self.0.stalls.push(Stall { process: Pid(0), range, cause: StallCause::Pause(pause) });
    }

    /// Adds a time for which a limit of `quota` milliseconds in each hundred has stopped the JVM.
    pub fn throttle(&mut self, quota: u64, millis: Range<u64>) {
        let (quota, period) = (quota * MILLI, 100 * MILLI);
        let limit = CpuLimit { cgroup: "pod".into(), is_inherited: false, quota, period };
        let range = START + millis.start * MILLI..START + millis.end * MILLI;
        self.0.stalls.push(Stall { process: Pid(0), range, cause: StallCause::Throttle(limit) });
    }

    pub fn finish(mut self) -> Batch {
        self.0.table.threads.iter_mut().for_each(|it| it.id = id(&it.name));
        self.0.samples.sort_by_key(|it| it.time + it.duration);
        self.0
    }

    /// Returns the causes of the slowest request to `GET /pay`.
    pub fn causes(self) -> Vec<Cause> {
        let mut requests = explained(self.finish()).into_iter();
        requests.find(|it| it.route.as_deref() == Some("GET /pay")).unwrap().causes
    }

    /// Returns the words for its largest cause, without the ids of other requests.
    pub fn words(self) -> String {
        let ids = regex_lite::Regex::new(r"(, such as)? ?\(?request [0-9a-f]{8,}\)").unwrap();
        let close = |it: &regex_lite::Captures<'_>| if it.get(1).is_some() { ")" } else { "" };
        ids.replace_all(&sentences(&self.causes()[0]), close).into()
    }
}
