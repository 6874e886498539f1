//! Writes the long waits for sockets and files once more as the JDK's own events, which Mission
//! Control has pages for. jprof never reads them, since its own samples have the same and more.

use std::net::SocketAddr;

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{
    samples::{Batch, Sample},
    state::State,
    wait_facts::WaitFacts,
};

use super::{encoding::Encoder, pools::Pools, schema::Type};

/// The name of the operation is among this many of a stack's innermost Java methods.
const OPERATION_DEPTH: usize = 8;

/// Each operation, after the starts of the names of the JDK's methods for it.
const OPERATIONS: [(&[&str], Operation); 3] = [
    (&["read", "pread", "socketRead"], Operation::Read),
    (&["write", "pwrite", "socketWrite"], Operation::Write),
    (&["force", "sync"], Operation::Force),
];

#[derive(Clone, Copy)]
enum Operation {
    Read,
    Write,
    Force,
}

/// Writes the events, and returns the types that it has used. jprof does not see how many bytes a
/// call has moved, so those fields are zero.
pub fn write(
    batch: &Batch,
    ticks: impl Fn(u64) -> u64,
    pools: &mut Pools<'_>,
    into: &mut Encoder,
) -> Vec<Type> {
    let event = batch.events.keys().copied().find(|it| it.has_states());
    let is_long_io = |it: &&Sample| {
        Some(it.event) == event && it.state == Some(State::Io) && it.duration >= LONG_WAIT_NANOS
    };
    let mut operations = HashMap::default();
    let mut used = Vec::new();
    for sample in batch.samples.iter().filter(is_long_io) {
        let Some(facts) = batch.table.attributes.get(sample.attributes).map(WaitFacts::of) else {
            continue;
        };
        let operation =
            *operations.entry(sample.stack).or_insert_with(|| operation(batch, sample.stack));
        let peer = facts.peer.and_then(|it| it.parse::<SocketAddr>().ok());
        // The number is that of the fields that follow the peer or the path.
        let (kind, unknown_fields) = match (operation, peer, &facts.file) {
            (Some(Operation::Read), Some(_), _) => (Type::SocketRead, 3),
            (Some(Operation::Write), Some(_), _) => (Type::SocketWrite, 1),
            (Some(Operation::Read), None, Some(_)) => (Type::FileRead, 2),
            (Some(Operation::Write), None, Some(_)) => (Type::FileWrite, 1),
            (Some(Operation::Force), None, Some(_)) => (Type::FileForce, 1),
            _ => continue,
        };
        used.extend((!used.contains(&kind)).then_some(kind));
        let (thread, stack) = (pools.thread(sample.thread), pools.stack(sample.stack, false).stack);
        into.event(kind as u64, |fields| {
            fields.numbers(&[ticks(sample.time), sample.duration, thread, stack]);
            match peer.map(|it| (it.ip().to_string(), it.port())) {
                Some((address, port)) => fields.text(&address).text(&address).number(port.into()),
                None => fields.text(facts.file.as_deref().unwrap_or_default()),
            };
            fields.numbers(&[0; 3][..unknown_fields]);
        });
    }
    used
}

fn operation(batch: &Batch, stack: u32) -> Option<Operation> {
    let methods = batch.table.lines(stack).filter(|line| line.kind.is_java()).take(OPERATION_DEPTH);
    methods.filter_map(|line| line.function.name.rsplit('.').next()).find_map(|name| {
        let is_any = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
        OPERATIONS.iter().find(|(starts, _)| is_any(starts)).map(|(_, operation)| *operation)
    })
}
