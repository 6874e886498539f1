//! Profiles the Kotlin and Scala compilers, which are large programs in those languages, and the
//! code that they compile.

use std::path::Path;

use jprof_tests::{BytecodeCheck, Jdk, Profile, classes, launch, record, setting};

use crate::hard_cases::DEBUGGER;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/languages");

struct Language {
    jdk: Jdk,
    class_path: String,
    source: String,
    compiled: tempfile::TempDir,
}

impl Language {
    fn new(name: &str, file: &str) -> Self {
        let compiled = tempfile::tempdir().unwrap();
        let jars = Path::new(&setting("JPROF_TEST_LANGUAGES")).join(name).read_dir().unwrap();
        let paths = jars.map(|it| it.unwrap().path()).chain([classes(), compiled.path().into()]);
        let class_path = std::env::join_paths(paths).unwrap().into_string().unwrap();
        Self {
            jdk: Jdk::since(21).remove(0),
            class_path,
            source: format!("{SOURCES}/{file}"),
            compiled,
        }
    }

    /// Compiles the workload, and returns the compiler's own samples that have a frame in
    /// `package`.
    fn compile(&self, compiler: &str, package: &str) -> Profile {
        let Self { jdk, class_path, source, compiled } = self;
        let into = compiled.path().display();
        let command = jdk
            .command(&format!("-cp {class_path} {compiler} -cp {class_path} -d {into} {source}"));
        let profile = launch("-F 1999", &command).profile.only(|it| it.has_part(package));
        profile.expect(99.9, "are whole and named", |it| !it.is_cut() && !it.has("[stale code]"));
        self.expect_possible(&profile);
        profile
    }

    fn expect_possible(&self, profile: &Profile) {
        let mut check =
            BytecodeCheck::new(self.jdk.command(&format!("-cp {} ClassFiles", self.class_path)));
        let impossible = check.impossible(profile);
        println!("{} of {} are impossible", impossible.count(), profile.count());
        assert!(impossible.count() * 2000 <= profile.count(), "{impossible}");
    }

    /// Runs the workload, and returns the lines of the method `work` from which it was calling
    /// `spin`.
    fn lines_of_work(&self, arguments: &str) -> Vec<i64> {
        let workload = self.jdk.start(&format!(
            "-cp {} -XX:CompileCommand=dontinline,*::spin {arguments}",
            self.class_path
        ));
        let profile = record(&workload, "-d 500ms -F 999").profile.only(|it| it.has_part(".spin"));
        self.expect_possible(&profile);
        let frames = profile.samples.iter().flat_map(|sample| &sample.frames);
        let own = frames.filter(|it| ["InliningKt.work", "Inlining$.work"].contains(&&*it.name));
        std::collections::BTreeSet::from_iter(own.map(|frame| frame.line)).into_iter().collect()
    }

    fn line(&self, mark: &str) -> i64 {
        let source = std::fs::read_to_string(&self.source).unwrap();
        source.lines().position(|line| line.ends_with(&format!("// @{mark}"))).unwrap() as i64 + 1
    }
}

#[test]
fn kotlins_inline_functions_have_the_line_of_their_call_or_none() {
    const COMPILER: &str = "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler -no-stdlib -nowarn";
    let kotlin = Language::new("kotlin", "Inlining.kt");
    let calls = ["own", "library"].map(|mark| kotlin.line(mark));
    let compiling = kotlin.compile(COMPILER, "org.jetbrains.kotlin");
    let in_kotlin =
        compiling.samples.iter().flat_map(|it| &it.frames).filter(|it| it.file.ends_with(".kt"));
    let (with, without): (Vec<_>, Vec<_>) =
        in_kotlin.partition(|frame: &&jprof_tests::Frame| frame.line != 0);
    assert!(
        with.len() > 10 * without.len(),
        "{} frames have a line, and {} have none",
        with.len(),
        without.len()
    );
    for mode in ["-Xint", "-Xmixed"] {
        assert_eq!(kotlin.lines_of_work(&format!("{mode} InliningKt")), calls);
    }
    // With this option, as before Kotlin 1.8, the source map is only in the class file's
    // `SourceDebugExtension` attribute.
    kotlin.compile(&format!("{COMPILER} -Xno-source-debug-extension"), "org.jetbrains.kotlin");
    assert_eq!(kotlin.lines_of_work(&format!("{DEBUGGER} InliningKt")), calls);
    assert_eq!(kotlin.lines_of_work("InliningKt"), [0]);
}

#[test]
fn scalas_inline_functions_have_the_line_that_the_compiler_gives_them() {
    let scala = Language::new("scala", "Inlining.scala");
    scala.compile("dotty.tools.dotc.Main", "dotty.tools");
    assert_eq!(scala.lines_of_work("Inlining"), [scala.line("body")]);
}
