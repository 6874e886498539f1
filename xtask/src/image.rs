//! Container images, built with buildah and no registry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::system;

const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Builds images in a store of its own, which is deleted when the builder is dropped.
pub struct Builder<'a> {
    sh: &'a Shell,
    store: TempDir,
}

impl<'a> Builder<'a> {
    pub fn new(sh: &'a Shell) -> Result<Self> {
        Ok(Self { sh, store: sh.create_temp_dir()? })
    }

    fn buildah(&self) -> Cmd<'a> {
        let place =
            |option: &str| format!("--{option}={}", self.store.path().join(option).display());
        system::as_root(self.sh, "buildah", &[])
            .args([place("root"), place("runroot")])
            .arg("--storage-driver=vfs")
    }

    fn build(&self, name: &str) -> Cmd<'a> {
        self.buildah().args(["build", "--isolation=chroot", "--pull-never", "--tag", name])
    }

    /// Builds an image of the files in `folder`. `more` is the rest of its Dockerfile.
    pub fn of_folder(&self, name: &str, folder: &Path, more: &str) -> Result<()> {
        let file = self.store.path().join("Dockerfile");
        self.sh.write_file(&file, format!("FROM scratch\nCOPY . /\n{more}\n"))?;
        Ok(self
            .build(name)
            .arg("--quiet")
            .arg("--file")
            .arg(file)
            .arg(folder)
            .ignore_stdout()
            .run()?)
    }

    /// Builds jprof's image from `deploy/Dockerfile`. In place of the Rust image from a registry, the
    /// build gets an empty base with this machine's compilers and built dependencies mounted into it.
    pub fn jprof(&self, name: &str) -> Result<()> {
        let sh = self.sh;
        let base = self.store.path().join("base");
        sh.create_dir(base.join("tmp"))?;
        let certificates = base.join(&CERTIFICATES[1..]);
        sh.create_dir(certificates.parent().context("no folder")?)?;
        sh.copy_file(CERTIFICATES, certificates)?;
        for link in ["bin", "lib", "lib64"] {
            std::os::unix::fs::symlink(format!("usr/{link}"), base.join(link))?;
        }
        let rust = cmd!(sh, "rustc --print sysroot").read()?;
        let cargo = system::cargo_home()?;
        let variables = format!(
            "ENV PATH={rust}/bin:/usr/bin CARGO_HOME={} CARGO_NET_OFFLINE=true CARGO_BUILD_BUILD_DIR=/built",
            cargo.display()
        );
        self.of_folder("builder", &base, &variables)?;
        let mounted = [
            "/usr".into(),
            "/etc/alternatives".into(),
            PathBuf::from(rust),
            cargo.join("registry"),
        ];
        let volumes = mounted.iter().map(|path| format!("--volume={0}:{0}:ro", path.display()));
        let built = self.store.path().join("built");
        sh.create_dir(&built)?;
        let release = system::target_dir().join("release");
        cmd!(sh, "cp -a {release} {built}").quiet().run()?;
        Ok(self
            .build(name)
            .args(volumes)
            .arg(format!("--volume={}:/built", built.display()))
            .args(["--build-arg=BUILDER=localhost/builder", "--file=deploy/Dockerfile", "."])
            .run()?)
    }

    pub fn save(&self, name: &str, file: &Path) -> Result<()> {
        let archive = format!("docker-archive:{}:localhost/{name}", file.display());
        Ok(self.buildah().args(["push", "--quiet", name, &archive]).run()?)
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        // The store's files belong to root, so only root can delete them.
        let _ = system::as_root(self.sh, "rm", &[]).arg("-rf").arg(self.store.path()).run();
    }
}
