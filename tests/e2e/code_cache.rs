//! Tests `jprof codecache` against jcmd and perf.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink};

use jprof_tests::{Jdk, jprof, output, run};

use crate::{
    bad_input::expect_refusal,
    main_job::{SPLIT, split_line},
};

#[derive(Debug)]
struct Row {
    start: u64,
    size: u64,
    kind: String,
    tier: String,
    id: String,
    name: String,
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn rows(listing: &str) -> Vec<Row> {
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let [kind, tier, id] = [2, 3, 4].map(|index| words[index].to_owned());
        Row {
            start: hex(words[0]),
            size: words[1].parse().unwrap(),
            kind,
            tier,
            id,
            name: words[5..].join(" "),
        }
    };
    listing.lines().filter(|line| line.starts_with("0x")).map(row).collect()
}

#[test]
fn the_listing_agrees_with_jcmd() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start("-XX:Tier3InvocationThreshold=2 -XX:Tier0InvokeNotifyFreqLog=2 -Dwarmup=700 Hard Hard$Megamorphic");
        let listing = || output(jprof(&format!("codecache -p {}", workload.pid())));
        let ours = listing();
        let (rows, heaps) =
            (rows(&ours), if jdk.version == 8 { "all" } else { "non-profiled nmethods" });
        assert!(ours.contains(&format!("\n{heaps} ")), "{ours}");
        assert!(
            rows.windows(2).all(|pair| pair[0].start + pair[0].size <= pair[1].start),
            "{ours}"
        );
        for (kind, name) in [
            ("stub", "Interpreter"),
            ("stub", "call_stub"),
            ("adapter", "I2C"),
            ("nmethod", "Hard$Megamorphic.run()V"),
        ] {
            assert!(
                rows.iter().any(|row| row.kind == kind && row.name.starts_with(name)),
                "no {name}:\n{ours}"
            );
        }
        // JDK 8's jcmd has no `Compiler.codelist`, so only the test with perf checks its listing.
        if jdk.version == 8 {
            continue;
        }
        let jcmd =
            |command| run(&format!("{}/bin/jcmd {} {command}", jdk.home.display(), workload.pid()));
        jcmd("VM.uptime");
        let in_use = |listing: String| -> BTreeSet<String> {
            let rows = self::rows(&listing)
                .into_iter()
                .filter(|row| row.id != "-" && !row.name.ends_with(']'));
            rows.map(|it| {
                format!("{} {} {} {:x} {:x}", it.id, it.tier, it.name, it.start, it.start + it.size)
            })
            .collect()
        };
        let (before, theirs, after) =
            (in_use(listing()), jcmd("Compiler.codelist"), in_use(listing()));
        let theirs = theirs.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>());
        let theirs = theirs.filter(|words| words[2] == "0").map(|words| {
            let (start, end) = (hex(words[5]), hex(words[7].trim_end_matches(']')));
            format!("{} {} {} {start:x} {end:x}", words[0], words[1], words[3])
        });
        let theirs: BTreeSet<_> = theirs.collect();
        assert!(theirs.len() > 20);
        assert_eq!(&(&before & &after) - &theirs, BTreeSet::new(), "only jprof has these");
        assert_eq!(&theirs - &(&before | &after), BTreeSet::new(), "only jcmd has these");
    }
}

#[test]
fn an_address_has_its_inline_chain() {
    Jdk::each_in_parallel(|jdk| {
        let workload =
            jdk.start(&format!("-XX:CompileCommand=dontinline,Split::sixty -Dwarmup=1200 {SPLIT}"));
        let command = |options: &str| jprof(&format!("codecache -p {} {options}", workload.pid()));
        let rows = rows(&output(command("")));
        let sixty =
            rows.iter().find(|row| row.name == "Split.sixty()V" && row.tier == "4").unwrap();
        let mut addresses = (sixty.start..sixty.start + sixty.size).step_by(24);
        let explain = |address| output(command(&format!("--address {address:#X}")));
        let text = addresses
            .find_map(|it| Some(explain(it)).filter(|text| text.contains("scramble")))
            .unwrap();
        let callers = format!(
            "inlined into Split.work(Split.java:{}), bytecode 2\ninlined into Split.sixty(Split.java:{}), bytecode 6\n",
            split_line("work-scramble"),
            split_line("sixty-work")
        );
        assert!(text.ends_with(&callers), "{text}");
        assert!(
            text.contains(&format!("\nin Split.scramble(Split.java:{})", split_line("scramble"))),
            "{text}"
        );
        expect_refusal(command("--address 1000"), 1, &["no generated code at 0x1000", "between"]);
        expect_refusal(command("--address here"), 2, &["hexadecimal"]);
    });
}

#[test]
fn perf_names_java_code_from_the_map() {
    for jdk in Jdk::long_term() {
        let workload =
            jdk.start("-XX:CompileCommand=dontinline,Split::scramble -Dwarmup=700 Split");
        let (pid, folder) = (workload.pid(), workload.folder().display());
        let (map, bait) = (format!("/tmp/perf-{pid}.map"), workload.folder().join("bait"));
        symlink(&bait, &map).unwrap();
        run(&format!(
            "perf record --no-buildid --no-bpf-event -e cpu-clock -p {pid} -o {folder}/perf.data -- sleep 0.3"
        ));
        output(jprof(&format!("codecache -p {pid} --perf-map")));
        let report =
            run(&format!("perf report -i {folder}/perf.data --stdio --sort symbol --quiet"));
        fs::remove_file(map).unwrap();
        assert!(
            report.trim_start().lines().next().unwrap().contains("Split.scramble(JI)J"),
            "{report}"
        );
        assert!(!bait.exists(), "the link was followed");
    }
}
