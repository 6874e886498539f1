//! Watches reads and writes of accepted TCP connections, to time a server's slow responses. This
//! runs for every read and write of a socket on the host.

use aya_ebpf::{bindings::BPF_ANY, helpers::generated::bpf_jiffies64};
use jprof_common::{
    connection::{Connection, SlowWrite, WriteDetails},
    kernel::LOST_SAMPLES,
    memory::Memory,
    record::EVENT_RESPONSE,
    wait::{SeenSocket, WaitTimes},
};

use crate::{
    loss,
    maps::{CONNECTIONS, REPORT_BUDGET, count, layout_of, setting},
    reply,
    sample::Sample,
    task::{self, KernelMemory},
    threads::state_of,
};

/// Notes that the current task is reading from a TCP socket. Returns a sample if that is another
/// server's reply, and is to be reported.
#[inline(always)]
pub fn begin_read(socket: u64) -> Option<Sample> {
    let process_id = task::process_id()?;
    let layout = layout_of(process_id)?;
    let state = state_of(task::current());
    if is_accepted(socket) {
        if let Some(state) = state {
            state.last_read.address = 0;
        }
        return note_request(socket).and(None);
    }
    if let Some(state) = state {
        let port: u16 = KernelMemory.field(socket, setting!(sockets.local_port))?;
        state.last_read = SeenSocket { address: socket, local_port: port.into() };
    }
    reply::begin_read(socket, process_id, layout)
}

#[inline(always)]
fn note_request(socket: u64) -> Option<()> {
    let (known, sequence) = (connection_of(socket), next_sequence(socket)?);
    if known.as_ref().is_some_and(|it| it.has_seen(sequence)) {
        return None;
    }
    let arrival: u32 = KernelMemory.field(socket, setting!(sockets.last_arrival))?;
    let age = jiffies().wrapping_sub(arrival);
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
    pay_for_report(EVENT_RESPONSE, process_id, write == SlowWrite::Later, now)?;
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

/// Returns `Some` if the process is profiled, and this CPU's budget allows one more report. Counts
/// a report as lost if it is no minor one.
#[inline(always)]
pub fn pay_for_report(event: u8, process_id: u32, is_minor: bool, now: u64) -> Option<()> {
    let jvm = layout_of(process_id)?.id;
    let index = u32::from(event != EVENT_RESPONSE);
    // SAFETY: the entry belongs to this CPU, and any number is a budget.
    let is_paid = unsafe { REPORT_BUDGET.get_ptr_mut(index)?.as_mut() }?.try_pay(is_minor, now);
    if !is_paid && !is_minor {
        count(LOST_SAMPLES);
        loss::add_report(event, jvm, now);
    }
    is_paid.then_some(())
}

#[inline(always)]
pub fn jiffies() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_jiffies64() as u32 }
}

#[inline(always)]
fn connection_of(socket: u64) -> Option<&'static mut Connection> {
    // SAFETY: the map is preallocated, so the memory stays valid, and any bytes are a connection.
    // Two threads that use one socket at once can only misreport that socket.
    unsafe { CONNECTIONS.get_ptr_mut(socket)?.as_mut() }
}

#[inline(always)]
pub fn is_accepted(socket: u64) -> bool {
    KernelMemory.field::<u32>(socket, setting!(sockets.backlog)).unwrap_or(0) != 0
}

#[inline(always)]
fn next_sequence(socket: u64) -> Option<u32> {
    KernelMemory.field(socket, setting!(sockets.next_sequence))
}
