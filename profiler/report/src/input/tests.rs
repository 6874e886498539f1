use std::{cell::RefCell, fs, io::Write};

use flate2::{Compression, write::DeflateEncoder};
use jprof_model::{
    Pid,
    events::Event,
    examples::{SECOND, START, varied},
    samples::Batch,
};
use lz4_flex::frame::FrameEncoder;
use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::Input;
use crate::{
    examples::profiles,
    filter::Criteria,
    formats::{
        test_requests::with_calls,
        tests::{collapsed, error, gzipped, only, read, read_as, written},
    },
};

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut bytes);
    for (name, content) in files {
        let file = archive.new_file(*name).compression_method(CompressionMethod::DEFLATE);
        let (mut entry, checksum) = file.start().unwrap();
        let mut writer = checksum.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        writer.write_all(content).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn totals(batches: &[Batch]) -> Vec<(Event, u64)> {
    profiles(batches).iter().map(|it| (it.event, it.total.weight)).collect()
}

/// Returns the batches and the notices of a folder with these files.
fn read_folder(files: &[(&str, Vec<u8>)]) -> (Vec<Batch>, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let input = Input::find(&[folder.path().into()], &Criteria::default()).unwrap();
    let mut batches = Vec::new();
    let notices = RefCell::new(String::new());
    input.read(&mut |batch| batches.push(batch), |it| *notices.borrow_mut() += it).unwrap();
    (batches, notices.take())
}

fn later(mut batch: Batch, nanos: u64) -> Batch {
    batch.range = batch.range.start + nanos..batch.range.end + nanos;
    batch.samples.iter_mut().for_each(|sample| sample.time += nanos);
    batch
}

#[test]
fn zip_and_lz4_files_read_as_their_content() {
    let jfr = written("jfr", &[varied()]);
    let (front, back) = jfr.split_at(1000);
    for packed in [
        zipped(&[("app.jfr", &jfr)]),
        zipped(&[("a/app", &jfr), ("__MACOSX/a/._app", b"x")]),
        lz4(&jfr),
        [lz4(front), lz4(b""), lz4(back)].concat(),
    ] {
        assert_eq!(totals(&read(&packed)), totals(&[varied()]));
        for length in [5, packed.len() / 2] {
            let message = error(&packed[..length]);
            assert!(message.contains("cut short") || message.contains("damaged"), "{message}");
        }
    }
    assert!(error(&zipped(&[("a.jfr", &jfr), ("b.jfr", &jfr)])).contains("archive of 2 files"));
    assert!(error(&[0x28, 0xb5, 0x2f, 0xfd, 0]).contains("unzstd"));
}

#[test]
fn a_packed_file_with_any_byte_changed_is_read_or_refused() {
    let text = b"a.B.run;a.B.work 7\n".repeat(3);
    for packed in [zipped(&[("a", &text)]), lz4(&text)] {
        let refused = (0..packed.len()).filter(|place| {
            let mut bytes = packed.clone();
            bytes[*place] ^= 0xff;
            read_as(&[], &bytes).is_err()
        });
        assert!(refused.count() > 0);
    }
}

#[test]
fn zip_and_lz4_bombs_are_refused() {
    // The content looks like pprof, whose reader reads the whole file before it parses any of it.
    let megabyte = [0x48, 0].repeat(1 << 19);
    for bomb in [lz4(&megabyte).repeat(300), zipped(&[("a", &megabyte.repeat(260))])] {
        assert!(error(&bomb).contains("unpacks to over 256 MiB"));
    }
}

#[test]
fn one_recording_in_several_formats_is_read_once_from_the_most_detailed() {
    let batches = [varied(), later(varied(), 2 * SECOND)];
    let of_event = |event| [only(event), later(only(event), 2 * SECOND)];
    let jfr = written("jfr", &batches);
    let (back, notices) = read_folder(&[
        ("a.collapsed", written("collapsed", &of_event(Event::WALL))),
        ("b.collapsed", written("collapsed", &of_event(Event::CPU))),
        ("c.collapsed", collapsed(&of_event(Event::LOCK)).into()),
        ("d.pb.gz", written("pprof", &batches)),
        ("e.jfr", jfr.clone()),
        ("f.jfr.gz", gzipped(&jfr)),
        ("g.jfr.lz4", lz4(&written("jfr", &batches[1..]))),
    ]);
    assert_eq!(totals(&back), totals(&batches));
    assert!(back.len() == 2 && back.iter().all(|batch| batch.is_timed));
    assert!(notices.contains("e.jfr\", so those count once, and likewise for 5 more"), "{notices}");
    assert!(!notices.contains("twice"), "{notices}");
}

#[test]
fn an_event_that_only_the_less_detailed_file_has_is_kept() {
    let (back, _) = read_folder(&[
        ("all.pb.gz", written("pprof", &[varied()])),
        ("cpu.jfr", written("jfr", &[only(Event::CPU)])),
    ]);
    assert_eq!(totals(&back), totals(&[varied()]));
}

#[test]
fn responses_count_once_whether_or_not_their_samples_are_repeats() {
    let only_responses = Batch { samples: Vec::new(), ..with_calls() };
    let only_samples = Batch { responses: Vec::new(), ..with_calls() };
    let mut of_other_process = only_responses.clone();
    of_other_process.table.threads.iter_mut().for_each(|thread| thread.process = Pid(50));
    for (first, second, expected) in [
        (with_calls(), with_calls(), 3),
        (only_responses.clone(), only_responses, 3),
        (only_samples, with_calls(), 3),
        (with_calls(), of_other_process, 6),
    ] {
        let [first, second] = [first, second].map(|batch| written("jfr", &[batch]));
        let (back, _) = read_folder(&[("a.jfr", first), ("b.jfr", second)]);
        assert_eq!(back.iter().map(|batch| batch.responses.len()).sum::<usize>(), expected);
    }
}

#[test]
fn a_file_that_was_merged_from_the_others_adds_nothing() {
    let batches = [varied(), later(varied(), 60 * SECOND)];
    let (back, _) = read_folder(&[
        ("1.jfr", written("jfr", &batches[..1])),
        ("2.jfr", written("jfr", &batches[1..])),
        ("all.pb.gz", written("pprof", &batches)),
    ]);
    assert_eq!(totals(&back), totals(&batches));
}

#[test]
fn distinct_recordings_of_the_same_time_all_count() {
    let cpu = || only(Event::CPU);
    let mut other_process = cpu();
    let mut other_stacks = cpu();
    other_process.table.threads.iter_mut().for_each(|thread| thread.process = Pid(50));
    other_stacks.samples[0].stack = 3;
    for (other, formats) in [
        (later(cpu(), SECOND / 2), &["jfr", "pprof", "collapsed"][..]),
        (other_stacks, &["jfr", "pprof", "collapsed"]),
        (other_process, &["jfr", "pprof"]),
    ] {
        for format in formats {
            let (back, notices) = read_folder(&[
                ("a.jfr", written("jfr", &[cpu()])),
                (&format!("b.{format}"), written(format, std::slice::from_ref(&other))),
            ]);
            assert_eq!(totals(&back), totals(&[cpu(), cpu()]), "{format}: {notices}");
        }
    }
    let twins = ["a.folded", "b.folded"].map(|name| (name, b"a;b 1\n".to_vec()));
    assert_eq!(collapsed(&read_folder(&twins).0), "a;b 2\n");
}

#[test]
fn of_an_agents_folder_only_the_files_of_the_service_and_the_time_are_read() {
    const TEN_MINUTES: u64 = 600 * SECOND;
    let read = |event, service: &str, from: &str, to: &str| {
        let folder = tempfile::tempdir().unwrap();
        for (name, numbers) in [("a%2Fb", 1..5), ("other", 0..2)] {
            for number in numbers {
                let file = format!("jprof-20260225T06{number}000.000Z-{name}.jfr");
                let bytes = written("jfr", &[later(only(event), number * TEN_MINUTES)]);
                fs::write(folder.path().join(file), bytes).unwrap();
            }
        }
        fs::write(folder.path().join("jprof-20260225T055000.000Z-other.jfr"), "FLR\0").unwrap();
        let (from, to, services) = (from.parse().ok(), to.parse().ok(), [service.into()].into());
        let input = Input::find(
            &[folder.path().into()],
            &Criteria { from, to, services, ..Criteria::default() },
        )
        .unwrap();
        assert_eq!(input.starts, Some(START..START + 4 * TEN_MINUTES));
        let mut numbers = Vec::new();
        input.read(&mut |it| numbers.push((it.range.start - START) / TEN_MINUTES), |_| {}).unwrap();
        numbers.dedup();
        numbers
    };
    assert_eq!(read(Event::CPU, "a/b", "", ""), [1, 2, 3, 4]);
    assert_eq!(read(Event::CPU, "a/b", "19m", "21m"), [2]);
    assert_eq!(read(Event::CPU, "a/b", "20m 30s", "29m 30s"), [2, 3]);
    assert_eq!(read(Event::SURVIVOR, "a/b", "19m", "21m"), [2, 3, 4]);
    assert_eq!(read(Event::CPU, "none", "", ""), [1, 4]);
}
