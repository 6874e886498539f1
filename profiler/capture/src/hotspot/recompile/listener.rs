//! Runs diagnostic commands in a JVM through its attach socket, as `jcmd` does.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, Mode, OFlags, openat, unlinkat},
    net::{
        AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with,
        sockopt::socket_peercred,
    },
    process::{Signal, pidfd_send_signal},
};

use crate::{
    hotspot::Attached,
    target::{
        privileges::{Identity, how_to_gain},
        process::{Deadline, Image, Process},
    },
};

const LISTENER_LIMIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// The limit is generous, since loading JFR alone takes a second or two on a busy machine.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 4096;
/// From this JDK on, the second version of the protocol is used. The first takes commands of at
/// most 1,024 bytes.
const SECOND_PROTOCOL_SINCE: u32 = 25;
const NO_TMP: &str = "the JVM needs a /tmp that it can write to, for its attach socket; mount one";

pub struct Listener {
    process: Process,
    /// The JVM's own `/tmp`.
    folder: Arc<OwnedFd>,
    /// The deadline for using that folder. It is apart from the process's own, since the JVM's
    /// memory can still be read while its `/tmp` hangs.
    deadline: Deadline,
    /// The JVM's pid in its own pid namespace.
    own_pid: i32,
    owner: Arc<Identity>,
    version: u32,
}

impl Listener {
    /// Has the JVM start its attach listener, unless that is running already.
    pub fn start(process: &Process, attached: &Attached) -> Result<Self> {
        ensure!(
            attached.flag("DisableAttachMechanism") != Some(true),
            "the JVM takes no commands; start it without -XX:+DisableAttachMechanism"
        );
        let status = procfs::process::Process::new(process.pid().0 as i32)?.status()?;
        ensure!(!status.state.starts_with(['T', 't']), "the JVM is stopped; let it go on");
        let root = process.root()?;
        let deadline = Deadline::quiet(process.pid());
        let folder = with_deadline(&deadline, move || root.locate("/tmp".as_ref()))?;
        let listener = Self {
            process: process.clone(),
            version: attached.jvm.version,
            folder: folder.context(NO_TMP)?.into(),
            deadline,
            own_pid: status.nspid.and_then(|it| it.last().copied()).unwrap_or(status.pid),
            owner: Identity { uid: status.euid, gid: status.egid, groups: status.groups }.into(),
        };
        if listener.socket()?.is_err() {
            // SIGQUIT would end a JVM that does not catch it.
            let catches_signal = status.sigcgt >> (Signal::QUIT.as_raw() - 1) & 1 != 0;
            ensure!(catches_signal, "the JVM cannot be asked to listen; start it without -Xrs");
            listener.ask_to_listen()?;
        }
        Ok(listener)
    }

    /// Creates the JVM's `.attach_pid` file and sends it SIGQUIT. With that file in place, the
    /// signal starts the listener and prints no thread dump.
    fn ask_to_listen(&self) -> Result<()> {
        let name = format!(".attach_pid{}", self.own_pid);
        let flags =
            OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        let new_name = name.clone();
        self.as_owner(move |folder| Ok(openat(folder, new_name, flags, mode).map(drop)?))?
            .context(NO_TMP)?;
        let signalled = pidfd_send_signal(self.process.as_fd(), Signal::QUIT);
        let began = Instant::now();
        while signalled.is_ok() && self.socket()?.is_err() && began.elapsed() < LISTENER_LIMIT {
            sleep(RETRY_INTERVAL);
        }
        // After a timeout the file is left in place. The JVM may still handle the signal, and would
        // print a thread dump without it.
        ensure!(
            signalled.is_err() || self.socket()?.is_ok(),
            "the JVM has opened no attach socket within {LISTENER_LIMIT:?}; try again, or restart it if that was deleted from its /tmp"
        );
        self.as_owner(move |folder| Ok(unlinkat(folder, name, AtFlags::empty())?))??;
        signalled.with_context(|| format!("cannot signal the JVM; {}", how_to_gain("CAP_KILL")))
    }

