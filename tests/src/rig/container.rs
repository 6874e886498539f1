//! Runs a container under runc, with a read-only root that holds only its mounts.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Jdk, classes, run};

pub struct Container {
    pub id: String,
    /// The OCI configuration.
    pub config: Value,
    bundle: TempDir,
}

impl Container {
    /// Prepares a container whose cgroup has the path that a kubelet would give it, but below the
    /// test's own cgroup.
    pub fn new(pod_uid: &str, arguments: Vec<String>) -> Self {
        let id = run("openssl rand -hex 32").trim().to_owned();
        let namespaces = ["pid", "mount", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind}));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "root", "readonly": true},
            "process": {"args": arguments, "env": [], "cwd": "/", "user": {"uid": 1000, "gid": 1000}, "noNewPrivileges": true},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {"namespaces": namespaces, "cgroupsPath": format!("jprof-test/kubepods/burstable/pod{pod_uid}/{id}")},
        });
        let bundle = tempfile::tempdir().unwrap();
        fs::set_permissions(&bundle, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(bundle.path().join("root")).unwrap();
        Self { id, config, bundle }
    }

    /// Prepares a container for a Java workload. It does not run as root, and has no /tmp.
    pub fn java(pod_uid: &str, jdk: &Jdk, arguments: &str) -> Self {
        let home = jdk.moved_to("/jdk".as_ref()).home;
        let line = format!("{}/bin/java -Xmx64m -cp /classes {arguments}", home.display());
        let mut container = Self::new(pod_uid, line.split(' ').map(String::from).collect());
        container.mount(jdk.prefix(), "/jdk");
        container.mount(&classes(), "/classes");
        for folder in ["/lib", "/lib64", "/usr", "/etc"] {
            container.mount(Path::new(folder), folder);
        }
        container
    }

    pub fn in_user_namespace(mut self) -> Self {
        let linux = &mut self.config["linux"];
        linux["namespaces"].as_array_mut().unwrap().push(json!({"type": "user"}));
        for mappings in ["uidMappings", "gidMappings"] {
            linux[mappings] = json!([{"containerID": 0, "hostID": 200_000, "size": 65_536}]);
        }
        std::os::unix::fs::chown(self.root(), Some(200_000), Some(200_000)).unwrap();
        self
    }

    pub fn root(&self) -> PathBuf {
        self.bundle.path().join("root")
    }

    pub fn mount(&mut self, source: &Path, destination: &str) {
        let mount = json!({"destination": destination, "source": source, "type": "bind", "options": ["rbind", "ro"]});
        self.config["mounts"].as_array_mut().unwrap().push(mount);
    }

    /// Returns a command that runs the container in the foreground, and passes signals on to it.
    pub fn command(&self) -> Command {
        fs::write(self.bundle.path().join("config.json"), self.config.to_string()).unwrap();
        let mut command = self.runc();
        command.args(["run", "--bundle"]).arg(self.bundle.path()).arg(&self.id);
        command
    }

    fn runc(&self) -> Command {
        let mut command = Command::new("runc");
        command.arg("--root").arg(self.bundle.path().join("state"));
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let runc = |arguments: &[&str]| self.runc().args(arguments).arg(&self.id).output();
        let _ = runc(&["delete", "--force"]);
        // runc deletes only the container's own cgroup, and leaves its parents behind.
        let _ = Command::new("find")
            .args(["/sys/fs/cgroup", "-depth", "-type", "d", "("])
            .args(["-name", "jprof-test", "-o", "-path", "*/jprof-test/*", ")"])
            .args(["-exec", "rmdir", "{}", ";"])
            .output();
    }
}
