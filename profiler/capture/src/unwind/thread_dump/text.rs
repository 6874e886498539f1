//! A thread dump in jstack's layout, which people and their tools know.

use std::{
    collections::HashMap,
    fmt::{self, Display, Formatter},
};

use jprof_model::{frames::Kind, text::printable};

use super::{Frame, Lock, Owner, Thread, ThreadDump};
use crate::hotspot::{State, Wait};

impl Display for ThreadDump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Full thread dump HotSpot ({}), process {}:\n",
            printable(&self.jdk),
            self.pid
        )?;
        for thread in &self.threads {
            heading(f, thread)?;
            stack(f, thread, self.is_mixed)?;
            writeln!(f)?;
        }
        let by_id: HashMap<_, _> =
            self.threads.iter().filter_map(|it| Some((it.java_id?, it))).collect();
        for cycle in &self.deadlocks {
            writeln!(f, "Found one Java-level deadlock:\n=============================")?;
            for thread in cycle.iter().filter_map(|id| by_id.get(id)) {
                let Some(lock @ Lock { owner: Some(owner), .. }) = &thread.waits_for else {
                    continue;
                };
                writeln!(f, "\"{}\":\n  {lock},", printable(&thread.name))?;
                writeln!(f, "  which is held by {owner}")?;
            }
            writeln!(f)?;
        }
        match self.deadlocks.len() {
            0 => Ok(()),
            1 => writeln!(f, "Found 1 deadlock."),
            count => writeln!(f, "Found {count} deadlocks."),
        }
    }
}

fn heading(f: &mut Formatter<'_>, thread: &Thread) -> fmt::Result {
    let (doing, detail) = match thread.state {
        None | Some(State::New | State::Terminated) => ("", ""),
        Some(State::Runnable) => (" runnable", ""),
        Some(State::Sleeping) => (" waiting on condition", " (sleeping)"),
        Some(State::Parked { .. }) => (" waiting on condition", " (parking)"),
        Some(State::InObjectWait { .. }) => (" in Object.wait()", " (on object monitor)"),
        Some(State::Blocked) => (" waiting for monitor entry", " (on object monitor)"),
    };
    write!(f, "\"{}\"", printable(&thread.name))?;
    if let Some((id, priority)) = thread.java_id.zip(thread.priority) {
        let daemon = if thread.daemon == Some(true) { " daemon" } else { "" };
        write!(f, " #{id}{daemon} prio={priority}")?;
    }
    match thread.java_id.filter(|_| thread.unmounted) {
        Some(id) => writeln!(f, " #{id} virtual{doing}")?,
        None => writeln!(
            f,
            " tid={:#018x} nid={}{doing}",
            thread.address,
            thread.thread_id.unwrap_or(0)
        )?,
    }
    thread
        .state
        .map_or(Ok(()), |state| writeln!(f, "   java.lang.Thread.State: {}{detail}", state.name()))
}

fn stack(f: &mut Formatter<'_>, thread: &Thread, is_mixed: bool) -> fmt::Result {
    let top = thread.frames.iter().position(|frame| frame.kind.is_java());
    for (depth, frame) in thread.frames.iter().enumerate() {
        write!(f, "\t{frame}")?;
        if is_mixed && frame.kind != Kind::Marker {
            write!(f, " [{}]", frame.kind.name())?;
        }
        writeln!(f)?;
        if let Some(lock) = thread.waits_for.as_ref().filter(|_| top == Some(depth)) {
            writeln!(f, "\t- {lock}")?;
            if let Some(owner) = &lock.owner {
                writeln!(f, "\t- held by {owner}")?;
            }
        }
    }
    Ok(())
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = printable(&self.name);
        match (self.kind, self.file.as_deref().map(printable), self.line) {
            (Kind::Marker, ..) => write!(f, "{name}"),
            (Kind::Stub, ..) => write!(f, "at {name}"),
            (Kind::NativeMethod, ..) => write!(f, "at {name}(Native Method)"),
            (Kind::Native, Some(path), _) => {
                write!(f, "at {name}({})", path.rsplit('/').next().unwrap_or_default())
            }
            (_, None, _) => write!(f, "at {name}(Unknown Source)"),
            (_, Some(file), None) => write!(f, "at {name}({file})"),
            (_, Some(file), Some(line)) => write!(f, "at {name}({file}:{line})"),
        }
    }
}

/// An owner without a name, as most virtual threads are, is shown with its id.
impl Display for Owner {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", printable(&self.name))?;
        self.java_id.filter(|_| self.name.is_empty()).map_or(Ok(()), |id| write!(f, " #{id}"))
    }
}

impl Display for Lock {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verb = match self.how {
            Wait::Enter => "waiting to lock",
            Wait::Notification => "waiting on",
            // jstack has two spaces here.
            Wait::Park => "parking to wait for ",
        };
        write!(f, "{verb} <{}> (a {})", self.address, printable(&self.class))
    }
}
