//! Runs a real PostgreSQL on loopback, which ends with the test that started it.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::Command,
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{
    output,
    rig::{Daemon, free_port},
    sandbox::NOBODY,
    setting,
};

pub struct Postgres {
    server: Daemon,
    port: u16,
    _data: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (data, port) = (tempfile::tempdir().unwrap(), free_port());
        // PostgreSQL refuses to run as root. Its user may not be able to enter the checkout, so the
        // link to its programs is followed here.
        chown(&data, Some(NOBODY), Some(NOBODY)).unwrap();
        let programs = Path::new(&setting("JPROF_TEST_SERVICES")).join("postgres");
        let command = |program: &str, arguments: &str| {
            let mut command = Command::new(programs.canonicalize().unwrap().join(program));
            command.arg("-D").arg(data.path()).args(arguments.split(' '));
            command.current_dir(&data).uid(NOBODY).gid(NOBODY);
            command
        };
        output(command("initdb", "--username=postgres --auth=trust --no-locale --no-sync"));
        let settings = format!("-h 127.0.0.1 -p {port} -F -c unix_socket_directories=");
        let mut server = Daemon::start(command("postgres", &settings));
        server.wait_for("ready to accept connections");
        Self { server, port, _data: data }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("jdbc:postgresql://{}/postgres", self.address())
    }
}

impl Drop for Postgres {
    /// A server that is killed would leave its shared memory behind, so this one is asked to quit.
    fn drop(&mut self) {
        self.server.signal(Signal::SIGQUIT);
        self.server.wait();
    }
}
