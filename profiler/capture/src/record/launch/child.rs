//! The launched command. It shares jprof's terminal, and gets the signals that are sent to jprof.

use std::{
    ffi::OsString,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jprof_model::Pid;
use nix::{
    libc::{__WNOTHREAD, SI_KERNEL},
    sys::{
        prctl::set_child_subreaper,
        signal::{Signal, kill},
    },
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{WaitOptions, wait},
};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    flag,
    iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo},
};

use super::Invoker;
use crate::target::process::{is_signal_ignored, nix_pid};

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("cannot find {0:?}; give its full path, since sudo has a PATH of its own")]
    Missing(OsString),
    #[error("cannot run {0:?}: {1}; check that you can run it without jprof")]
    Failed(OsString, io::Error),
}

impl SpawnError {
    /// Returns the exit status that a shell gives for this error.
    pub fn status(&self) -> u8 {
        if matches!(self, Self::Missing(_)) { 127 } else { 126 }
    }
}

pub struct Child {
    pid: Pid,
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    are_signals_fatal: Arc<AtomicBool>,
    status: Option<u8>,
}

impl Child {
    pub fn spawn(
        program: &OsString,
        arguments: &[OsString],
        invoker: Invoker,
    ) -> Result<Self, SpawnError> {
        let spawn = || -> io::Result<Self> {
            // Orphans become jprof's children, so that a JVM whose wrapper has exited is still
            // known to belong to the command.
            set_child_subreaper(true)?;
            // A signal that jprof ignores gets no handler, since that would undo `nohup` for the
            // command.
            let forwarded =
                Vec::from_iter(FORWARDED.into_iter().filter(|it| !is_signal_ignored(*it)));
            let are_signals_fatal = Arc::<AtomicBool>::default();
            for signal in &forwarded {
                flag::register_conditional_default(*signal, are_signals_fatal.clone())?;
            }
            let handled = forwarded.into_iter().chain([SIGCHLD]);
            let (reader, writer) = UnixStream::pair()?;
            let signals = SignalDelivery::with_pipe(reader, writer, WithRawSiginfo, handled)?;
            let mut command = Command::new(program);
            invoker.apply_to(command.args(arguments));
            Ok(Self { pid: Pid(command.spawn()?.id()), signals, are_signals_fatal, status: None })
        };
        spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => SpawnError::Missing(program.clone()),
            _ => SpawnError::Failed(program.clone(), error),
        })
    }

    /// Passes signals on to the command, and reaps children. Once the command has ended, returns
    /// its exit status as a shell gives it.
    pub fn attend(&mut self) -> Option<u8> {
        for signal in self.signals.pending() {
            // A key such as Ctrl-C has reached the command already. A hang-up may not have.
            let is_from_keyboard = signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP;
            if signal.si_signo != SIGCHLD && !is_from_keyboard && self.status.is_none() {
                let _ = kill(nix_pid(self.pid), Signal::try_from(signal.si_signo).ok());
            }
        }
        // Other threads of jprof trace some of these processes, and their events must be left to
        // them.
        let options = WaitOptions::NOHANG | WaitOptions::from_bits_retain(__WNOTHREAD as u32);
        while let Ok(Some((pid, status))) = wait(options) {
            if pid.as_raw_pid() as u32 == self.pid.0 {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                self.status = status.exit_status().or(by_signal).map(|status| status as u8);
            }
        }
        self.status
    }

    /// Sets whether the forwarded signals end jprof, rather than being passed on to the command.
    pub fn set_signals_fatal(&self, are_fatal: bool) {
        self.are_signals_fatal.store(are_fatal, Ordering::SeqCst);
    }

    pub fn wait(mut self) -> u8 {
        loop {
            if let Some(status) = self.attend() {
                return status;
            }
            let _ = poll(&mut [PollFd::new(&self, PollFlags::IN)], None);
        }
    }
}

/// The descriptor is readable when a signal has come, and [`Child::attend`] should be called.
impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.get_read().as_fd()
    }
}
