//! Changes the tables of a running JVM, to imitate a later JDK that jprof does not know.

use std::{fs, os::unix::fs::FileExt};

use jprof_tests::{Jdk, Workload, jprof, output, record, run};

use crate::{
    bad_input::expect_refusal,
    main_job::{SPLIT, SPLIT_THREAD, reaches_thread_run},
};

/// Renames the first field called `old` in `gHotSpotVMStructs`. The new name is stored in the
/// unused end of the process's stack.
fn rename_field(jdk: &Jdk, workload: &Workload, old: &str, new: &str) {
    let pid = workload.pid();
    let memory =
        fs::File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let hex = |text: &str| u64::from_str_radix(text.split(['-', ' ']).next().unwrap(), 16).unwrap();
    let start_of = |name: &str| hex(maps.lines().find(|line| line.ends_with(name)).unwrap());
    let word = |address| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).unwrap();
        u64::from_le_bytes(bytes)
    };
    let exports = run(&format!("nm -D {}/lib/server/libjvm.so", jdk.home.display()));
    let export = |name: &str| {
        let line = exports.lines().find(|it| it.split([' ', '@']).any(|it| it == name));
        word(start_of("libjvm.so") + hex(line.unwrap()))
    };
    let first = export("gHotSpotVMStructs") + export("gHotSpotVMStructEntryFieldNameOffset");
    let places = (first..).step_by(export("gHotSpotVMStructEntryArrayStride") as usize);
    let is_old = |place: &u64| {
        let mut name = vec![0; old.len() + 1];
        memory.read_exact_at(&mut name, word(*place)).unwrap();
        name == format!("{old}\0").as_bytes()
    };
    let place = places.take_while(|place| word(*place) != 0).find(is_old).unwrap();
    let text = start_of("[stack]") + place % 4096;
    memory.write_all_at(format!("{new}\0").as_bytes(), text).unwrap();
    memory.write_all_at(&text.to_le_bytes(), place).unwrap();
}

/// Overwrites the first letter of `text` wherever it is in libjvm's read-only memory.
fn hide_text(workload: &Workload, text: &str) {
    let pid = workload.pid();
    let memory =
        fs::File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    for line in maps.lines().filter(|line| line.ends_with("libjvm.so") && line.contains(" r-")) {
        let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        for (place, _) in
            (start..).zip(bytes.windows(text.len())).filter(|it| it.1 == text.as_bytes())
        {
            memory.write_all_at(b"_", place).unwrap();
        }
    }
}

fn expect_work(workload: &Workload) -> String {
    let run = record(workload, "-d 500ms -F 999");
    run.profile.only(|sample| sample.has("Split.work")).expect(
        100.0,
        "reach the root",
        reaches_thread_run,
    );
    run.summary
}

#[test]
fn headers_that_are_not_as_the_flags_suggest_are_noticed_and_give_no_wrong_names() {
    let jdk = Jdk::newest();
    let flag =
        if jdk.version >= 24 { "UseCompactObjectHeaders" } else { "UseCompressedClassPointers" };
    let sign = if jdk.version >= 24 { "-XX:+UnlockExperimentalVMOptions -XX:+" } else { "-XX:-" };
    let workload = jdk.start(&format!("{sign}{flag} {SPLIT}"));
    hide_text(&workload, flag);
    let run = record(&workload, "-d 500ms -F 999");
    let worker = run.profile.only(|sample| sample.has("Split.work"));
    // jprof falls back on the kernel's name for the thread, which has only 15 bytes.
    worker.expect(100.0, "have a true name", |it| it.thread_name == SPLIT_THREAD[..15]);
    assert!(run.summary.contains("does not understand the headers"), "{}", run.summary);
}

#[test]
fn a_missing_field_is_named_and_disables_only_what_needs_it() {
    let jdk = Jdk::newest();
    let workload = jdk.start(SPLIT);
    rename_field(&jdk, &workload, "_threadObj", "_gone");
    for report in [expect_work(&workload), output(jprof(&format!("doctor -p {}", workload.pid())))]
    {
        assert!(
            report.contains("JavaThread::_threadObj, so profiles lack full thread names"),
            "{report}"
        );
    }
    rename_field(&jdk, &workload, "_frame_size", "_gone");
    expect_refusal(
        jprof(&format!("-p {} -d 1", workload.pid())),
        1,
        &["CodeBlob::_frame_size", "8 to 28"],
    );
}
