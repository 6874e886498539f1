//! Tests native libraries: their unwinding, their symbols, and their order among Java frames.

use std::{fs, path::Path, thread::sleep, time::Duration};

use jprof_tests::{Jdk, Profile, Recording, Workload, classes, jprof, record, run};

use crate::main_job::{DONT_INLINE_WORK, reaches_thread_run};

const TWICE_DOWN_AND_UP: [&str; 10] = [
    "Callbacks.down",
    "Java_Callbacks_down",
    "native_middle",
    "JavaCalls::call_helper",
    "Callbacks.back",
    "Callbacks.down",
    "Java_Callbacks_down",
    "native_middle",
    "Callbacks.back",
    "Split.work",
];

/// Records `Callbacks`, which loads its library and deletes the file after the recording has begun.
fn record_callbacks(jdk: &Jdk, options: &str) -> Profile {
    let mut workload =
        Workload::spawn(jdk.command(&format!("{options} {DONT_INLINE_WORK} Callbacks")));
    workload.wait_for("waiting");
    let recording = Recording::start(jprof(&format!("-p {} -F 2999", workload.pid())));
    workload.send_line();
    workload.wait_for("ready");
    sleep(Duration::from_millis(500));
    recording.stop().profile.thread("worker")
}

#[test]
fn java_to_native_to_java_is_one_stack_in_order() {
    for jdk in Jdk::long_term() {
        // `callbacks-bare` has no .eh_frame for its functions.
        for library in ["callbacks", "callbacks-bare"] {
            let worker = record_callbacks(&jdk, &format!("-Dlibrary={library}"));
            worker.expect(99.9, "reach the root", reaches_thread_run);
            worker
                .only(|sample| sample.has("Split.work"))
                .expect(99.0, "are in order", |sample| sample.has_in_order(&TWICE_DOWN_AND_UP));
            worker.only(|sample| sample.has("native_spin")).expect(
                99.0,
                "have their C callers",
                |sample| {
                    sample.has_in_order(&[
                        "Callbacks.down",
                        "Java_Callbacks_down",
                        "native_middle",
                        "native_spin",
                    ])
                },
            );
        }
    }
}

#[test]
fn foreign_calls_and_class_initialisers_are_in_order() {
    for jdk in Jdk::long_term() {
        let profile = record(&jdk.start("Hard Hard$Loading"), "-d 700ms -F 4999").profile;
        profile.only(|sample| sample.has_part("Copy0") && sample.has_part(".<clinit>")).expect(
            99.0,
            "are in order",
            |sample| {
                sample.has_in_order(&[
                    "Thread.run",
                    "Generated.define",
                    "InstanceKlass::initialize_impl",
                    "call_stub",
                    ".<clinit>",
                ])
            },
        );
        if jdk.version >= 22 {
            let workload = jdk.start("Hard Foreign");
            let profile = record(&workload, "-d 500ms -F 1999").profile;
            profile.only(|sample| sample.has("Foreign.back")).expect(
                99.0,
                "are in order",
                |sample| {
                    sample.has_in_order(&[
                        "Thread.run",
                        "Foreign.run",
                        "call_back",
                        "upcall_stub",
                        "Foreign.back",
                    ])
                },
            );
        }
    }
}

#[test]
fn stubs_have_their_own_names_and_the_vdso_its_callers() {
    for jdk in Jdk::long_term() {
        let worker =
            record(&jdk.start("Hard Hard$Intrinsics"), "-d 700ms -F 9973").profile.thread("worker");
        assert!(
            worker.percent(|sample| sample.has_part("jbyte_disjoint_arraycopy")) > 0.0,
            "{worker}"
        );
        let in_vdso = worker
            .only(|sample| sample.frames.iter().any(|it| it.library.as_deref() == Some("[vdso]")));
        in_vdso.expect(99.0, "come from nanoTime", |sample| {
            sample.has_in_order(&["Thread.run", "Workload$1.run", "os::javaTimeNanos"])
        });
    }
}

#[test]
fn a_stripped_libjvm_loses_names_but_no_stacks_and_a_debug_link_restores_them() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::newest().copy(folder.path());
    let library = jdk.home.join("lib/server/libjvm.so").display().to_string();
    let symbols = folder.path().join("libjvm.debug").display().to_string();
    run(&format!("objcopy --only-keep-debug {library} {symbols}"));
    run(&format!("objcopy --strip-all --remove-section=.gnu_debuglink {library}"));
    run(&format!("objcopy --add-gnu-debuglink={symbols} {library}"));
    let worker = |case: &str| {
        let worker = record(&jdk.start(case), "-d 700ms -F 9973").profile.thread("worker");
        worker.expect(99.9, "reach the root", reaches_thread_run);
        worker
    };
    worker("-XX:-Inline Hard Hard$Throwing");
    worker("-Xint Hard Hard$Handles");
    let stripped = worker("Hard Hard$Intrinsics");
    assert!(stripped.percent(|sample| sample.has_part("libjvm.so+0x")) > 0.0, "{stripped}");
    assert!(stripped.percent(|sample| sample.has_part("StubRoutines")) > 10.0, "{stripped}");

    fs::rename(&symbols, Path::new(&library).with_file_name("libjvm.debug")).unwrap();
    let restored = worker("Hard Hard$Intrinsics");
    for name in ["os::javaTimeNanos", "jbyte_disjoint_arraycopy"] {
        assert!(restored.percent(|sample| sample.has_part(name)) > 0.0, "no {name}:\n{restored}");
    }
}

#[test]
fn mini_debug_info_gives_names() {
    let folder = tempfile::tempdir().unwrap();
    let (original, place) = (classes().join("libcallbacks.so"), folder.path().display());
    run(&format!("objcopy --only-keep-debug {} {place}/mini", original.display()));
    run(&format!("xz {place}/mini"));
    run(&format!(
        "objcopy --strip-all --add-section .gnu_debugdata={place}/mini.xz {} {place}/libcallbacks.so",
        original.display()
    ));
    let worker = record_callbacks(&Jdk::newest(), &format!("-Djava.library.path={place}"));
    worker.expect(50.0, "name a static function", |sample| sample.has("native_middle"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn unwind_rules_that_fill_the_kernels_table_make_room_for_later_ones() {
    let folder = tempfile::tempdir().unwrap();
    let (library, tests) = (folder.path().join("libmany.so"), env!("CARGO_MANIFEST_DIR"));
    let flags = "-O2 -shared -fPIC -pthread -Wall -Wextra -Werror";
    run(&format!("cc {flags} {tests}/native/many_rules.c -o {}", library.display()));
    let mut command = Jdk::newest().command("Crowded 0");
    command.env("LD_PRELOAD", library);
    let workload = Workload::start(command);
    let mut recording = Recording::start(jprof(&format!("-p {} -F 999", workload.pid())));
    fs::write(workload.folder().join("go"), "").unwrap();
    let arrived = recording.wait_for_samples(1500);
    let end = recording.wait_for_samples(arrived.samples + 500);
    assert!(end.kernel_share_since(arrived) > 0.9, "{arrived:?}, and then {end:?}");
    let run = recording.stop();
    assert!(run.summary.contains("room for unwind rules is full"), "{}", run.summary);
    run.profile.expect(99.0, "are whole", |sample| sample.starts_natively());
}
