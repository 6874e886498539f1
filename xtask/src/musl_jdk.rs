//! Builds a JDK for musl, since neither Debian nor conda-forge has one.
//!
//! Only the native code is compiled, from Debian's source and against Debian's musl. It replaces
//! that of Debian's own build of the same release, whose Java classes run on any C library.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{arch::Arch, debian::Archive, debian_jdk, jdk, system};

pub const VERSION: u32 = 21;
const RELEASE: &str = "trixie";
const PROGRAMS: [(&str, &str); 6] = [
    ("musl-gcc", "musl-tools"),
    ("g++", "build-essential"),
    ("autoconf", "autoconf"),
    ("file", "file"),
    ("unzip", "unzip"),
    ("zip", "zip"),
];
/// These are the modules with the libraries and the programs that the tests use.
const LIBRARIES: [&str; 6] =
    ["java.base", "java.instrument", "java.management", "jdk.attach", "jdk.management", "jdk.net"];
const LAUNCHERS: [&str; 5] = ["java.base", "jdk.compiler", "jdk.jartool", "jdk.jcmd", "jdk.jfr"];
/// What these parts of HotSpot do does not depend on the C library, and they take long to compile.
const LEFT_OUT_FEATURES: &str = "-epsilongc,-jvmci,-parallelgc,-shenandoahgc,-zgc";
/// No library for printing, fonts or windows is built, but `configure` wants to see their headers.
const UNUSED_HEADERS: &str = "cups/cups fontconfig/fontconfig X11/Xlib X11/Xutil X11/Intrinsic
    X11/extensions/shape X11/extensions/Xrandr X11/extensions/Xrender X11/extensions/XTest";
/// Debian's libstdc++ refers to these parts of glibc. No test throws a C++ exception, or needs the
/// destructor of a thread-local object.
const GLIBC_STAND_INS: &str = "char __libc_single_threaded;
    int _dl_find_object(void) { return -1; }
    int __cxa_thread_atexit_impl(void) { return 0; }";

/// Installs the JDK in the cache, and returns its home.
pub fn install(sh: &Shell) -> Result<PathBuf> {
    let root = system::cache("jdk/musl")?;
    let home = debian_jdk::home_in(&root, VERSION);
    let finished = root.join("finished");
    system::need(sh, &PROGRAMS)?;
    if finished.exists() {
        return Ok(home);
    }
    let archive = Archive::open_with_sources(sh, RELEASE, Arch::native())?;
    let packages = ["jre-headless", "jdk-headless"].map(|it| format!("openjdk-{VERSION}-{it}"));
    let files = archive.unpack(sh, &packages.each_ref().map(String::as_str))?;
    // A build that was interrupted goes on in this folder.
    let source = system::cache("musl-jdk-source")?;
    if !source.join("build/musl/spec.gmk").exists() {
        sh.remove_path(&source)?;
        archive.unpack_source(sh, &format!("openjdk-{VERSION}"), &source)?;
        restore_zlib(sh, &archive, &source)?;
        configure(sh, &source)?;
    }
    eprintln!("Building JDK {VERSION} for musl, which takes about 20 minutes on two cores");
    let libraries = LIBRARIES.map(|it| format!("{it}-libs"));
    let launchers = LAUNCHERS.map(|it| format!("{it}-launchers"));
    // One of the build's own tools needs all of libstdc++, so that one is built for glibc.
    cmd!(sh, "make -C {source} BUILD_CXX=g++ BUILD_LDCXX=g++ {libraries...} {launchers...}")
        .quiet()
        .run()?;

    debian_jdk::copy_packages(sh, &files, &root)?;
    replace_native_code(sh, &home, &source.join("build/musl/support"))?;
    cmd!(sh, "{home}/bin/java -Xshare:dump").quiet().ignore_stdout().run()?;
    sh.write_file(finished, "")?;
    sh.remove_path(source)?;
    Ok(home)
}

