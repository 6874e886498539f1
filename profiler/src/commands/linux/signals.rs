//! Turns the signals that ask a program to end into something that can be waited for.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jprof_capture::target::process::is_signal_ignored;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    flag,
    low_level::pipe,
};

/// A descriptor that becomes readable, and stays so, once SIGINT, SIGTERM or SIGHUP has arrived.
pub struct StopRequest {
    reader: UnixStream,
    is_fatal: Arc<AtomicBool>,
}

impl StopRequest {
    pub fn install() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let is_fatal = Arc::<AtomicBool>::default();
        // When a terminal's connection drops, the recording should end and be written. Under `nohup`
        // the signal stays ignored, and the recording goes on.
        let ignores_hangup = is_signal_ignored(SIGHUP);
        for signal in [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup).then_some(SIGHUP)) {
            flag::register_conditional_default(signal, is_fatal.clone())?;
            pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self { reader, is_fatal })
    }

    /// Lets the next of these signals end the process at once, as it does by default.
    pub fn release(&self) {
        self.is_fatal.store(true, Ordering::SeqCst);
    }

    pub fn is_made(&self) -> bool {
        poll(&mut [PollFd::new(&self.reader, PollFlags::IN)], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }
}

impl AsFd for StopRequest {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
