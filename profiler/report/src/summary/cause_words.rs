//! Puts a [`Cause`] and its culprit into English, for a reader who has not seen the manual.

use jprof_model::{
    text::short_name,
    wait_facts::{CLIENT, KERNEL, UNNAMED_PROCESS},
};

use super::{millis, stalls};
use crate::explain::{
    Actor, Cause, CauseKind, Culprit, Doing, PauseBlame, Place, QueueKind, Resource,
};

/// From this many round trips on, their number is part of the cause.
const MANY_ROUND_TRIPS: u64 = 5;

/// Describes a cause in a sentence, and its main culprit in another.
pub fn sentences(cause: &Cause) -> String {
    describe(cause, Some(cause.nanos)).join(" ")
}

/// Does the same without times, for a cause that stands for those of many requests.
pub fn without_times(cause: &Cause) -> String {
    lines_without_times(cause).join(" ")
}

/// Returns the words of [`without_times`], with the culprit on a line of its own.
pub(super) fn lines_without_times(cause: &Cause) -> Vec<String> {
    describe(cause, None)
}

fn describe(cause: &Cause, nanos: Option<u64>) -> Vec<String> {
    let time =
        |before: &str| nanos.map(|it| format!("{before}{} ms", millis(it))).unwrap_or_default();
    let (waited, for_time, at) = (format!("Waited{}", time(" ")), time(" for "), location(cause));
    let time_and_place =
        if nanos.is_some() { format!("{for_time}{at}") } else { at.replacen(',', "", 1) };
    let resource = cause.resource.as_ref();
    let what = match (cause.kind, resource) {
        (CauseKind::Cpu, _) => format!("Ran{time_and_place}"),
        (CauseKind::Throttled, Some(Resource::Stall(it))) => {
            format!("Was throttled{for_time} by {}", stalls::title(it))
        }
        (CauseKind::Throttled, _) => format!("Was throttled{for_time} by a CPU limit"),
        (CauseKind::Pause, Some(Resource::Stall(it))) => {
            format!("Was stopped{for_time} by a pause of the JVM: {}", stalls::title(it))
        }
        (CauseKind::Pause, _) => format!("Was held up{for_time} within the JVM{at}"),
        (CauseKind::Sleep, Some(Resource::Time)) => format!("Slept{time_and_place}"),
        (CauseKind::Sleep, _) => {
            format!("{waited} for a result or a signal{at}. No thread was seen to work on that")
        }
        (CauseKind::Queue, None) => {
            format!("{waited} in the server's queue for a thread to take it up")
        }
        (CauseKind::Unknown, _) => format!(
            "The cause is unknown. No thread was seen with the request{for_time}, as when asynchronous code waits for a timer or for several replies"
        ),
        (CauseKind::Network, _) => {
            let span = cause.client_span.as_deref().map(|it| format!(" ({})", short_name(it)));
            let count = cause.count.filter(|it| *it >= MANY_ROUND_TRIPS);
            let trips = count.map(|it| format!("about {} round trips to ", rounded(it)));
            let peer = resource.map_or_else(|| "another server".into(), name);
            format!(
                "{waited} for {}{peer}{}{at}",
                trips.unwrap_or_default(),
                span.unwrap_or_default()
            )
        }
        (kind, resource) => format!("{waited} for {}{at}", awaited(kind, resource)),
    };
    let helper = cause
        .helper
        .as_deref()
        .filter(|_| cause.culprits.is_empty() || cause.kind == CauseKind::Lock);
    let helper = helper
        .filter(|_| nanos.is_some())
        .map(|it| format!("That was on [{}], whose result the request needed.", short_name(it)));
    let culprit = cause.culprits.first().map(|it| blame(cause, it, nanos.is_some()));
    [Some(what + "."), helper, culprit].into_iter().flatten().collect()
}

/// Keeps two digits of an estimate.
fn rounded(count: u64) -> u64 {
    let step = 10_u64.pow(count.max(10).ilog10() - 1);
    count.saturating_add(step / 2) / step * step
}

/// Returns ", in" and the method, if the cause has one.
fn location(cause: &Cause) -> String {
    let Some(first) = cause.places.first().filter(|it| is_method(&it.method)) else {
        return String::new();
    };
    let mainly = if cause.places.len() > 1 { "mainly " } else { "" };
    // A named resource says more than the library's method. A loop is often in the caller.
    let is_loop = cause.kind == CauseKind::Network && cause.count >= Some(MANY_ROUND_TRIPS);
    match &first.caller {
        Some(caller) if is_loop => format!(", {mainly}in {}, called from {caller}", first.method),
        _ if cause.resource.is_some() => format!(", {mainly}in {}", first.method),
        _ => format!(", {mainly}in {}", place(first)),
    }
}

