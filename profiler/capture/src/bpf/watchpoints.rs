//! Hardware watchpoints on the threads of one process, which the threads that they start inherit.
//!
//! aya cannot set these, since it asks for precise watchpoints, to which the kernel attaches no
//! program that takes a kernel stack.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use jprof_model::Pid;
use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use rustix::io::Errno;

use crate::target::process::listing::thread_ids;

/// Runs `program` after each write to the word at `address`, until the descriptors are closed.
pub fn watch(program: BorrowedFd<'_>, pid: Pid, address: u64) -> io::Result<Vec<OwnedFd>> {
    let (mut watchpoints, mut watched) = (Vec::new(), BTreeSet::new());
    // A thread that is not yet watched can start another meanwhile, which the second pass finds.
    for _ in 0..2 {
        for thread in thread_ids(pid).into_iter().filter(|thread| watched.insert(*thread)) {
            match watch_thread(program, thread, address) {
                Ok(watchpoint) => watchpoints.push(watchpoint),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(watchpoints)
}

fn watch_thread(program: BorrowedFd<'_>, thread: Pid, address: u64) -> io::Result<OwnedFd> {
    const NONE: i32 = -1;
    let checked =
        |result: i32| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let mut settings = bindings::perf_event_attr::default();
    (settings.type_, settings.size) =
        (bindings::PERF_TYPE_BREAKPOINT, size_of_val(&settings) as u32);
    (settings.bp_type, settings.sample_period) = (bindings::HW_BREAKPOINT_W, 1);
    (settings.bp_addr, settings.bp_len) = (address, bindings::HW_BREAKPOINT_LEN_8.into());
    settings.set_exclude_kernel(1);
    settings.set_inherit(1);
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    let thread = thread.0 as i32;
    // SAFETY: the settings are whole and outlive the call, and nothing else owns the new descriptor.
    let watchpoint = unsafe {
        OwnedFd::from_raw_fd(checked(perf_event_open(&mut settings, thread, NONE, NONE, flags))?)
    };
    // SAFETY: both descriptors are open, and this request takes no pointer.
    checked(unsafe { ioctls::SET_BPF(watchpoint.as_raw_fd(), program.as_raw_fd() as u32) })?;
    Ok(watchpoint)
}
