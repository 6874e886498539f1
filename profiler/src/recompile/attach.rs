//! Runs diagnostic commands in a JVM through its attach socket, as `jcmd` does.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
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
    privileges::{Identity, how_to_gain},
    process::{Image, Process},
};

const LISTENER_LIMIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// Loading JFR takes a second or two on a busy machine.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 4096;
/// The first version of the protocol takes commands of at most 1,024 bytes.
const SECOND_PROTOCOL_SINCE: u32 = 25;
const NO_FOLDER: &str =
    "the JVM needs a /tmp that it can write to, for its attach socket; mount one";

pub struct Listener {
    process: Process,
    /// The JVM's own `/tmp`.
    folder: OwnedFd,
    /// The JVM's pid, as it sees it.
    own_pid: i32,
    owner: Identity,
    version: u32,
}

impl Listener {
    /// Has the JVM start to listen, unless it does so already.
    pub fn start(process: &Process, attached: &Attached) -> Result<Self> {
        ensure!(
            attached.flag("DisableAttachMechanism") != Some(true),
            "the JVM takes no commands; start it without -XX:+DisableAttachMechanism"
        );
        let status = procfs::process::Process::new(process.pid().0 as i32)?.status()?;
        ensure!(!status.state.starts_with(['T', 't']), "the JVM is stopped; let it go on");
        let listener = Self {
            process: process.clone(),
            version: attached.jvm.version,
            folder: process.root()?.locate("/tmp".as_ref()).context(NO_FOLDER)?,
            own_pid: status.nspid.and_then(|it| it.last().copied()).unwrap_or(status.pid),
            owner: Identity { uid: status.euid, gid: status.egid, groups: status.groups },
        };
        if listener.socket().is_err() {
            // SIGQUIT would end a JVM that does not catch it.
            let catches_signal = status.sigcgt >> (Signal::QUIT.as_raw() - 1) & 1 != 0;
            ensure!(catches_signal, "the JVM cannot be asked to listen; start it without -Xrs");
            listener.ask_to_listen()?;
        }
        Ok(listener)
    }

    /// With this file in place, SIGQUIT starts the listener and prints no thread dump.
    fn ask_to_listen(&self) -> Result<()> {
        let (name, folder) = (&format!(".attach_pid{}", self.own_pid), &self.folder);
        let flags =
            OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.as_owner(|| Ok(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?))?
            .context(NO_FOLDER)?;
        let signalled = pidfd_send_signal(self.process.as_fd(), Signal::QUIT);
        let began = Instant::now();
        while signalled.is_ok() && self.socket().is_err() && began.elapsed() < LISTENER_LIMIT {
            sleep(RETRY_INTERVAL);
        }
        // The signal may still come, and would print a thread dump without the file.
        ensure!(
            signalled.is_err() || self.socket().is_ok(),
            "the JVM has opened no attach socket within {LISTENER_LIMIT:?}; try again, or restart it if that was deleted from its /tmp"
        );
        self.as_owner(|| Ok(unlinkat(folder, name, AtFlags::empty())?))??;
        signalled.with_context(|| format!("cannot signal the JVM; {}", how_to_gain("CAP_KILL")))
    }

    fn socket(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.folder, format!(".java_pid{}", self.own_pid), flags, Mode::empty())?)
    }

    /// The JVM serves only its own user, and nothing that it has planted can then lead root anywhere.
    fn as_owner<T: Send>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<io::Result<T>> {
        let fix = || {
            format!("cannot act as the JVM's user; {}", how_to_gain("CAP_SETUID and CAP_SETGID"))
        };
        self.owner.run(|| Ok(work())).with_context(fix)
    }

    /// Returns what they print. All are sent first, so the JVM runs them even if jprof ends meanwhile.
    pub fn run(&self, commands: &[String], stop: &impl AsFd) -> Result<String> {
        let streams =
            commands.iter().map(|command| self.send(command)).collect::<Result<Vec<_>>>()?;
        let deadline = Instant::now() + ANSWER_LIMIT;
        streams.iter().map(|stream| read_answer(stream, stop, deadline)).collect()
    }

    fn send(&self, command: &str) -> Result<UnixStream> {
        let socket = self.socket()?;
        let path = format!("/proc/self/fd/{}", socket.as_raw_fd());
        // A JVM that takes in nothing must not hold jprof up.
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let mut stream =
            UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
        self.as_owner(|| Ok(connect(&stream, &SocketAddrUnix::new(path)?)?))?
            .context("cannot connect to the JVM")?;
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

fn read_answer(stream: &UnixStream, stop: &impl AsFd, deadline: Instant) -> Result<String> {
    let (mut answer, mut rest) = (Vec::new(), stream.take(MAX_ANSWER_BYTES));
    while let Err(error) = rest.read_to_end(&mut answer) {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left
            .filter(|_| error.kind() == ErrorKind::WouldBlock)
            .context("the JVM does not answer")?;
        let mut sources =
            [stop.as_fd(), stream.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        // A signal interrupts this, and shows in the next round.
        let _ = poll(&mut sources, Timespec::try_from(left).ok().as_ref());
        ensure!(
            sources[0].revents().is_empty(),
            "jprof was asked to stop, and the JVM may still do it"
        );
    }
    // The first line is a status, which is zero for most failures too.
    Ok(String::from_utf8_lossy(&answer).split_once('\n').unwrap_or_default().1.to_owned())
}
