//! Handles jprof's own signals. Mainly, it keeps jprof from being suspended, as by Ctrl-Z, while a
//! JVM's threads depend on it.

use std::{io, thread};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// While this lives, the calling thread leaves the signals that suspend a program pending.
pub struct Unsuspendable {
    earlier: SigSet,
}

impl Unsuspendable {
    pub fn new() -> io::Result<Self> {
        let suspending = SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]);
        Ok(Self { earlier: suspending.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }
}

impl Drop for Unsuspendable {
    fn drop(&mut self) {
        let _ = self.earlier.thread_set_mask();
    }
}

/// Starts a thread that blocks the signals that suspend a program. If any one thread took such a
/// signal, all threads would be suspended.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let _inherited = Unsuspendable::new()?;
    thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// Whether jprof itself ignores a signal, as it does with `SIGHUP` under `nohup`.
pub fn is_signal_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 != 0)
}
