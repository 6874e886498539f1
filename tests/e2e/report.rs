//! Tests `jprof report`, its filters, and the files of earlier releases.

use std::{fs, path::PathBuf, process::Stdio};

use jprof_tests::{Jdk, Profile, Recording, Sandbox, jprof, record, run};

use crate::{
    bad_input::expect_refusal,
    jfr::sum_of_collapsed,
    main_job::{DEBUG_NON_SAFEPOINTS, SPLIT_THREAD},
};

/// The folder of files from the release that defined format version 1. The files of each event come
/// from a single recording.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/version-1");

/// A 16-second recording of `Deep`, from a release that stored one count of lost samples for each
/// chunk. jprof was stopped from the tenth second to the fifteenth, and reported "30.5% lost".
pub const LOSSY_RECORDING: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/stored/version-2/lossy/cpu.jfr.gz");

fn with_version_1() -> Sandbox {
    let sandbox = Sandbox::create();
    run(&format!("cp -r {VERSION_1}/. {}", sandbox.path("old").display()));
    run(&format!("chmod -R a+rX {}", sandbox.path("old").display()));
    sandbox
}

/// Returns the collapsed stacks of a report without the header, which earlier releases did not
/// write.
fn stacks_of(sandbox: &Sandbox, arguments: &str) -> String {
    let [text, _] = sandbox.run(&format!("report {arguments} -o -"));
    text.split_inclusive('\n').filter(|line| !line.starts_with("# ")).collect()
}

#[test]
fn every_file_of_version_1_is_read_whole() {
    let sandbox = with_version_1();
    for event in ["cpu", "wall", "off-cpu", "alloc"] {
        let stored = Profile::read(&sandbox.path(&format!("old/{event}.pb.gz")));
        assert!(
            stored.count() > 10
                && sandbox.report(&format!("old/{event}.pb.gz")).totals() == stored.totals(),
            "{event}"
        );
        sandbox.run(&format!("report old/{event}.pb.gz -o through.jfr"));
        assert!(sandbox.report("through.jfr").totals() == stored.totals(), "{event}");
        let stacks = fs::read_to_string(sandbox.path(&format!("old/{event}.collapsed"))).unwrap();
        assert_eq!(stacks_of(&sandbox, &format!("old/{event}.collapsed -e {event}")), stacks);
        // The file does not say what it measures, so no unit may be claimed for it.
        let [summary, _] = sandbox.run(&format!("report old/{event}.collapsed"));
        let heading =
            format!("{} samples, or amounts in another unit\n", sum_of_collapsed(&stacks));
        assert!(summary.starts_with(&heading), "{summary}");
    }
    for (page, stacks) in [("cpu.html.gz", "cpu.collapsed"), ("wall.html.gz", "wall.collapsed")] {
        assert_eq!(
            stacks_of(&sandbox, &format!("old/{page}")),
            fs::read_to_string(sandbox.path("old").join(stacks)).unwrap()
        );
    }
}

#[test]
fn each_event_of_a_page_from_any_release_is_read_whole() {
    let sandbox = with_version_1();
    run(&format!("cp -r {VERSION_1}/../version-2/. {}", sandbox.path("old").display()));
    for (page, event) in
        ["events", "page"].into_iter().flat_map(|page| ["cpu", "lock"].map(|it| (page, it)))
    {
        assert_eq!(
            stacks_of(&sandbox, &format!("old/{page}.html.gz -e {event}")),
            fs::read_to_string(sandbox.path(&format!("old/events.{event}.collapsed"))).unwrap()
        );
    }
}

#[test]
fn collapsed_stacks_without_a_header_are_compared_with_cpu_samples() {
    let [table, notices] = with_version_1().run("diff old/cpu.collapsed old/cpu.pb.gz");
    let heading =
        |side: &str| table.lines().find_map(|line| line.strip_prefix(side)).expect(&table);
    assert_eq!(heading("Before: "), heading("After:  "));
    assert!(notices.contains("compared with the cpu samples"), "{notices}");
}

