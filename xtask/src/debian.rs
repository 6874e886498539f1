//! Unpacks packages of any Debian release and architecture.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use crate::{arch::Arch, system};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// One release of Debian. It has its own package lists, so that the machine's sources stay as they are.
pub struct Archive {
    folder: TempDir,
    options: Vec<String>,
}

impl Archive {
    pub fn open(sh: &Shell, release: &str, arch: Arch) -> Result<Self> {
        Self::with_lists(sh, release, arch, &["deb"])
    }

    pub fn open_with_sources(sh: &Shell, release: &str, arch: Arch) -> Result<Self> {
        Self::with_lists(sh, release, arch, &["deb", "deb-src"])
    }

    fn with_lists(sh: &Shell, release: &str, arch: Arch, kinds: &[&str]) -> Result<Self> {
        if !Path::new(KEYRING).exists() {
            system::install(sh, &["debian-archive-keyring"])?;
        }
        let mirror = mirror(sh)?;
        let folder = sh.create_temp_dir()?;
        let arch = arch.in_debian();
        let _inside = sh.push_dir(folder.path());
        let line = |kind| format!("{kind} [signed-by={KEYRING}] {mirror} {release} main\n");
        sh.write_file("sources.list", String::from_iter(kinds.iter().map(line)))?;
        sh.create_dir("lists/partial")?;
        sh.write_file("status", "")?;
        let places = [
            ("Etc::sourcelist", "sources.list"),
            ("Etc::sourceparts", "none"),
            ("State::lists", "lists"),
            ("Cache", "."),
            ("State::status", "status"),
        ];
        let places = places.map(|(option, name)| {
            format!("-oDir::{option}={}", folder.path().join(name).display())
        });
        let others = [
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
            "-oAPT::Sandbox::User=root".into(),
        ];
        let options = &[&places[..], &others].concat();
        cmd!(sh, "apt-get -qq {options...} update").quiet().run()?;
        Ok(Self { folder, options: options.clone() })
    }

    /// Returns the package with the highest numbers in its name, among those named `{start}*{end}`.
    pub fn newest(&self, sh: &Shell, start: &str, end: &str) -> Result<String> {
        let options = &self.options;
        let names = cmd!(sh, "apt-cache {options...} pkgnames {start}").read()?;
        let numbers = |name: &&str| -> Vec<u32> {
            name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
        };
        let newest = names.lines().filter(|name| name.ends_with(end)).max_by_key(numbers);
        newest.map(str::to_owned).with_context(|| format!("Debian has no {start}*{end}"))
    }

    /// Unpacks packages without their dependencies, into a folder that is deleted with the archive.
    pub fn unpack(&self, sh: &Shell, packages: &[&str]) -> Result<PathBuf> {
        let options = &self.options;
        let _inside = sh.push_dir(self.folder.path());
        eprintln!("Fetching {}", packages.join(", "));
        cmd!(sh, "apt-get -qq {options...} download {packages...}").quiet().run()?;
        for file in
            sh.read_dir(".")?.iter().filter(|it| it.extension().is_some_and(|it| it == "deb"))
        {
            cmd!(sh, "dpkg-deb --extract {file} files").quiet().run()?;
        }
        Ok(self.folder.path().join("files"))
    }

    /// Unpacks the upstream source of a package into `folder`, without Debian's patches.
    pub fn unpack_source(&self, sh: &Shell, package: &str, folder: &Path) -> Result<()> {
        let options = &self.options;
        let _inside = sh.push_dir(self.folder.path());
        cmd!(sh, "apt-get -qq {options...} source --download-only {package}").quiet().run()?;
        let is_upstream = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(package) && name.contains(".orig.tar.") && !name.ends_with(".asc")
        };
        let archive = sh.read_dir(".")?.into_iter().find(is_upstream);
        let archive = archive.with_context(|| format!("{package} has no upstream source"))?;
        sh.create_dir(folder)?;
        Ok(cmd!(sh, "tar -xf {archive} --strip-components=1 -C {folder}").quiet().run()?)
    }
}

/// Returns the URL of the Debian archive that this machine installs from, unless `DEBIAN_MIRROR` names another.
pub fn mirror(sh: &Shell) -> Result<String> {
    if let Ok(mirror) = std::env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let field = "$(REPO_URI)";
    system::need(sh, &[("apt-get", "apt")])?;
    let sources = cmd!(sh, "apt-get indextargets --no-release-info --format {field}").read()?;
    let mirror = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    mirror
        .map(str::to_owned)
        .context("this machine has no Debian source; set DEBIAN_MIRROR to a mirror's URL")
}