/// A marker, which is in brackets, is no method.
pub(super) fn is_method(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('[')
}

pub(super) fn place(Place { method, callee, .. }: &Place) -> String {
    match callee {
        Some(callee) => format!("{method} > {callee}"),
        None => method.to_string(),
    }
}

/// Returns the heaviest place of a cause that is a method.
pub fn main_place(cause: &Cause) -> Option<&Place> {
    cause.places.iter().find(|it| is_method(&it.method))
}

/// Names what a cause waited for, as data. A peer has the name of the span for the call to it.
pub fn resource_of(cause: &Cause) -> Option<String> {
    match (resource_name(cause.resource.as_ref()), &cause.client_span) {
        (Some(peer), Some(span)) => Some(format!("{peer} ({})", short_name(span))),
        (peer, span) => peer.or_else(|| span.as_deref().map(short_name)),
    }
}

pub(super) fn resource_name(resource: Option<&Resource>) -> Option<String> {
    resource.filter(|it| **it != Resource::Time).map(name)
}

/// Returns the bare name of a resource.
pub fn name(resource: &Resource) -> String {
    match resource {
        Resource::Lock { class: name }
        | Resource::Peer(name)
        | Resource::File(name)
        | Resource::Queue { name, .. }
        | Resource::Pool { name: Some(name), .. } => short_name(name),
        Resource::Pool { kind, name: None } => kind.name.into(),
        Resource::Initializer { class } => {
            format!("the static initialiser of {}", class.as_deref().unwrap_or("a class"))
        }
        Resource::Stall(reason) => stalls::title(reason),
        Resource::CarrierThread => "the platform threads that run virtual threads".into(),
        Resource::Time => "the clock".into(),
    }
}

/// Returns the words that follow "waited for".
pub(super) fn awaited(kind: CauseKind, resource: Option<&Resource>) -> String {
    let Some(resource) = resource else {
        return match kind {
            CauseKind::CpuWait | CauseKind::Throttled => "a CPU",
            CauseKind::Lock => "a lock",
            CauseKind::Network => "another server",
            CauseKind::File => "a file or a pipe",
            CauseKind::OtherIo => "I/O",
            CauseKind::Pause => "the JVM",
            _ => "a result or a signal",
        }
        .into();
    };
    let name = name(resource);
    match resource {
        Resource::Lock { .. } => format!("a lock ({name})"),
        Resource::File(path) if !path.starts_with("pipe:") => format!("the file {name}"),
        Resource::Pool { kind, .. } => format!("a {} of {name}", kind.member),
        Resource::Queue { kind: QueueKind::Server, .. } => {
            format!("a free thread of the server's pool {name}")
        }
        Resource::Queue { kind: QueueKind::Executor, .. } => {
            format!("a free thread of the executor {name}")
        }
        Resource::Queue { kind: QueueKind::EventLoop, .. } => format!("the event loop {name}"),
        Resource::CarrierThread => format!("one of {name}"),
        Resource::Stall(_) if kind == CauseKind::Pause => "a pause of the JVM".into(),
        _ => name,
    }
}

