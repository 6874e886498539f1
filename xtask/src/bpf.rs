//! Builds the BPF objects, which are checked in so that installing jprof needs only stable Rust.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use object::{
    build::elf::{Builder, SectionData},
    elf::SHT_STRTAB,
};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::{arch::Arch, system, workspace};

const SOURCE_HASH: &str = "profiler/capture/bpf/source.sha256";
const SOURCES: [&str; 2] = ["profiler-common", "profiler-ebpf"];
/// This release of bpf-linker uses rustc's LLVM. Later ones need LLVM to be installed.
const LINKER_VERSION: &str = "0.10.4";
const FLAGS: [&str; 4] = [
    "-Ctarget-cpu=v3",
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    // Otherwise small copies and fills become calls of functions that go byte by byte.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

pub fn build(sh: &Shell) -> Result<()> {
    let tools = system::cache(&format!("bpf-linker-{LINKER_VERSION}"))?;
    let linker = tools.join("bin/bpf-linker");
    if !linker.exists() {
        cmd!(sh, "cargo install --locked --root {tools} bpf-linker@{LINKER_VERSION}").run()?;
    }
    for arch in Arch::ALL {
        cargo(sh, "build", arch)?.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &linker).run()?;
        let linked = fs::read(target_dir(arch).join("bpfel-unknown-none/bpf/jprof-ebpf"))?;
        sh.write_file(format!("profiler/capture/bpf/{}.o", arch.name()), stripped(&linked)?)?;
    }
    Ok(sh.write_file(SOURCE_HASH, source_hash()?)?)
}

pub fn clippy(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "clippy", Arch::X86_64)?.args(["--", "-D", "warnings"]).run()?)
}

/// Each architecture has its own folder, since in a shared one each build would replace the other.
fn target_dir(arch: Arch) -> PathBuf {
    system::target_dir().join(if arch == Arch::X86_64 { "." } else { "bpf-aarch64" })
}

fn cargo<'a>(sh: &'a Shell, command: &str, arch: Arch) -> Result<Cmd<'a>> {
    let library = rust_source(sh)?;
    // The object names its source files, and should not name the machine that built it.
    let registries = sh.read_dir(system::cargo_home()?.join("registry/src"))?;
    let folders = registries.iter().map(PathBuf::as_path).chain([library.as_path(), workspace()]);
    let remaps = folders.map(|folder| format!("--remap-path-prefix={}=.", folder.display()));
    let selection = format!("--cfg=bpf_target_arch=\"{}\"", arch.name());
    let flags: Vec<String> =
        [selection].into_iter().chain(FLAGS.map(String::from)).chain(remaps).collect();
    Ok(cmd!(sh, "cargo {command} --locked -p jprof-ebpf --profile bpf --target bpfel-unknown-none -Zbuild-std=core")
        .env("CARGO_TARGET_DIR", target_dir(arch))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// Returns the source of the standard library, which is needed because Rust ships no `core` for BPF.
pub fn rust_source(sh: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    if !system::has("micromamba") {
        cmd!(sh, "rustup component add rust-src").run()?;
        return Ok(own);
    }
    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gives no version")?;
    let prefix = system::cache(&format!("rust-src-{version}"))?;
    let library = prefix.join(LIBRARY);
    system::conda_package(sh, &prefix, &format!("rust-src={version}"), &library)?;
    Ok(library)
}

/// Removes DWARF, which the linker needs to make BTF but the kernel does not need. Also removes the
/// BTF's source lines: they serve only the verifier's log, and are two thirds of an object that jprof
/// must parse at each start.
fn stripped(linked: &[u8]) -> Result<Vec<u8>> {
    let mut file = Builder::read(linked)?;
    ensure!(
        !file.symbols.iter().any(|it| String::from_utf8_lossy(&it.name).contains("panicking")),
        "the BPF code can panic, which the kernel refuses; look for a division or an index that is not checked"
    );
    for section in &mut file.sections {
        let unused = [".debug_", ".rel.debug_", ".rel.BTF.ext"];
        section.delete = unused.iter().any(|it| section.name.starts_with(it.as_bytes()));
        if let (b".BTF.ext", SectionData::Data(data)) = (&*section.name, &mut section.data)
            && std::env::var_os("JPROF_BPF_LINES").is_none()
        {
            drop_lines(data.to_mut());
        }
    }
    // LLVM keeps section names among the symbols' names, but this writer needs a separate table.
    let names = file.sections.add();
    (names.name, names.sh_type, names.data) =
        (".shstrtab".into(), SHT_STRTAB, SectionData::SectionString);
    let mut bytes = Vec::new();
    file.write(&mut bytes)?;
    Ok(bytes)
}

/// Cuts the source lines from a `.BTF.ext` section. Its header's words are a magic number, the header's
/// length, and then the offset and length of each part: functions, lines, and relocations for the
/// kernel's types, of which there are none.
fn drop_lines(extension: &mut Vec<u8>) {
    let word = |index: usize| u32::from_le_bytes(extension.as_chunks().0[index]) as usize;
    let (header, lines) = (word(1), word(4));
    assert_eq!((word(2) + word(3), word(7)), (lines, 0), "the linker has changed .BTF.ext");
    extension[5 * 4..8 * 4].fill(0);
    extension.truncate(header + lines);
}

fn source_hash() -> Result<String> {
    let mut hash = Sha256::new_with_prefix(FLAGS.concat());
    for path in system::files_in(&SOURCES)? {
        let is_source = path.extension().is_some_and(|it| it == "rs" || it == "toml");
        let mut parts = path.strip_prefix(workspace())?.iter();
        if is_source && !parts.any(|part| part == "tests" || part == "tests.rs") {
            hash.update(fs::read(path)?);
        }
    }
    Ok(format!("{}\n", hex::encode(hash.finalize())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_was_built_from_this_source() {
        let recorded = fs::read_to_string(workspace().join(SOURCE_HASH)).unwrap();
        assert_eq!(
            recorded,
            source_hash().unwrap(),
            "run `cargo xtask bpf`, and commit the result"
        );
    }
}
