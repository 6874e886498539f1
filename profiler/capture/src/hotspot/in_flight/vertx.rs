//! Lists the requests in flight in Vert.x, and so in Quarkus, which is built on it.
//!
//! The last handler of each of Netty's channels holds Vert.x's connection, which knows the request
//! whose response is due. A request has neither a start nor an id.

use super::{
    netty,
    server::{Description, Listed, Ports, Server, Start},
    spans,
};
use crate::hotspot::context::QUARKUS_ROUTE_KEYS;
use crate::hotspot::heap::Heap;

/// Vert.x has moved this class in release 5.
const RESPONSES: [&str; 2] = [
    "io/vertx/core/http/impl/Http1xServerResponse",
    "io/vertx/core/http/impl/http1/Http1ServerResponse",
];

pub struct Vertx;

impl Server for Vertx {
    fn name(&self) -> &'static str {
        "Vert.x"
    }

    fn marker_classes(&self) -> &'static [&'static str] {
        &RESPONSES
    }

    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64> {
        netty::event_loop(heap, task)
    }

    fn list(&self, heap: &Heap<'_>, event_loop: u64) -> Option<Vec<Listed>> {
        let listed = |holder| {
            let handler = heap.follow(holder, &["pipeline", "tail", "prev", "handler"])?;
            let request = heap.follow(handler, &["conn", "responseInProgress"])?;
            Some(Listed { request, holder })
        };
        Some(netty::channels(heap, event_loop)?.into_iter().filter_map(listed).collect())
    }

    fn start(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Start> {
        Some(Start::Unknown(heap.number_in_epoch(request)))
    }

    fn ports(&self, heap: &Heap<'_>, Listed { holder: channel, .. }: Listed) -> Option<Ports> {
        Ports::of_channel(heap, channel)
    }

    fn describe(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Description {
        let method = heap.follow(request, &["request", "method", "name"]);
        Description {
            method: method.and_then(|it| heap.text_of(it, "string")),
            pattern: quarkus_pattern(heap, request),
            span: heap.get(request, "trace").and_then(|it| spans::of_vertx(heap, it)),
            ..Description::default()
        }
    }
}

/// Quarkus leaves the pattern in the map that is the first of the locals of the request's context.
fn quarkus_pattern(heap: &Heap<'_>, request: u64) -> Option<String> {
    let locals = heap.any_of(heap.get(request, "context")?, &["locals", "array"])?;
    let map = heap.element(locals, 0)?;
    QUARKUS_ROUTE_KEYS.iter().find_map(|key| heap.text(heap.look_up(map, key)?))
}
