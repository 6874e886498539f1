//! Takes the slow responses that the kernel has seen on a server's sockets.

use jprof_common::record::FLAG_CONTEXT_MISSED;
use jprof_model::{Pid, samples::Response};

use super::{
    in_flight::{SlowWrite, Tracker, combine},
    round::BatchBuilder,
    stacks::JvmReader,
};
use crate::{hotspot::in_flight::Ports, unwind::raw_sample::RawSample};

/// Adds the response that a sample of `EVENT_RESPONSE` reports. Its request comes from the writer's
/// context, and from what polls have seen on its connection.
pub fn take(
    sample: &RawSample<'_>,
    polled: &mut Tracker,
    reader: &mut JvmReader,
    batch: &mut BatchBuilder,
) {
    let header = sample.header;
    let is_missed = header.flags & FLAG_CONTEXT_MISSED != 0;
    let mut context = reader.contexts.decode(sample.context, is_missed);
    let thread = reader.thread(header, sample.thread_name);
    let ports = Ports { peer: header.write.peer_port, local: header.write.local_port };
    let write = SlowWrite { ports, read: header.wait.woken, written: header.wait.end };
    if let Some(polled) = polled.claim(write, &thread.name) {
        context = combine(context, polled);
    }
    let is_first = header.write.is_first != 0;
    // A later write that no request claims is most likely a push, or the end of an idle connection.
    if !is_first && context.request.is_none() {
        return;
    }
    batch.responses.push(Response {
        thread: batch.namer.thread(&thread),
        request: batch.namer.request(&context),
        arrived: header.wait.since,
        read: header.wait.woken,
        written: header.wait.end,
        client_port: ports.peer,
        is_first,
    });
}

/// Returns the note for a JVM of which the kernel has dropped slow responses.
pub fn loss_note(pid: Pid) -> String {
    format!(
        "process {pid} wrote slow responses faster than jprof could record them, so some requests are missing, or lack their time in the server's queue"
    )
}