#[test]
fn an_agents_folder_is_merged_and_a_corrupt_file_is_skipped() {
    let sandbox = with_version_1();
    let files =
        Vec::from_iter(sandbox.path("old/agent").read_dir().unwrap().map(|it| it.unwrap().path()));
    let is_wall = |path: &&PathBuf| path.to_str().unwrap().ends_with(".wall.pb.gz");
    let samples =
        files.iter().filter(is_wall).flat_map(|path| Profile::read(path).samples).collect();
    assert!(
        files.len() >= 4
            && sandbox.report("old/agent -e wall").totals() == Profile { samples }.totals()
    );

    let [summary, _] = sandbox.run("report old/agent/");
    assert_eq!(sandbox.run("report old/agent --service Spiking")[0], summary);
    fs::write(sandbox.path("old/agent/broken.pb.gz"), &fs::read(&files[0]).unwrap()[..99]).unwrap();
    fs::write(sandbox.path("old/agent/notes.txt"), "no profile").unwrap();
    let [again, warning] = sandbox.run("report old/agent");
    assert!(
        again == summary
            && summary.contains("== wall: ")
            && warning.contains("broken.pb.gz\": it is cut short"),
        "{warning}"
    );
}

#[test]
fn a_file_is_known_by_its_content_also_on_standard_input() {
    let sandbox = with_version_1();
    let [expected, _] = sandbox.run("report old/cpu.pb.gz");
    fs::copy(sandbox.path("old/cpu.pb.gz"), sandbox.path("wrong.collapsed")).unwrap();
    assert_eq!(sandbox.run("report wrong.collapsed")[0], expected);
    let mut command = sandbox.command("report -");
    command.stdin(Stdio::from(fs::File::open(sandbox.path("old/cpu.pb.gz")).unwrap()));
    assert_eq!(jprof_tests::output(command), expected);
}

#[test]
fn impossible_reports_are_refused_with_alternatives_and_nothing_is_overwritten() {
    let sandbox = with_version_1();
    fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.run("report old/cpu.pb.gz -o kept.jfr");
    let kept = fs::read(sandbox.path("kept.jfr")).unwrap();
    let cases: [(&str, i32, &[&str]); 14] = [
        ("report old/cpu.pb.gz --from 1s -o kept.jfr", 1, &["cpu.pb.gz", "no times", ".jfr"]),
        ("report kept.jfr --to 1s", 1, &["no times"]),
        ("report old/cpu.pb.gz -e alloc -o kept.jfr", 1, &["alloc was not recorded", "only cpu"]),
        (
            "report old/cpu.pb.gz --thread nobody -o kept.jfr",
            1,
            &["no thread matches 'nobody'", "pool-*"],
        ),
        ("report old/cpu.pb.gz --include Nothing", 1, &["no frame matches", "Split."]),
        ("report old/cpu.pb.gz missing.jfr -o kept.jfr", 1, &["missing.jfr", "No such file"]),
        ("report kept.jfr --thread pool -o ./kept.jfr", 1, &["both read and written"]),
        ("report empty", 1, &["holds no profile"]),
        ("report jprof", 1, &["it is not a JFR file"]),
        ("report kept.jfr --from yesterday", 2, &["--from", "2.5s"]),
        ("report kept.jfr --include byte[", 2, &["--include", "regular expression"]),
        ("report old/agent -o -", 2, &["holds one event", "cpu, wall", "-e"]),
        ("diff old/cpu.pb.gz old/wall.pb.gz", 1, &["no event in common", "cpu", "wall"]),
        ("diff kept.jfr kept.jfr -o kept.jfr", 2, &["cannot hold a difference"]),
    ];
    for (arguments, status, parts) in cases {
        expect_refusal(sandbox.command(arguments), status, parts);
    }
    assert_eq!(fs::read(sandbox.path("kept.jfr")).unwrap(), kept);
}

