//! Lists the asynchronous requests of Jetty 12. The recipe reads those that have a thread.
//!
//! Each connector leases threads from the server's pool, so any thread of that pool leads to the
//! connectors, and from there to their connections.

use super::{
    server::{Description, Listed, Ports, Server, Start},
    servlet,
};
use crate::hotspot::heap::Heap;

const POOL_TASK: &str = "org/eclipse/jetty/util/thread/QueuedThreadPool$Runner";
const CHANNEL: &str = "org/eclipse/jetty/server/internal/HttpChannelState";

pub struct Jetty;

impl Server for Jetty {
    fn name(&self) -> &'static str {
        "Jetty's asynchronous requests"
    }

    fn marker_classes(&self) -> &'static [&'static str] {
        &[CHANNEL]
    }

    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64> {
        heap.get(task, "this$0").filter(|_| heap.is(task, POOL_TASK))
    }

    fn list(&self, heap: &Heap<'_>, pool: u64) -> Option<Vec<Listed>> {
        let leases = heap.elements(heap.follow(pool, &["_budget", "leases", "al", "array"])?)?;
        let sets = leases.into_iter().filter_map(|it| heap.follow(it, &["leasee", "_endpoints"]));
        let nodes =
            sets.filter_map(|it| heap.any_of(it, &["m", "map"])).flat_map(|it| heap.nodes(it));
        let listed = |node| {
            let holder = heap.get(node, "key")?;
            let channel = channel_of(heap, holder)?;
            let request = heap.get(channel, "_request")?;
            heap.get(channel, "_handling").is_none().then_some(Listed { request, holder })
        };
        let all = Vec::from_iter(nodes.filter_map(listed));
        all.first().is_none_or(|it| begin(heap, it.request).is_some()).then_some(all)
    }

    fn start(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Start> {
        // A request loses its channel when it ends.
        heap.get(request, "_httpChannelState")?;
        begin(heap, request).map(Start::NanoTime)
    }

    fn ports(&self, heap: &Heap<'_>, Listed { holder: end_point, .. }: Listed) -> Option<Ports> {
        Ports::of_channel(heap, heap.get(end_point, "_channel")?)
    }

    fn describe(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Description {
        // A servlet's request listens for idle timeouts, and that listener leads to its mapping.
        let mapping = || {
            let listener = heap.follow(request, &["_httpChannelState", "_onIdleTimeout"])?;
            let spec = heap.follow(listener, &["arg$1", "_matchedResource", "pathSpec"])?;
            heap.text_of(spec, "_declaration")
        };
        // These are the bytes that the recipe puts out, so a call has one number however it is seen.
        let times = [begin(heap, request), heap.value(request, "_headersNanoTime")];
        Description {
            method: heap.get(request, "_metaData").and_then(|it| heap.text_of(it, "_method")),
            pattern: servlet::pattern(heap, heap.follow(request, &["_map", "value"]), mapping),
            identity: Some(times.into_iter().flatten().flat_map(i64::to_le_bytes).collect()),
            ..Description::default()
        }
    }
}

/// Returns the HTTP/1 channel on a socket's end point. Under TLS another end point lies between.
fn channel_of(heap: &Heap<'_>, end_point: u64) -> Option<u64> {
    let connection = heap.get(end_point, "_connection")?;
    let decrypted = heap.follow(connection, &["_sslEndPoint", "_connection"]);
    heap.get(decrypted.unwrap_or(connection), "_httpChannel")
}

fn begin(heap: &Heap<'_>, request: u64) -> Option<i64> {
    heap.value(heap.get(request, "_metaData")?, "_beginNanoTime")
}
