//! Lists the asynchronous requests of Undertow's servlets. The recipe reads those that have a thread.
//!
//! Each of XNIO's I/O threads has a selector. The listener for a socket's reads knows the HTTP
//! connection, and that knows its current exchange.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::{
    server::{Description, Listed, Ports, Server, Start},
    servlet,
};
use crate::hotspot::heap::Heap;

const IO_THREAD: &str = "org/xnio/nio/WorkerThread";
const CONTEXT: &str = "io/undertow/servlet/handlers/ServletRequestContext";

pub struct Undertow;

impl Server for Undertow {
    fn name(&self) -> &'static str {
        "Undertow's asynchronous requests"
    }

    fn marker_classes(&self) -> &'static [&'static str] {
        &[CONTEXT]
    }

    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64> {
        heap.is(task, IO_THREAD).then_some(task)
    }

    fn list(&self, heap: &Heap<'_>, thread: u64) -> Option<Vec<Listed>> {
        let listed = |holder| {
            let handler = heap.get(holder, "readReadyHandler")?;
            // Under TLS, another handler comes first.
            let handler = heap.get(handler, "delegateHandler").unwrap_or(handler);
            let connection = heap.follow(handler, &["channel", "readListener", "connection"])?;
            let attachments = heap.follow(connection, &["current", "attachments", "table"])?;
            let request =
                heap.elements(attachments)?.into_iter().find(|it| heap.is(*it, CONTEXT))?;
            heap.follow(request, &["originalRequest", "asyncContext"])?;
            Some(Listed { request, holder })
        };
        let conduits = heap.attachments(heap.get(thread, "selector")?)?;
        Some(conduits.into_iter().filter_map(listed).collect())
    }

    fn start(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Start> {
        let exchange = exchange_of(heap, request)?;
        Some(match recorded_start(heap, exchange) {
            Some(time) => Start::NanoTime(time),
            None => {
                Start::Unknown(FixedState::default().hash_one(heap.text_of(exchange, "requestId")?))
            }
        })
    }

    fn ports(&self, heap: &Heap<'_>, Listed { holder: conduit, .. }: Listed) -> Option<Ports> {
        Ports::of_channel(heap, heap.get(conduit, "socketChannel")?)
    }

    fn describe(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Description {
        let Some(exchange) = exchange_of(heap, request) else { return Description::default() };
        // The match itself has the client's path. Only its chain has the pattern.
        let mapping = || {
            let chain = heap.follow(request, &["originalServletPathMatch", "servletChain"])?;
            heap.text_of(chain, "pattern")
        };
        let attributes = heap.follow(request, &["originalRequest", "attributes"]);
        // These are the bytes that the recipe puts out, so a call has one number however it is seen.
        let mut identity = heap.text_of(exchange, "requestId").unwrap_or_default().into_bytes();
        identity.extend(recorded_start(heap, exchange).into_iter().flat_map(i64::to_le_bytes));
        Description {
            method: heap.get(exchange, "requestMethod").and_then(|it| heap.text_of(it, "string")),
            pattern: servlet::pattern(heap, attributes, mapping),
            identity: Some(identity),
            ..Description::default()
        }
    }
}

fn exchange_of(heap: &Heap<'_>, context: u64) -> Option<u64> {
    heap.follow(context, &["originalRequest", "exchange"])
}

/// Undertow takes the time only with its option `RECORD_REQUEST_START_TIME`.
fn recorded_start(heap: &Heap<'_>, exchange: u64) -> Option<i64> {
    heap.value(exchange, "requestStartTime").filter(|it| *it != -1)
}