/// Debian removes the JDK's copy of zlib, and has no zlib for musl.
fn restore_zlib(sh: &Shell, archive: &Archive, source: &Path) -> Result<()> {
    let (zlib, copy) = (source.join("zlib"), source.join("src/java.base/share/native/libzip/zlib"));
    archive.unpack_source(sh, "zlib", &zlib)?;
    sh.create_dir(&copy)?;
    for file in sh.read_dir(&zlib)? {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        // The JDK has renamed two files, and compiles all that it finds.
        let prefix = if ["adler32.c", "crc32.c"].contains(&&*name) { "z" } else { "" };
        if name.ends_with(".h") || (name.ends_with(".c") && !name.starts_with("gz")) {
            sh.copy_file(&file, copy.join(format!("{prefix}{name}")))?;
        }
    }
    Ok(())
}

fn configure(sh: &Shell, source: &Path) -> Result<()> {
    let (boot, arch) = (jdk::install(sh, VERSION)?, Arch::native().name());
    let headers = source.join("musl-headers");
    for file in UNUSED_HEADERS.split_whitespace() {
        sh.write_file(headers.join(format!("{file}.h")), "\n")?;
    }
    for folder in ["linux", "asm-generic", &format!("{arch}-linux-gnu/asm")] {
        let folder = Path::new("/usr/include").join(folder);
        symlink(&folder, headers.join(folder.file_name().unwrap_or_default()))?;
    }
    let stand_ins = source.join("stand-ins.o");
    cmd!(sh, "gcc -fPIC -fvisibility=hidden -x c -c - -o {stand_ins}")
        .stdin(GLIBC_STAND_INS)
        .quiet()
        .run()?;
    let gcc = cmd!(sh, "g++ -dumpversion").read()?;
    // HotSpot uses next to nothing of libstdc++, so the one that was built for glibc will do. The C
    // compiler needs its headers too, since it precompiles HotSpot's.
    let options = format!(
        "-specs=/usr/lib/{arch}-linux-musl/musl-gcc.specs -idirafter {} -I/usr/include/c++/{gcc} \
        -I/usr/include/{arch}-linux-gnu/c++/{gcc} '-D__GLIBC_PREREQ(a,b)=0' -Wl,{}",
        headers.display(),
        stand_ins.display()
    );
    let [cc, cxx] = ["musl-cc", "musl-c++"].map(|name| source.join(name));
    for (wrapper, compiler) in [(&cc, "gcc"), (&cxx, "g++")] {
        // The last level of optimisation counts, and this one builds much sooner than HotSpot's own.
        sh.write_file(wrapper, format!("#!/bin/sh\nexec {compiler} {options} \"$@\" -O1\n"))?;
    }
    cmd!(sh, "chmod +x {cc} {cxx}").quiet().run()?;
    let _inside = sh.push_dir(source);
    cmd!(
        sh,
        "bash configure --build={arch}-unknown-linux-musl --with-conf-name=musl CC={cc} CXX={cxx}
        --with-boot-jdk={boot} --enable-headless-only --disable-warnings-as-errors
        --with-jvm-features={LEFT_OUT_FEATURES} --with-native-debug-symbols=none
        --with-version-pre= --with-zlib=bundled --with-freetype=bundled --with-alsa={headers}
        --with-cups-include={headers} --with-fontconfig-include={headers}
        --x-includes={headers} --x-libraries={headers}"
    )
    .quiet()
    .ignore_stdout()
    .run()?;
    Ok(())
}

fn replace_native_code(sh: &Shell, home: &Path, built: &Path) -> Result<()> {
    cmd!(sh, "find {home}/bin {home}/lib ( -name *.so -o -name *.jsa -o -path */bin/* ) -delete")
        .quiet()
        .run()?;
    for (kind, modules, folder) in [("libs", &LIBRARIES[..], "lib"), ("cmds", &LAUNCHERS, "bin")] {
        for module in modules {
            cmd!(
                sh,
                "cp -r --remove-destination {built}/modules_{kind}/{module}/. {home}/{folder}"
            )
            .quiet()
            .run()?;
        }
    }
    Ok(())
}
