//! Tests output to files, streams and the terminal.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt, chown, symlink},
};

use jprof_tests::{Jdk, Profile, jprof, record, run};

use crate::main_job::{DEBUG_NON_SAFEPOINTS, SPLIT, SPLIT_THREAD, split_line};

fn collapsed_count(text: &str) -> u64 {
    text.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

#[test]
fn go_tool_pprof_reads_the_file() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} -Dwarmup=1000 Split"));
        let recorded = record(&workload, "-d 1 -F 999");
        let pprof =
            |options: &str| run(&format!("go tool pprof {options} {}", recorded.file.display()));

        let top = pprof("-top");
        assert!(top.contains("Type: cpu"), "{top}");
        let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
        assert!(first.contains("Split.scramble") && first.contains("inline)"), "{top}");

        let traces = pprof("-traces");
        let words: Vec<_> = traces.split_whitespace().filter(|word| *word != "(inline)").collect();
        let chain = ["Split.scramble", "Split.work", "Split.sixty", "Split.round", "Split$1.run"];
        assert!(words.windows(5).any(|frames| frames == chain), "{traces}");
        assert!(words.windows(2).any(|label| label == ["thread_name:", SPLIT_THREAD]), "{traces}");

        let listing =
            pprof(concat!("-list Split.round -source_path ", env!("CARGO_MANIFEST_DIR"), "/java"));
        let line = format!("{}:", split_line("round-sixty"));
        let row: Vec<_> = listing
            .lines()
            .find(|row| row.contains("sixty();"))
            .expect(&listing)
            .split_whitespace()
            .collect();
        assert!(row[1].ends_with('s') && row[2] == line, "{listing}");
    }
}

#[test]
fn every_output_holds_the_same_samples() {
    let workload = Jdk::newest().start(SPLIT);
    let folder = workload.folder();
    fs::write(folder.join("old"), "an earlier profile").unwrap();
    for path in [folder, &folder.join("old")] {
        chown(path, Some(1234), None).unwrap();
    }
    symlink("old", folder.join("link.collapsed")).unwrap();
    let outputs =
        "-o A.PB.GZ -o b.pprof -o c.Folded -o link.collapsed -o plain --format COLLAPSED -o -";
    let mut command = jprof(&format!("-p {} -d 500ms {outputs}", workload.pid()));
    let output = command
        .current_dir(folder)
        .env("SUDO_UID", "1234")
        .env("SUDO_GID", "5678")
        .output()
        .unwrap();
    let [stacks, summary] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && summary.contains("Top by self time"), "{summary}");
    assert!(stacks.contains(";Split.round;Split.sixty;Split.work"), "{stacks}");

    for name in ["A.PB.GZ", "b.pprof"] {
        assert_eq!(Profile::read(&folder.join(name)).count(), collapsed_count(&stacks));
    }
    for name in ["c.Folded", "old", "plain"] {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), stacks);
        let file = fs::metadata(folder.join(name)).unwrap();
        assert_eq!((file.uid(), file.gid()), (1234, 5678));
    }
    assert_eq!(folder.read_dir().unwrap().count(), 6, "no temporary file is left");
}

#[test]
fn a_private_file_stays_private_and_a_redirection_keeps_what_it_held() {
    let workload = Jdk::newest().start(SPLIT);
    let [log, private] = ["log", "private"].map(|name| workload.folder().join(name));
    fs::write(&log, "earlier\n").unwrap();
    File::options().write(true).create_new(true).mode(0o600).open(&private).unwrap();
    let outputs = format!("--format collapsed -o /dev/stdout -o {}", private.display());
    let mut command = jprof(&format!("-p {} -d 300ms {outputs}", workload.pid()));
    command.stdout(File::options().append(true).open(&log).unwrap());
    assert!(command.output().unwrap().status.success());
    let stacks = fs::read_to_string(&private).unwrap();
    assert!(stacks.contains("Split.round"), "{stacks}");
    assert_eq!(fs::read_to_string(log).unwrap(), format!("earlier\n{stacks}"));
    assert_eq!(private.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn an_output_that_fails_late_does_not_lose_the_other_outputs() {
    let workload = Jdk::newest().start(SPLIT);
    let mut command =
        jprof(&format!("-p {} -d 300ms -o /dev/full --format pprof -o kept.pprof", workload.pid()));
    let output = command.current_dir(workload.folder()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot write \"/dev/full\": No space")
    );
    assert!(Profile::read(&workload.folder().join("kept.pprof")).count() > 0);
}

#[test]
fn a_terminal_shows_progress_and_the_summary_goes_to_standard_output() {
    let workload = Jdk::newest().start(SPLIT);
    let size = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let mut command = jprof(&format!("-p {} -d 700ms", workload.pid()));
    let output = command.env("TERM", "xterm").stderr(terminal.slave).output().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Reading ends in an error once the other side has closed.
    let _ = File::from(terminal.master).read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.matches(" samples").count() >= 2 && shown.contains("0.0 s, "), "{shown:?}");

    let summary = String::from_utf8(output.stdout).unwrap();
    for part in ["Top by self time", "by total time", "Split.work", "% whole", "% cut", "% lost"] {
        assert!(summary.contains(part), "{summary}");
    }
}

#[test]
fn names_outside_ascii_survive() {
    for jdk in Jdk::long_term() {
        let profile =
            record(&jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} Names")), "-d 500ms -F 499").profile;
        profile.thread("线程-😀-with-a-long-name").expect(90.0, "have the names", |sample| {
            sample.has("Names.größe") && sample.has("Names.计算𐐀")
        });
        let profile = record(&jdk.start("Names latin"), "-d 300ms").profile;
        assert!(profile.thread("tâche;numéro\nun, assez longue").count() > 0, "{profile}");
    }
}
