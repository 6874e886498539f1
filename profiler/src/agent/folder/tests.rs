use std::{
    fs,
    io::{self, ErrorKind, Write},
};

use jprof_model::{
    examples::{self, SECOND, START},
    samples::{Response, Sampling},
};

use jprof_report::formats::{BatchEncoder, Piece};

use super::*;
use crate::{
    agent::examples::{batch, format_named, metric},
    pipeline::Pipeline,
};

/// The test formats write this much each time. It is whole blocks on any usual file system.
const PIECE_BYTES: u64 = 64 << 10;
/// The test formats fail, as on a full disk, for exactly this many samples.
const TOO_MANY_SAMPLES: usize = 13;
const DELETED_FOR_LIMIT: &str = r#"jprof_deleted_files_total{reason="limit"}"#;

/// Returns a padded line such as `0-2:5`, for five samples in the first two seconds.
fn piece(start: u64, nanos: u64, samples: usize) -> io::Result<Vec<u8>> {
    if samples == TOO_MANY_SAMPLES {
        return Err(ErrorKind::QuotaExceeded.into());
    }
    let [from, to] = [start, start + nanos].map(|time| (time - START) / SECOND);
    let mut line = format!("{from}-{to}:{samples}").into_bytes();
    line.resize(PIECE_BYTES as usize, b' ');
    Ok(line)
}

/// Returns a format with pprof's ending, which writes one piece for a profile.
fn like_pprof() -> &'static Format {
    let writer = Writer::Profiles(|profiles: &[Profile], into: &mut dyn Write| {
        let Profile { coverage, total, .. } = &profiles[0];
        let nanos = coverage.duration().as_nanos() as u64;
        into.write_all(&piece(coverage.start().unwrap(), nanos, total.count as usize)?)
    });
    Box::leak(Box::new(Format { writer, ..*format_named("pprof") }))
}

/// Returns a format with JFR's ending, which appends one piece for each batch.
fn like_jfr() -> &'static Format {
    struct Lines;
    impl BatchEncoder for Lines {
        fn encode(&mut self, Batch { range, samples, .. }: &Batch) -> io::Result<Piece> {
            let appended = piece(range.start, range.end - range.start, samples.len())?;
            Ok(Piece { appended, rewritten: None })
        }

        fn confirm(&mut self) {}
    }
    let writer = Writer::Batches(|_| Box::new(Lines));
    Box::leak(Box::new(Format { writer, ..*format_named("jfr") }))
}

struct Rig {
    pipeline: Pipeline<Folder>,
    folder: tempfile::TempDir,
    metrics: Arc<Metrics>,
}

impl Rig {
    fn new(format: &'static Format, max_pieces: u64) -> Self {
        Self::within(tempfile::tempdir().unwrap(), format, max_pieces)
    }

    fn within(folder: tempfile::TempDir, format: &'static Format, max_pieces: u64) -> Self {
        let metrics = Arc::new(Metrics::new());
        let limit = max_pieces * PIECE_BYTES;
        let settings = FolderSettings {
            path: folder.path().into(),
            format,
            limit,
            file_time: Duration::from_secs(1),
        };
        let opened = Folder::open(settings, Duration::from_secs(1), metrics.clone()).unwrap();
        Self { pipeline: Pipeline::new(None, opened), folder, metrics }
    }

