//! Turns the signals that ask a program to end into something that can be waited for.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    low_level::pipe,
};

/// Readable from the first such signal on.
pub struct StopRequest(UnixStream);

impl StopRequest {
    pub fn install() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        // A connection that drops should not cost the recording, unless `nohup` says to go on.
        let status = procfs::process::Process::myself().and_then(|it| it.status());
        let ignores_hangup = status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 != 0);
        for signal in [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup).then_some(SIGHUP)) {
            pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self(reader))
    }

    pub fn is_made(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }
}

impl AsFd for StopRequest {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
