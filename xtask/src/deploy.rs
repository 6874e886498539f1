//! The tools that the agent's tests need, and the manifest that is made from the chart.

use std::{env, path::PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{selection::Omission, system};

/// The Kubernetes programs that the tests run, each with its package on conda-forge.
const KUBERNETES: [(&str, &str); 4] = [
    ("etcd", "etcd"),
    ("kube-apiserver", "kubernetes-server"),
    ("kubectl", "kubernetes-client"),
    ("helm", "kubernetes-helm"),
];

/// Puts the Kubernetes programs on the shell's path if it can, and returns the tests that this
/// machine lacks a program for.
pub fn provide(sh: &Shell) -> Result<Vec<Omission>> {
    let mut path: Vec<PathBuf> = env::split_paths(&sh.var("PATH")?).collect();
    let mut left_out = Vec::new();
    if system::has("micromamba") {
        for (program, package) in KUBERNETES {
            let prefix = system::cache(package)?;
            system::conda_package(sh, &prefix, package, &prefix.join("bin").join(program))?;
            path.insert(0, prefix.join("bin"));
        }
        sh.set_var("PATH", env::join_paths(path)?);
    } else if let Some((program, _)) = KUBERNETES.iter().find(|it| !system::has(it.0)) {
        ensure!(
            !system::is_ci(),
            "{program} is missing; install it, or micromamba to have it fetched"
        );
        left_out.push((
            "agent::kubernetes",
            format!("install {program}, or micromamba to have it fetched"),
        ));
    }
    if env::var_os("PYROSCOPE_BIN").is_none() && !system::has("pyroscope") {
        left_out
            .push(("a_real_server", "set PYROSCOPE_BIN to the path of a Pyroscope server".into()));
    }
    Ok(left_out)
}

pub fn write_manifest(sh: &Shell) -> Result<()> {
    provide(sh)?;
    let url = "pyroscope.url=http://pyroscope.pyroscope.svc:4040";
    let manifest = cmd!(
        sh,
        "helm template jprof deploy/chart --namespace jprof --kube-version 1.30.0 --set {url}"
    )
    .read()?;
    Ok(sh.write_file("deploy/jprof.yaml", manifest + "\n")?)
}
