//! Looks at one JVM's connections and threads for slow work. Userspace runs this often while the
//! hooks on wake-ups and sockets are detached.
//!
//! The rounds of the loops are global functions, for the reason that `driver` gives. The structures
//! can change meanwhile, which at worst makes one look wrong.

use jprof_common::{
    arch::NATIVE,
    connection::Connection,
    lookout::{
        FOUND_LATE_REQUEST, FOUND_LOCK_WAIT, FOUND_STUCK_THREAD, FOUND_TOO_MUCH, Turn, is_late,
    },
    memory::Memory,
    reply::Exchange,
    system_call::is_futex,
    wait::{LONG_WAIT_NANOS, WaitTimes},
};

use crate::{
    endpoint,
    idle::is_known_idle,
    maps::{HAD_LOCK_WAIT, setting},
    reply, socket,
    task::{self, KernelMemory},
    threads::state_of,
};

const FILES_PER_CALL: usize = 16;
/// A look at more files or threads than these would cost more than the hooks do.
const MAX_FILES: u32 = 8192;
const MAX_THREADS: u32 = 2048;
const IPPROTO_TCP: u16 = 6;

/// Asks for the hooks after a long wait for a lock, so that the holders of the next ones are seen.
#[inline(always)]
pub fn note_lock_wait(times: &WaitTimes) {
    if times.woken.wrapping_sub(times.since) >= LONG_WAIT_NANOS
        && let Some(flag) = HAD_LOCK_WAIT.get_ptr_mut(0)
    {
        // SAFETY: an array's memory stays valid.
        unsafe { *flag = FOUND_LOCK_WAIT };
    }
}

/// Returns a sum of the `FOUND_*` bits for the JVM that `task` is a thread of. If `catches_up` is
/// non-zero, the hooks have just been attached, and are only told of the requests in progress.
#[inline(always)]
pub fn look(task: u64, process_id: u32, catches_up: u32) -> u32 {
    // The thread can have ended since userspace learned its address.
    if task::process_id_of(task) != Some(process_id) {
        return FOUND_TOO_MUCH;
    }
    let in_files = match setting!(lookout.socket_owner) {
        0 => 0,
        _ => look_at_files(task, catches_up),
    };
    if catches_up != 0 {
        return in_files;
    }
    // SAFETY: an array's memory stays valid. A race with a writer can only lose one of many flags.
    let in_locks = HAD_LOCK_WAIT.get_ptr_mut(0).map_or(0, |flag| unsafe { flag.replace(0) });
    in_files | in_locks | look_at_threads(task)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_files(task: u64, catches_up: u32) -> u32 {
    let Some((files, length @ ..=MAX_FILES)) = endpoint::open_files(task) else {
        return FOUND_TOO_MUCH;
    };
    let mut found = 0;
    for first in (0..MAX_FILES).step_by(FILES_PER_CALL) {
        if first >= length {
            break;
        }
        found |= look_at_some_files(files.wrapping_add(u64::from(first) * 8), catches_up);
    }
    found
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_some_files(address: u64, catches_up: u32) -> u32 {
    let (mut files, mut found) = ([0u64; FILES_PER_CALL], 0);
    if KernelMemory.read(address, bytemuck::bytes_of_mut(&mut files)).is_none() {
        return FOUND_TOO_MUCH;
    }
    for file in &files {
        if *file != 0 {
            found |= look_at_file(*file, catches_up);
        }
    }
    found
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_file(file: u64, catches_up: u32) -> u32 {
    let is_late = accepted_socket(file).and_then(|it| has_late_request(it, catches_up != 0));
    u32::from(is_late == Some(true)) * FOUND_LATE_REQUEST
}

/// Returns the file's TCP socket, if that is a connection from a client.
#[inline(always)]
fn accepted_socket(file: u64) -> Option<u64> {
    let pointer =
        |address, offset| KernelMemory.field::<u64>(address, offset).filter(|it| *it != 0);
    let owner = pointer(file, setting!(descriptors.file_socket))?;
    let socket = pointer(owner, setting!(descriptors.socket_state))?;
    // Other kinds of file have other things in those places, which do not point back.
    let is_accepted = pointer(socket, setting!(lookout.socket_owner))? == owner
        && socket::is_accepted(socket)
        && KernelMemory.field::<u16>(socket, setting!(lookout.socket_protocol))? == IPPROTO_TCP
        && KernelMemory.field::<u16>(socket, setting!(sockets.peer_port))? != 0;
    is_accepted.then_some(socket)
}

#[inline(always)]
fn has_late_request(socket: u64, catches_up: bool) -> Option<bool> {
    let sequence = |offset| KernelMemory.field::<u32>(socket, offset);
    let turn = Turn {
        exchange: reply::exchange_of(socket)?,
        is_acknowledged: sequence(setting!(lookout.socket_unacknowledged))?
            == sequence(setting!(lookout.socket_next_sent))?,
        acknowledged_at: sequence(setting!(lookout.socket_acknowledged_at))?,
        next_sequence: socket::next_sequence(socket)?,
    };
    if catches_up {
        catch_up(socket, turn);
    }
    let age = Exchange { sent: turn.exchange.arrived, arrived: socket::jiffies() };
    Some(turn.is_unanswered() && is_late(age.nanos(setting!(sockets.tick_nanos))))
}

/// Notes the read and the write that the hooks would have seen on a connection.
#[inline(always)]
fn catch_up(socket: u64, turn: Turn) -> Option<()> {
    let next = turn.next_sequence;
    if turn.is_being_read(socket::next_read(socket)?) && !socket::has_seen(socket, next) {
        let (jiffies, tick_nanos) =
            ([turn.exchange.arrived, socket::jiffies()], setting!(sockets.tick_nanos));
        socket::store(
            socket,
            Connection::new(next, task::now(), jiffies, tick_nanos).without_queue(),
        );
    }
    socket::connection_of(socket)
        .filter(|_| !turn.is_unanswered())
        .map(Connection::note_unseen_write)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_threads(task: u64) -> u32 {
    let signal: u64 = KernelMemory.field(task, setting!(lookout.task_signal)).unwrap_or(0);
    let head = signal.wrapping_add(setting!(lookout.signal_threads).into());
    let (mut node, now) = (KernelMemory.get(head).unwrap_or(0), task::now());
    for _ in 0..MAX_THREADS {
        match node {
            0 => break,
            1..=0xffff_ffff => return node as u32 * FOUND_STUCK_THREAD,
            _ if node == head => return 0,
            _ => node = look_at_thread(node, now),
        }
    }
    FOUND_TOO_MUCH
}

/// Returns the thread's id if it waits for another within late work. Otherwise returns the next
/// node, whose address is far larger than any id.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_thread(node: u64, now: u64) -> u64 {
    let task = node.wrapping_sub(setting!(lookout.task_thread_node).into());
    let is_at_futex =
        |registers| is_futex(NATIVE.processor, task::blocking(registers, 0).system_call);
    match state_of(task).filter(|it| it.is_stuck(now) && !is_known_idle(it)) {
        Some(state) if task::saved_registers_at(task).is_some_and(is_at_futex) => {
            state.thread_id.into()
        }
        _ => KernelMemory.get(node).unwrap_or(0),
    }
}