    fn socket(&self) -> Result<io::Result<OwnedFd>> {
        let folder = self.folder.clone();
        let name = format!(".java_pid{}", self.own_pid);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        with_deadline(&self.deadline, move || Ok(openat(&*folder, name, flags, Mode::empty())?))
    }

    /// Runs `work` in the JVM's `/tmp` as the JVM's user. The JVM serves only its own user, and a
    /// link that it has planted there cannot then be followed with root's rights.
    fn as_owner<T: Send + 'static>(
        &self,
        work: impl FnOnce(&OwnedFd) -> io::Result<T> + Send + 'static,
    ) -> Result<io::Result<T>> {
        let fix = || {
            format!("cannot act as the JVM's user; {}", how_to_gain("CAP_SETUID and CAP_SETGID"))
        };
        let owner = self.owner.clone();
        let folder = self.folder.clone();
        with_deadline(&self.deadline, move || owner.run(|| Ok(work(&folder))))?.with_context(fix)
    }

    /// Runs commands, and returns what they print. All are sent before any answer is read, so the
    /// JVM runs them all even if jprof ends meanwhile.
    pub fn run(&self, commands: &[String], stop: &impl AsFd) -> Result<String> {
        let streams =
            commands.iter().map(|command| self.send(command)).collect::<Result<Vec<_>>>()?;
        let deadline = Instant::now() + ANSWER_LIMIT;
        streams.iter().map(|stream| read_answer(stream, stop, deadline)).collect()
    }

    fn send(&self, command: &str) -> Result<UnixStream> {
        let socket = self.socket()??;
        // The socket does not block, so that a JVM which accepts nothing cannot hold jprof up.
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let stream = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        let connected = self.as_owner(move |_| {
            let path = format!("/proc/self/fd/{}", socket.as_raw_fd());
            connect(&stream, &SocketAddrUnix::new(path)?)?;
            Ok(UnixStream::from(stream))
        });
        let mut stream = connected?.context("cannot connect to the JVM")?;
        // Containers that share a /tmp can have JVMs with the same pid.
        if socket_peercred(&stream)?.pid.as_raw_pid() as u32 != self.process.pid().0 {
            bail!("another process has its attach socket; give the JVM a /tmp of its own");
        }
        let request = match self.version {
            ..SECOND_PROTOCOL_SINCE => format!("1\0jcmd\0{command}\0\0\0"),
            _ => format!("2\0{}\0jcmd\0{command}\0", command.len() + "jcmd\0\0".len()),
        };
        stream.write_all(request.as_bytes())?;
        Ok(stream)
    }
}

/// Runs `work` under a deadline. Every use of the JVM's `/tmp` needs this, since that can be on a
/// file system which has stopped answering.
fn with_deadline<T: Send + 'static>(
    deadline: &Deadline,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    deadline.run(work).map_err(|_| anyhow!("the JVM's /tmp does not answer; check its file system"))
}

fn read_answer(stream: &UnixStream, stop: &impl AsFd, deadline: Instant) -> Result<String> {
    let mut answer = Vec::new();
    let mut rest = stream.take(MAX_ANSWER_BYTES);
    while let Err(error) = rest.read_to_end(&mut answer) {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left
            .filter(|_| error.kind() == ErrorKind::WouldBlock)
            .context("the JVM does not answer")?;
        let mut sources =
            [stop.as_fd(), stream.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        // A signal makes this fail, and then makes `stop` readable for the next pass.
        let _ = poll(&mut sources, Timespec::try_from(left).ok().as_ref());
        ensure!(
            sources[0].revents().is_empty(),
            "jprof was asked to stop, and the JVM may still do it"
        );
    }
    // The first line is dropped. It is a status, which is zero for most failures too.
    Ok(String::from_utf8_lossy(&answer).split_once('\n').unwrap_or_default().1.to_owned())
}