/// Returns the sentence on a cause's largest culprit.
fn blame(cause: &Cause, culprit: &Culprit, has_times: bool) -> String {
    // Any other culprit is worth a mention from a tenth of the wait on.
    let is_all = culprit.nanos >= cause.nanos / 10 * 9;
    let mut part = match (is_all, has_times) {
        (true, _) => String::new(),
        (false, true) => format!(" for {} ms of that", millis(culprit.nanos)),
        (false, false) if culprit.nanos > cause.nanos / 2 => " for most of that".into(),
        (false, false) => " for a part of that".into(),
    };
    let opening = match (cause.kind, &cause.resource, cause.pause_blame) {
        (_, Some(Resource::Initializer { .. }), _) => "It was run".into(),
        (CauseKind::Lock, ..) => "It was held".into(),
        (_, Some(Resource::Pool { kind, .. }), _) => match cause.pool_size.map(u128::from) {
            Some(size @ 2..) => {
                part.clear();
                let whole = u128::from(cause.nanos).max(1);
                match ((size * u128::from(culprit.nanos) + whole / 2) / whole).max(1) {
                    2.. if size == 2 => "Both were held".into(),
                    held if held >= size => format!("All {size} were held"),
                    1 => format!("One of its {size} was held"),
                    held => format!("About {held} of its {size} were held"),
                }
            }
            Some(_) => format!("Its only {} was held", kind.member),
            None => format!("Its {}s were held", kind.member),
        },
        (_, Some(Resource::Queue { kind: QueueKind::EventLoop, .. }), _) => "It was blocked".into(),
        (_, Some(Resource::Queue { .. }), _) => {
            part.clear();
            match is_all {
                true => "Its threads were taken",
                false if culprit.nanos > cause.nanos / 2 => "Most of its threads were taken",
                false => "Some of its threads were taken",
            }
            .into()
        }
        (_, Some(Resource::CarrierThread), _) => "They were taken".into(),
        (CauseKind::CpuWait, ..) => "The CPU was taken".into(),
        (CauseKind::Throttled, ..) => "The quota was used".into(),
        (_, _, Some(blame)) => {
            part.clear();
            match blame {
                PauseBlame::Allocation if culprit.nanos > cause.nanos / 2 => {
                    "Most of the memory had been allocated"
                }
                PauseBlame::Allocation => "The largest part of the memory had been allocated",
                PauseBlame::Surge => "Far more memory than usual had been allocated",
                PauseBlame::Request => "The pause was asked for",
                PauseBlame::SlowToStop => "The JVM was kept from stopping",
            }
            .into()
        }
        _ if culprit.actor.process.is_some() => "The call was served".into(),
        _ => "The request needed the result of that work, which was done".into(),
    };
    let doing = culprit.doing.as_ref().map(doing).unwrap_or_default();
    // A group's example can be its own culprit, which the others of the group are not.
    let who = match (culprit.is_self && has_times, &culprit.actor.method) {
        (true, Some(method)) => format!("this request itself, in {method}"),
        (true, None) => "this request itself".into(),
        (false, _) => self::culprit(culprit),
    };
    format!("{opening}{part} by {who}{doing}.")
}

/// Returns a clause that begins with ", which", or nothing if that is unknown.
pub fn doing(Doing { kind, resource, is_short_of_cpu, holder }: &Doing) -> String {
    match (kind, resource) {
        _ if *is_short_of_cpu => ", which was running, but short of CPU time".into(),
        (CauseKind::Cpu, _) => ", which was running".into(),
        (_, Some(Resource::Time)) => ", which was sleeping".into(),
        (_, Some(Resource::Peer(peer))) if **peer == *CLIENT => {
            ", which was waiting for its client".into()
        }
        (CauseKind::Unknown, _) => String::new(),
        _ => {
            let holder = holder.as_ref().map(|it| format!(" held by {}", actor(it)));
            let awaited = awaited(*kind, resource.as_ref());
            format!(", which was waiting for {awaited}{}", holder.unwrap_or_default())
        }
    }
}

/// Names an actor with all that leads to it: its route, an id for `--trace`, and its method.
pub fn actor(actor: &Actor) -> String {
    actor_among(actor, 1)
}

/// Names a culprit as [`actor`] does, with the number of its requests, or else of its threads.
pub fn culprit(Culprit { actor, request_count, thread_count, .. }: &Culprit) -> String {
    match actor {
        Actor {
            method: Some(method), thread: Some(thread), route: None, request: None, ..
        } if *thread_count > 1 => {
            format!("{method} ({thread_count} threads, such as [{}])", short_name(thread))
        }
        _ => actor_among(actor, *request_count),
    }
}

/// `count` is the number of requests that the actor stands for.
fn actor_among(
    Actor { method, thread, request, trace, route, process, pod }: &Actor,
    count: usize,
) -> String {
    let id = match (trace, request) {
        (Some(trace), _) => Some(format!("trace {trace}")),
        (None, request) => request.as_ref().map(|it| format!("request {}", it.id())),
    };
    let id = id.map(|it| {
        if count > 1 { format!(" ({count} requests, such as {it})") } else { format!(" ({it})") }
    });
    let id = id.unwrap_or_default();
    let within = method.as_deref().map(|it| format!(" in {it}")).unwrap_or_default();
    match (route.as_deref(), thread.as_deref(), process.as_deref()) {
        (Some(route), _, Some(service)) => {
            format!("{} of {}{id}", short_name(route), short_name(service))
        }
        (Some(route), ..) => format!("{}{id}{within}", short_name(route)),
        (None, Some(thread), _) => format!("the thread [{}]{id}{within}", short_name(thread)),
        (None, None, Some(KERNEL)) => "the kernel".into(),
        (None, None, Some(UNNAMED_PROCESS)) => "another process".into(),
        (None, None, Some(name)) => {
            let pod = pod.as_deref().map(|it| format!(" in the pod {}", short_name(it)));
            format!("the process {}{}{id}", short_name(name), pod.unwrap_or_default())
        }
        (None, None, None) => format!("a request{id}"),
    }
}
