//! Starts `jprof agent`, and queries it while it runs.

use std::{path::Path, process::Command};

use nix::sys::signal::Signal;

use super::{Cgroup, Daemon, wait_until};
use crate::{Workload, jprof, run};

pub struct Agent {
    pub daemon: Daemon,
    pub(super) address: String,
}

impl Agent {
    /// Returns a command for an agent that profiles only `cgroup`. Unless `arguments` say
    /// otherwise, it has a short interval and a high frequency.
    pub fn command(cgroup: &Cgroup, arguments: &str) -> Command {
        let mut command =
            jprof(&format!("agent --listen 0 --cgroup {} {arguments}", cgroup.name()));
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        command.env("JPROF_INTERVAL", "1s").env("JPROF_FREQUENCY", "199");
        command
    }

    /// Starts an agent that records one JVM to JFR files, with these further options.
    pub fn recording(workload: &Workload, folder: &Path, options: &str) -> Self {
        let (pid, folder) = (workload.pid(), folder.display());
        Self::start(jprof(&format!(
            "agent --listen 0 -p {pid} {options} --format jfr --output-dir {folder}"
        )))
    }

    /// Starts an agent that records every event of one JVM to JFR files, with all its usual rates.
    pub fn recording_all(workload: &Workload, folder: &Path) -> Self {
        let agent = Self::recording(workload, folder, "-e all");
        agent.wait_for_jvms(1);
        agent
    }

    pub fn start(command: Command) -> Self {
        let mut daemon = Daemon::start(command);
        let address = daemon.wait_for("listening on ");
        daemon.wait_for("sampling");
        Self { daemon, address }
    }

    /// Requests `path` from the agent's HTTP port, and returns the status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let text =
            run(&format!("curl -s --noproxy * -w %{{http_code}} http://{}{path}", self.address));
        let (body, status) = text.split_at(text.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").1;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        // An exemplar can follow the value.
        let value = value.and_then(|it| it.split(' ').next());
        value.unwrap_or_else(|| panic!("no {name} in:\n{text}")).parse().unwrap()
    }

    /// Returns how many samples the agent had counted when its last interval ended.
    pub fn samples(&self) -> f64 {
        let metrics = self.get("/metrics").1;
        let lines = metrics.lines().filter(|line| line.starts_with("jprof_samples_total"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn pushes(&self, result: &str) -> f64 {
        self.metric(&format!("jprof_pushes_total{{result=\"{result}\"}}"))
    }

    #[track_caller]
    pub fn wait_for_jvms(&self, count: u32) {
        wait_until(&format!("the agent had {count} JVMs"), || {
            self.metric("jprof_jvms") == f64::from(count)
        });
    }

    /// Stops the agent with SIGTERM, checks that it exits with success, and returns its log.
    pub fn stop(mut self) -> String {
        self.daemon.signal(Signal::SIGTERM);
        assert_eq!(self.daemon.wait().code(), Some(0));
        self.daemon.log()
    }
}
