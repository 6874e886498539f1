//! Records `lock`: the time that threads wait for locks.

use super::{Installer, Source, Tracker};

pub const SOURCE: Source = Source { set_up: Some(check), ..Source::NONE };

/// Checks that the JVM's locks can be read. Nothing has to be installed for them.
pub fn check(
    Installer { process, jvm, .. }: &mut Installer<'_>,
) -> anyhow::Result<Option<Box<dyn Tracker>>> {
    anyhow::ensure!(
        jvm.layout.lock.pending_monitor != 0 && jvm.layout.thread.local_slot.is_known(),
        "cannot read the locks of process {0}; report this, with the output of `jprof doctor --pid {0}`",
        process.pid()
    );
    Ok(None)
}
