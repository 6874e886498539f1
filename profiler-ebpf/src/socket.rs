//! Watches reads and writes of accepted TCP connections, to time a server's slow responses. This
//! runs for every read and write of a socket on the host.

use aya_ebpf::{bindings::BPF_ANY, helpers::generated::bpf_jiffies64};
use jprof_common::{
    connection::{Connection, SlowWrite, WriteDetails},
    kernel::LOST_SAMPLES,
    memory::Memory,
    record::EVENT_RESPONSE,
    wait::WaitTimes,
};

use crate::{
    loss,
    maps::{CONNECTIONS, REPORT_BUDGET, count, layout_of, setting},
    sample::Sample,
    task::{self, KernelMemory},
};

/// Notes that the current task is reading from a TCP socket.
#[inline(always)]
pub fn note_read(socket: u64) -> Option<()> {
    layout_of(task::process_id()?)?;
    if !is_accepted(socket) {
        return None;
    }
    let (known, sequence) = (connection_of(socket), next_sequence(socket)?);
    if known.as_ref().is_some_and(|it| it.has_seen(sequence)) {
        return None;
    }
    let arrival: u32 = KernelMemory.field(socket, setting!(sockets.last_arrival))?;
    // SAFETY: the helper takes no arguments.
    let age = (unsafe { bpf_jiffies64() } as u32).wrapping_sub(arrival);
    let fresh = Connection::new(sequence, task::now(), age, setting!(sockets.tick_nanos));
    match known {
        Some(known) => *known = fresh,
        None => CONNECTIONS.insert(socket, fresh, BPF_ANY.into()).ok()?,
    }
    Some(())
}

/// Notes that the current task writes to a socket. Returns a sample if that is a slow response.
#[inline(always)]
pub fn begin_write(socket: u64) -> Option<Sample> {
    let connection = connection_of(socket)?;
    let now = task::now();
    let write = connection.write(now)?;
    // Nothing removes the entry of a closed socket, so another socket can have got its address.
    if !is_accepted(socket) || !connection.is_same(next_sequence(socket)?) {
        let _ = CONNECTIONS.remove(socket);
        return None;
    }
    let process_id = task::process_id()?;
    let jvm = layout_of(process_id)?.id;
    // SAFETY: the entry belongs to this CPU, and any number is a budget.
    if !unsafe { REPORT_BUDGET.get_ptr_mut(0)?.as_mut() }?.try_pay(write, now) {
        if write == SlowWrite::First {
            count(LOST_SAMPLES);
            loss::add_response(jvm, now);
        }
        return None;
    }
    let details = WriteDetails {
        peer_port: u16::from_be(KernelMemory.field(socket, setting!(sockets.peer_port))?),
        local_port: KernelMemory.field(socket, setting!(sockets.local_port))?,
        is_first: (write == SlowWrite::First).into(),
    };
    let mut sample = Sample::begin(EVENT_RESPONSE, process_id, now)?;
    sample.omit_stack();
    let header = sample.header();
    header.write = details;
    header.wait =
        WaitTimes { since: connection.arrived, woken: connection.read, end: now, weights: [0; 2] };
    Some(sample)
}

#[inline(always)]
fn connection_of(socket: u64) -> Option<&'static mut Connection> {
    // SAFETY: the map is preallocated, so the memory stays valid, and any bytes are a connection.
    // Two threads that use one socket at once can only misreport that socket.
    unsafe { CONNECTIONS.get_ptr_mut(socket)?.as_mut() }
}

#[inline(always)]
fn is_accepted(socket: u64) -> bool {
    KernelMemory.field::<u32>(socket, setting!(sockets.backlog)).is_some_and(|it| it != 0)
}

#[inline(always)]
fn next_sequence(socket: u64) -> Option<u32> {
    KernelMemory.field(socket, setting!(sockets.next_sequence))
}