#[test]
fn a_recording_keeps_only_what_its_filters_match() {
    let (sandbox, workload) =
        (Sandbox::create(), Jdk::newest().start(&format!("{DEBUG_NON_SAFEPOINTS} Split")));
    let file = sandbox.path("kept.jfr");
    let filters = format!(
        "-d 1 -F 999 --thread ^split --include Split.round --exclude sixty|ten -o {}",
        file.display()
    );
    let profile = record(&workload, &filters).profile;
    profile.expect(100.0, "match the filters", |it| {
        it.thread_name == SPLIT_THREAD && it.has("Split.round") && !it.has_part("sixty")
    });
    profile.expect(95.0, "are in the method that is left", |it| it.has("Split.thirty"));
    assert!(sandbox.report("kept.jfr").totals() == profile.totals());

    let summary = record(&workload, "-d 300ms -F 999 --thread http").summary;
    assert!(
        summary.contains("no thread matches 'http'") && summary.contains(SPLIT_THREAD),
        "{summary}"
    );
    let mut command = jprof(&format!("-p {} -e cpu,wall -o a.collapsed", workload.pid()));
    command.current_dir(workload.folder());
    expect_refusal(command, 2, &["holds one event", "cpu, wall"]);
}

#[test]
fn samples_lost_by_an_earlier_release_are_reported_in_every_format_and_by_time() {
    const WARNING: &str = "30.5% of the samples";
    let sandbox = Sandbox::with_files(&[("lossy.jfr.gz", &fs::read(LOSSY_RECORDING).unwrap())]);
    sandbox.run("report lossy.jfr.gz -o a.jfr -o a.pb.gz -o a.collapsed -o a.html");
    sandbox.run("report a.jfr --to 8s -o whole.jfr");
    assert!(!sandbox.run("report whole.jfr")[0].contains("Warning"));
    for file in ["lossy.jfr.gz", "a.jfr", "a.pb.gz", "a.collapsed", "a.html"] {
        let [summary, _] = sandbox.run(&format!("report {file}"));
        assert!(summary.contains(&format!("Warning: {WARNING}")), "{file}: {summary}");
        let [table, _] = sandbox.run(&format!("diff whole.jfr {file}"));
        assert!(table.contains(&format!("After, {WARNING}")), "{file}: {table}");
        assert!(table.contains("Change: unknown"), "{file}: {table}");
    }
}

#[test]
fn a_recording_stores_its_services_and_the_application_that_a_jar_names() {
    let (sandbox, jdk) = (Sandbox::create(), Jdk::newest());
    // No stack has the start class, so jprof can learn its package only from the manifest.
    let manifest = "Main-Class: Split\nStart-Class: com.acme.shop.Main\n";
    let [list, jar] = ["manifest", "app.jar"].map(|name| sandbox.path(name).display().to_string());
    fs::write(&list, manifest).unwrap();
    let mut pack = jdk.command("-m jdk.jartool/sun.tools.jar.Main");
    pack.args(["cfm", &jar, &list, "-C"]).arg(jprof_tests::classes()).arg(".");
    jprof_tests::output(pack);
    let shop = jdk.start(&format!("-Dotel.service.name=shop/eu -jar {jar}"));
    let other = jdk.start("Deep 5");
    let outputs =
        ["a.jfr", "a.pb.gz"].map(|it| format!("-o {}", sandbox.path(it).display())).join(" ");
    let command = jprof(&format!("-p {} -p {} -F 999 {outputs}", shop.pid(), other.pid()));
    let mut recording = Recording::start(command);
    recording.wait_for_samples(300);
    recording.stop();
    for file in ["a.jfr", "a.pb.gz"] {
        let [summary, _] = sandbox.run(&format!("report {file} --service shop/eu"));
        assert!(summary.contains("Split.") && !summary.contains("Deep."), "{summary}");
        assert!(summary.contains("taken to be the default package, com.acme;"), "{summary}");
        expect_refusal(
            sandbox.command(&format!("diff {file} {file} --service shop")),
            1,
            &["Deep", "shop/eu"],
        );
    }
    sandbox.run("report a.jfr --service shop/eu --app Workload -o a.html");
    let [summary, _] = sandbox.run("report a.html --service shop/eu");
    let first = summary.split("under them\n").nth(1).and_then(|rows| rows.lines().next());
    assert!(first.unwrap().contains("  Workload"), "{summary}");
}
