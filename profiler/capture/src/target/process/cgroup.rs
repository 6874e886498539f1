//! Finds a process's container and pod from the paths of its cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
};

use jprof_model::Pid;

use super::{listing::all_pids, proc_text::read_text};

const MOUNT: &str = "/sys/fs/cgroup";
const CONTAINER_ID_DIGITS: usize = 64;
/// The lengths of a pod's uid, and of the hash that stands for the uid of a static pod.
const POD_UID_LENGTHS: [usize; 2] = [36, 32];

/// The lines of `/proc/PID/cgroup`. From within a cgroup namespace the paths begin with `/..`, and
/// can lack any part that they share with jprof's own, so nothing here relies on a prefix.
pub struct Cgroups(String);

impl From<String> for Cgroups {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Cgroups {
    pub fn of(pid: Pid) -> Option<Self> {
        read_text(pid, "cgroup").ok().map(Self)
    }

    pub fn is_below(&self, cgroup: &Path) -> bool {
        self.paths().any(|path| Path::new(path).starts_with(cgroup))
    }

    /// Returns the ids of containers in the paths. There is more than one where containers are
    /// nested, or where there are several hierarchies.
    pub fn container_ids(&self) -> Vec<&str> {
        let words = self.paths().flat_map(|path| path.split(|it: char| !it.is_ascii_hexdigit()));
        words.filter(|word| word.len() == CONTAINER_ID_DIGITS).collect()
    }

    pub fn pod_uids(&self) -> Vec<String> {
        let is_in_uid = |it: char| it.is_ascii_hexdigit() || it == '-' || it == '_';
        let rests = self.paths().flat_map(|path| path.split("pod").skip(1));
        let words = rests.filter_map(|rest| rest.split(|it| !is_in_uid(it)).next());
        // A dash has another meaning in the name of a systemd slice, so the uid has underscores
        // there.
        words
            .filter(|it| POD_UID_LENGTHS.contains(&it.len()))
            .map(|it| it.replace('_', "-"))
            .collect()
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.splitn(3, ':').nth(2))
    }
}

/// With cgroup v1, each hierarchy has a folder of its own below the mount.
fn is_unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// Returns a cgroup's name, given either that name or the path of its folder in any hierarchy.
pub fn name(path: &Path) -> PathBuf {
    let Ok(below) = path.strip_prefix(MOUNT) else { return Path::new("/").join(path) };
    Path::new("/").join(below.components().skip(usize::from(!is_unified())).collect::<PathBuf>())
}

/// Whether a cgroup exists in any hierarchy. A cgroup outside jprof's own cgroup namespace can be
/// found only through its processes.
pub fn exists(name: &Path) -> bool {
    let hierarchies: Vec<PathBuf> = match is_unified() {
        true => vec![MOUNT.into()],
        false => fs::read_dir(MOUNT).into_iter().flatten().flatten().map(|it| it.path()).collect(),
    };
    hierarchies.iter().any(|it| it.join(name.strip_prefix("/").unwrap_or(name)).is_dir())
        || all_pids().into_iter().filter_map(Cgroups::of).any(|it| it.is_below(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_runtimes_paths_give_the_container_and_the_pod() {
        let (id, uid) = ("c0".repeat(32), "0f8c6d1e-5b0a-4c3e-9d57-1a2b3c4d5e6f");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for line in [
            format!("4:cpu,cpuacct:/kubepods/burstable/pod{uid}/{id}"),
            format!("0::/kubepods/pod{uid}/crio-{id}"),
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"
            ),
            format!("0::/../../{slice}/docker-{id}.scope/init"),
            format!("1:name=systemd:/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
        ] {
            let cgroups = Cgroups(format!("9:pids:/\n{line}\n"));
            assert_eq!(cgroups.container_ids(), [&id], "{line}");
            assert_eq!(cgroups.pod_uids(), [uid], "{line}");
        }
        assert!(Cgroups(format!("0::/machine.slice/libpod-{id}.scope")).pod_uids().is_empty());
    }

    #[test]
    fn a_cgroup_includes_its_children_but_not_a_sibling_with_a_longer_name() {
        let cgroups = Cgroups("0::/system.slice/shop.service\n".into());
        assert!(cgroups.is_below(&name(Path::new("system.slice/"))));
        assert!(!cgroups.is_below(&name(Path::new("/system.slice/shop"))));
    }
}