    /// Runs an interval of one second for each number of samples, from `first_second` on.
    fn run_intervals(&mut self, first_second: u64, samples: &[usize]) {
        for (second, samples) in (first_second..).zip(samples) {
            self.pipeline.add_round(vec![batch("shop", second, *samples)], true);
        }
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Returns the pieces of each file, in the order of the files' names.
    fn contents(&self) -> Vec<String> {
        let content = |name: &String| {
            let text = fs::read_to_string(self.folder.path().join(name)).unwrap();
            Vec::from_iter(text.split_whitespace()).join(" ")
        };
        self.names().iter().map(content).collect()
    }
}

#[test]
fn a_profile_is_named_after_its_start_its_service_and_any_event_but_cpu() {
    let mut rig = Rig::new(like_pprof(), 100);
    let (labels, mut both) = batch("a/b", 0, 1);
    both.events.insert(Event::WALL, Sampling::every(Duration::from_millis(10)));
    examples::add(&mut both, Event::WALL, "main", "a.B.run", 0);
    rig.pipeline.add_round(vec![(labels, both)], true);
    assert_eq!(
        rig.names(),
        ["jprof-20260225T061320.000Z-a%2Fb.pb.gz", "jprof-20260225T061320.000Z-a%2Fb.wall.pb.gz"]
    );
}

#[test]
fn replicas_of_a_service_get_numbered_files_named_after_their_first_sample() {
    let mut rig = Rig::new(like_jfr(), 100);
    let (mut labels, replica) = batch("shop", 0, 1);
    Arc::make_mut(&mut labels).insert("pod".into(), "shop-2".into());
    rig.pipeline.add_round(vec![batch("shop", 0, 1), (labels, replica)], true);
    assert_eq!(
        rig.names(),
        ["jprof-20260225T061320.500Z-shop.jfr", "jprof-20260225T061320.500Z-shop~2.jfr"]
    );
}

#[test]
fn a_file_of_batches_grows_until_its_interval_ends() {
    let mut rig = Rig::new(like_jfr(), 100);
    for second in 0..4 {
        rig.pipeline.add_round(vec![batch("shop", second, 1)], second == 2);
    }
    assert_eq!(rig.contents(), ["0-1:1 1-2:1 2-3:1", "3-4:1"]);
    assert_eq!(metric(&rig.metrics, "jprof_folder_bytes"), 4 * PIECE_BYTES);
}

#[test]
fn a_file_of_batches_covers_several_short_intervals() {
    let mut rig = Rig::new(like_jfr(), 100);
    rig.pipeline.destination.intervals_in_file = 3;
    rig.run_intervals(0, &[1; 4]);
    assert_eq!(rig.contents(), ["0-1:1 1-2:1 2-3:1", "3-4:1"]);
}

#[test]
fn a_file_of_batches_stops_growing_at_an_eighth_of_the_limit() {
    let mut rig = Rig::new(like_jfr(), 16);
    for second in 0..5 {
        rig.pipeline.add_round(vec![batch("shop", second, 1)], false);
    }
    assert_eq!(rig.contents(), ["0-1:1 1-2:1", "2-3:1 3-4:1", "4-5:1"]);
}

#[test]
fn past_the_limit_the_oldest_files_are_deleted_and_counted() {
    for format in [like_pprof(), like_jfr()] {
        let mut rig = Rig::new(format, 2);
        rig.run_intervals(0, &[1; 5]);
        assert_eq!(rig.contents(), ["3-4:1", "4-5:1"]);
        assert_eq!(metric(&rig.metrics, DELETED_FOR_LIMIT), 3);
        assert_eq!(metric(&rig.metrics, "jprof_folder_bytes"), 2 * PIECE_BYTES);
    }
}

#[test]
fn the_newest_file_is_kept_even_if_it_is_larger_than_the_limit() {
    let mut rig = Rig::new(like_pprof(), 0);
    rig.run_intervals(0, &[1, 1]);
    assert_eq!(rig.contents(), ["1-2:1"]);
}

#[test]
fn the_limit_deletes_the_files_of_an_earlier_run_but_not_those_of_others() {
    let mut earlier = Rig::new(like_jfr(), 2);
    earlier.run_intervals(0, &[1, 1]);
    fs::write(earlier.folder.path().join("jprof-mine.jfr"), "mine").unwrap();
    let mut rig = Rig::within(earlier.folder, like_pprof(), 2);
    rig.run_intervals(2, &[1]);
    assert_eq!(rig.contents(), ["1-2:1", "2-3:1", "mine"]);
}

#[test]
fn quiet_time_is_added_to_the_next_file() {
    for format in [like_pprof(), like_jfr()] {
        let mut rig = Rig::new(format, 100);
        rig.run_intervals(0, &[1, 0, 0, 5]);
        assert_eq!(rig.contents(), ["0-1:1", "1-4:5"]);
    }
}

#[test]
fn a_batch_with_only_a_response_is_written_at_once_and_named_after_it() {
    let mut rig = Rig::new(like_jfr(), 100);
    rig.run_intervals(0, &[0]);
    let (labels, mut batch) = batch("shop", 1, 1);
    let written = batch.samples.remove(0).time;
    batch.responses.push(Response {
        client_port: 0,
        thread: 0,
        request: None,
        arrived: START,
        read: START,
        written,
        is_first: true,
    });
    rig.pipeline.add_round(vec![(labels, batch)], true);
    assert_eq!(rig.names(), ["jprof-20260225T061321.500Z-shop.jfr"]);
}

#[test]
fn quiet_time_gets_a_file_after_twenty_intervals_and_when_the_service_or_the_agent_ends() {
    for format in [like_pprof(), like_jfr()] {
        let mut rig = Rig::new(format, 100);
        rig.run_intervals(0, &[0; 22]);
        assert_eq!(rig.contents(), ["0-20:0"]);
        rig.pipeline.add_round(Vec::new(), true);
        assert_eq!(rig.contents(), ["0-20:0", "20-22:0"]);
        rig.run_intervals(30, &[0]);
        rig.pipeline.destination.close();
        assert_eq!(rig.contents(), ["0-20:0", "20-22:0", "30-31:0"]);
    }
}

#[test]
fn a_write_that_finds_no_room_is_counted_leaves_no_file_and_stops_no_later_write() {
    for format in [like_pprof(), like_jfr()] {
        let mut rig = Rig::new(format, 100);
        rig.run_intervals(0, &[1, TOO_MANY_SAMPLES, 1]);
        assert_eq!(rig.contents(), ["0-1:1", "2-3:1"]);
        assert_eq!(metric(&rig.metrics, "jprof_file_errors_total"), 1);
    }
}

#[test]
fn a_disk_that_stays_full_costs_only_an_eighth_of_the_files() {
    let mut rig = Rig::new(like_pprof(), 100);
    rig.run_intervals(0, &[1; 16]);
    rig.run_intervals(16, &[TOO_MANY_SAMPLES; 3]);
    assert_eq!(rig.contents()[0], "2-3:1");
    assert_eq!(metric(&rig.metrics, r#"jprof_deleted_files_total{reason="full_disk"}"#), 2);
    assert_eq!(metric(&rig.metrics, "jprof_file_errors_total"), 3);
}

#[test]
fn a_deleted_folder_is_made_again_even_while_a_file_grows() {
    let mut rig = Rig::new(like_jfr(), 100);
    rig.pipeline.add_round(vec![batch("shop", 0, 1)], false);
    fs::remove_dir_all(&rig.folder).unwrap();
    rig.run_intervals(1, &[1]);
    assert_eq!(rig.contents(), ["1-2:1"]);
    assert_eq!(metric(&rig.metrics, "jprof_folder_bytes"), PIECE_BYTES);
}
