//! Takes the replies of other servers that the kernel has seen on a JVM's own connections.

use jprof_common::{details::ENDPOINT_PEER, record::FLAG_CONTEXT_MISSED};
use jprof_model::{Pid, samples::Reply};

use super::{endpoints, round::BatchBuilder, stacks::JvmReader};
use crate::unwind::raw_sample::RawSample;

/// Adds the reply that a sample of `EVENT_REPLY` reports.
pub fn take(sample: &RawSample<'_>, reader: &mut JvmReader, batch: &mut BatchBuilder) {
    let header = sample.header;
    let endpoint = sample.details.as_ref().map(|it| &it.endpoint);
    let Some(endpoint) = endpoint.filter(|it| it.kind == ENDPOINT_PEER) else { return };
    let context = reader.contexts.decode(sample.context, header.flags & FLAG_CONTEXT_MISSED != 0);
    let thread = reader.thread(header, sample.thread_name);
    batch.replies.push(Reply {
        thread: batch.namer.thread(&thread),
        request: batch.namer.request(&context),
        peer: endpoints::peer(endpoint),
        local_port: endpoint.local_port,
        sent: header.wait.since.min(header.wait.woken),
        arrived: header.wait.woken,
        read: header.wait.end,
        count: header.weight as u32,
    });
}

/// Returns the note for a JVM of which the kernel has dropped slow replies.
pub fn loss_note(pid: Pid) -> String {
    format!(
        "process {pid} read slow replies faster than jprof could record them, so some waits for other servers lack their peers"
    )
}
