//! The JDKs that are newer than conda-forge's, from Debian's testing release.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use object::Object;
use xshell::{Shell, cmd};

use crate::{arch::Arch, debian::Archive, system};

const RELEASE: &str = "forky";
/// The JDKs need newer versions of these libraries than the machine may have.
const LIBRARIES: [&str; 4] = ["libc6", "libgcc-s1", "libstdc++6", "zlib1g"];

/// Installs a JDK in the cache, and returns its home.
pub fn install(sh: &Shell, version: u32) -> Result<PathBuf> {
    let root = system::cache(&format!("jdk/{version}"))?;
    let home = home_in(&root, version);
    let finished = root.join("finished");
    if finished.exists() {
        return Ok(home);
    }
    system::need(sh, &[("patchelf", "patchelf"), ("objcopy", "binutils")])?;
    let parts = ["jre-headless", "jdk-headless", "dbg"].map(|it| format!("openjdk-{version}-{it}"));
    let packages = Vec::from_iter(parts.iter().map(String::as_str).chain(LIBRARIES));
    let archive = Archive::open(sh, RELEASE, Arch::native())?;
    let files = archive.unpack(sh, &packages)?;
    keep_symbols_of_libjvm(sh, &files, &files.join(home.strip_prefix(&root)?))?;
    copy_packages(sh, &files, &root)?;
    use_own_libraries(sh, &root, &home)?;
    sh.write_file(finished, "")?;
    Ok(home)
}

/// Returns the home of a JDK whose packages lie in `root`.
pub fn home_in(root: &Path, version: u32) -> PathBuf {
    root.join(format!("usr/lib/jvm/java-{version}-openjdk-{}", Arch::native().in_debian()))
}

/// Replaces `root` with a copy of the unpacked packages in `files`.
pub fn copy_packages(sh: &Shell, files: &Path, root: &Path) -> Result<()> {
    sh.remove_path(root)?;
    sh.create_dir(root)?;
    cmd!(sh, "cp -a {files}/. {root}").quiet().run()?;
    keep_links_within(root)
}

/// Puts libjvm's symbols beside the library, where jprof finds them, and deletes the gigabyte of other
/// debug information.
fn keep_symbols_of_libjvm(sh: &Shell, root: &Path, home: &Path) -> Result<()> {
    let library = home.join("lib/server/libjvm.so");
    let debug = root.join("usr/lib/debug");
    let bytes = sh.read_binary_file(&library)?;
    let file = object::File::parse(&*bytes)?;
    let id = hex::encode(file.build_id()?.context("libjvm.so has no build id")?);
    let (name, _) = file.gnu_debuglink()?.context("libjvm.so names no debug file")?;
    let whole = debug.join(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]));
    let symbols = library.with_file_name(str::from_utf8(name)?);
    cmd!(sh, "objcopy --strip-debug {whole} {symbols}").quiet().run()?;
    Ok(sh.remove_path(debug)?)
}

/// Points absolute links at the same paths below `root`, since the JDK links to its configuration in `/etc`.
fn keep_links_within(root: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(root) {
        let link = entry?.into_path();
        let Ok(target) = fs::read_link(&link) else { continue };
        if let Ok(within) = target.strip_prefix("/") {
            fs::remove_file(&link)?;
            symlink(root.join(within), link)?;
        }
    }
    Ok(())
}

fn use_own_libraries(sh: &Shell, root: &Path, home: &Path) -> Result<()> {
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", Arch::native().name()));
    let is_loader = |file: &PathBuf| file.to_string_lossy().contains("/ld-linux");
    let loader =
        sh.read_dir(&libraries)?.into_iter().find(is_loader).context("libc6 has no loader")?;
    // Unlike a RUNPATH, an RPATH also applies to the libraries that are loaded later.
    let search_path = format!("$ORIGIN/../lib:{}", libraries.display());
    for program in sh.read_dir(home.join("bin"))?.into_iter().chain([home.join("lib/jspawnhelper")])
    {
        cmd!(
            sh,
            "patchelf --set-interpreter {loader} --force-rpath --set-rpath {search_path} {program}"
        )
        .quiet()
        .run()?;
    }
    Ok(())
}
