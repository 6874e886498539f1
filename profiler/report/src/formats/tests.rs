//! Tests that write a batch in each format and read it back, and the helpers for such tests.

use std::{collections::BTreeMap, io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use jprof_model::{
    events::Event,
    examples::{PERIOD, SECOND, START, varied},
    frames::Kind,
    samples::{Batch, Sample},
};
use jprof_proto::pprof;
use prost::Message;

use super::{BatchEncoder, Piece, Provenance, Writer, jfr::tests::nested_types};
use crate::{
    diff::Comparison, examples::profiles, explain::Selection, filter::Criteria, input::Input,
    profile::Profile, registry,
};

pub fn written(format: &str, batches: &[Batch]) -> Vec<u8> {
    let mut bytes = Vec::new();
    match registry::by_name(format).unwrap().writer {
        Writer::Profiles(write) => write(&profiles(batches), &mut bytes).unwrap(),
        Writer::Gathered(new) => {
            let mut gatherer = new(Selection::default());
            for batch in batches {
                gatherer.add_all_requests(batch, None);
                gatherer.add(batch);
            }
            let provenance = Provenance { origin: START, ..Provenance::default() };
            gatherer.write(&provenance, &mut bytes).unwrap();
        }
        Writer::Batches(new) => bytes = encoded(new(Duration::ZERO), batches),
    }
    bytes
}

pub fn encoded(mut encoder: Box<dyn BatchEncoder>, batches: &[Batch]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for batch in batches {
        // The writer refuses counts that are too large, which a corrupt file can have.
        let Ok(Piece { appended, rewritten }) = encoder.encode(batch) else { continue };
        if let Some((distance, new)) = rewritten {
            let start = bytes.len() - distance as usize;
            bytes[start..][..new.len()].copy_from_slice(&new);
        }
        bytes.extend(appended);
        encoder.confirm();
    }
    bytes
}

/// Returns the lines of collapsed stacks, without their header and comments.
pub fn collapsed(batches: &[Batch]) -> String {
    let text = String::from_utf8(written("collapsed", batches)).unwrap();
    text.split_inclusive('\n').filter(|line| !line.starts_with("# ")).collect()
}

/// Reads `bytes` as a file. Returns the batches and the notices, or the error.
pub fn read_as(events: &[Event], bytes: &[u8]) -> Result<(Vec<Batch>, String), String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let input = Input::find(
        &[file.path().into()],
        &Criteria { events: events.iter().copied().collect(), ..Criteria::default() },
    )
    .unwrap();
    let (mut batches, notices) = (Vec::new(), std::cell::RefCell::new(String::new()));
    let result =
        input.read(&mut |batch| batches.push(batch), |notice| *notices.borrow_mut() += notice);
    result.map(|()| (batches, notices.take())).map_err(|error| error.to_string())
}

pub fn read(bytes: &[u8]) -> Vec<Batch> {
    read_as(&[], bytes).unwrap().0
}

pub fn error(bytes: &[u8]) -> String {
    read_as(&[], bytes).map(|(_, notices)| notices).unwrap_err()
}

pub fn only(event: Event) -> Batch {
    let mut batch = varied();
    batch.events.retain(|it, _| *it == event);
    batch.samples.retain(|sample| sample.event == event);
    batch
}

pub fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

pub fn gunzipped(bytes: &[u8]) -> Vec<u8> {
    let mut unpacked = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut unpacked).unwrap();
    unpacked
}

/// Describes each sample with everything that it refers to, in a fixed order.
fn spelled_out(batch: &Batch) -> Vec<String> {
    let spell = |it: &Sample| {
        let stack = batch.table.stacks[it.stack as usize]
            .iter()
            .map(|it| &batch.table.locations[*it as usize]);
        let table = &batch.table;
        let counterpart = it
            .counterpart
            .map(|it| (&table.threads[it.thread as usize], Vec::from_iter(table.lines(it.stack))));
        let requests =
            [it.request, it.counterpart.and_then(|it| it.request)].map(|it| table.request(it));
        let numbers = (
            Sample { thread: 0, stack: 0, counterpart: None, request: None, ..*it },
            counterpart,
            requests,
        );
        format!(
            "{numbers:?} {:?} {:?}",
            batch.table.threads[it.thread as usize],
            Vec::from_iter(stack)
        )
    };
    let mut samples = Vec::from_iter(batch.samples.iter().map(spell));
    samples.sort();
    samples
}

#[test]
fn one_event_of_a_jfr_file_is_read_without_the_samples_of_the_others() {
    let bytes = written("jfr", &[varied()]);
    for event in varied().events.into_keys() {
        let (back, mut expected) = (read_as(&[event], &bytes).unwrap().0.remove(0), varied());
        expected.samples.retain(|sample| sample.event == event);
        assert_eq!((spelled_out(&back), &back.events), (spelled_out(&expected), &expected.events));
    }
}

#[test]
fn jfr_gives_back_every_sample_and_frame_as_it_was() {
    let mut throttled = varied();
    throttled.range = START + 2 * SECOND..START + 3 * SECOND;
    throttled.samples[0].weight += 1;
    let batches = [varied(), throttled];
    let back = read(&written("jfr", &batches));
    assert_eq!(back.len(), 2);
    for (batch, back) in batches.iter().zip(back) {
        assert_eq!((&back.range, &back.events, back.is_timed), (&batch.range, &batch.events, true));
        assert_eq!(spelled_out(&back), spelled_out(batch));
        assert_eq!((&back.stalls, &back.notes), (&batch.stalls, &batch.notes));
        assert_eq!(back.programs, batch.programs);
    }
}

#[test]
fn converting_through_an_equal_or_richer_format_and_back_gives_the_same_bytes() {
    for event in Event::ALL {
        let batches = [only(event)];
        for (format, through) in [("pprof", "pprof jfr"), ("collapsed", "collapsed pprof jfr")] {
            let first = written(format, &batches);
            for middle in through.split(' ') {
                let back =
                    read_as(&[event], &written(middle, &read_as(&[event], &first).unwrap().0))
                        .unwrap()
                        .0;
                assert_eq!(
                    written(format, &back),
                    first,
                    "{event:?} in {format}, through {middle}"
                );
            }
        }
        assert_eq!(collapsed(&read(&written("html", &batches))), collapsed(&batches), "{event:?}");
    }
}

#[test]
fn pprof_gives_back_requests_with_their_keys_and_no_notice() {
    let (back, notices) = read_as(&[], &written("pprof", &[only(Event::CPU)])).unwrap();
    assert_eq!((&back[0].table.requests, &*notices), (&varied().table.requests, ""));
    let counts = back[0].samples.iter().filter(|it| it.stack == 0).map(|it| (it.request, it.count));
    assert_eq!(Vec::from_iter(counts), [(Some(0), 1), (Some(1), 1), (None, 4)]);
}

#[test]
fn pprof_and_the_page_hold_several_events() {
    let totals = |profiles: Vec<Profile>| {
        BTreeMap::from_iter(profiles.iter().map(|it| (it.event, it.total.weight)))
    };
    for format in ["pprof", "html"] {
        assert_eq!(
            totals(profiles(&read(&written(format, &[varied()])))),
            totals(profiles(&[varied()]))
        );
    }
    let file = pprof::Profile::decode(&*gunzipped(&written("pprof", &[varied()]))).unwrap();
    let name = |index: i64| &*file.string_table[index as usize];
    let names = Vec::from_iter(file.sample_type.iter().map(|it| name(it.kind))).join(" ");
    assert_eq!(
        names,
        "cpu_samples cpu wall_samples wall off_cpu_samples off_cpu alloc_objects alloc_space lock_samples lock lock_holder_samples lock_holder survivor_objects survivor_space native_alloc_objects native_alloc_space native_leak_objects native_leak_space"
    );
    assert_eq!(name(file.default_sample_type), "cpu");
}

#[test]
fn collapsed_stacks_keep_names_on_one_line_and_in_one_frame() {
    let expected = "\
Main.main;a.Größe😀.run;a.B$1.odd:name��[2J;a.Größe😀.run;a.B$1.odd:name��[2J 6
[G1 Conc#0];G1CMTask::do_marking_step 2
[truncated];a.B.old;[stale code];call_stub 1
";
    assert_eq!(collapsed(&[only(Event::CPU)]), expected);
}

#[test]
fn time_is_collapsed_in_microseconds_and_allocation_in_bytes() {
    for (event, ending) in [(Event::OFF_CPU, " 1000000\n"), (Event::ALLOC, " 524288\n")] {
        assert!(written("collapsed", &[only(event)]).ends_with(ending.as_bytes()));
    }
}

#[test]
fn frame_kinds_that_pprof_lacks_are_guessed_from_the_stack() {
    let back = &read(&written("pprof", &[varied()]))[0];
    let kinds = BTreeMap::from_iter(
        back.table
            .locations
            .iter()
            .flat_map(|it| &it.lines)
            .map(|it| (&*it.function.name, it.kind)),
    );
    let names =
        ["entry_SYSCALL_64", "java.lang.String[]", "Main.main", "G1CMTask::do_marking_step"];
    assert_eq!(
        names.map(|name| kinds[name]),
        [Kind::Kernel, Kind::Class, Kind::Java, Kind::Native]
    );
}

#[test]
fn ordinary_variations_of_collapsed_text_read_the_same() {
    let plain = "a.B.größe;c d 12\na.B.run 3\n";
    let utf16 =
        [0xfeff].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variations: [Vec<u8>; 8] = [
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        format!("\u{feff}{plain}").into(),
        format!("\n \n# made by hand 1\n{}", plain.replace('\n', " \n\n")).into(),
        plain.trim_end().replace(" 12", "\t12.0").into(),
        "a.B.größe;c d 5\na.B.run 3\n\u{feff}a.B.größe;c d 7".into(),
        gzipped(plain.as_bytes()),
        utf16,
    ];
    for bytes in variations {
        assert_eq!(
            written("collapsed", &read(&bytes)),
            plain.as_bytes(),
            "{}",
            bytes.escape_ascii()
        );
    }
    assert!(
        error(b"a;b 1\na;c many\na 2\n")
            .contains("line 2 does not end in a space and an amount: a;c many")
    );
    assert!(
        error(b"Dear reader,\n").contains("it is not a JFR file")
            && error(&[0; 99]).contains("it is not a JFR file")
    );
}

#[test]
fn a_cut_file_gives_its_whole_parts_and_a_warning() {
    let (one, two) = (written("jfr", &[varied()]), written("jfr", &[varied(), varied()]));
    for length in [one.len() + 1, one.len() + 68, two.len() - 1] {
        let (batches, notices) = read_as(&[], &two[..length]).unwrap();
        assert!(batches.len() == 1 && notices.contains("is cut short in chunk 2"), "{notices}");
    }
    let mut three = [&two[..], &one].concat();
    three[one.len() + 68..][..12].fill(0xff);
    let (batches, notices) = read_as(&[], &three).unwrap();
    assert!(batches.len() == 2 && notices.contains("is damaged in 1 of its chunks"), "{notices}");
    let (batches, notices) = read_as(&[], b"a;b 1\na;c").unwrap();
    assert!(batches[0].samples.len() == 1 && notices.contains("cut short in line 2"), "{notices}");
    // The page's scripts, which follow its data, are not needed.
    let page = String::from_utf8(written("html", &[varied()])).unwrap();
    let page = page[..2 * (page.find("text/plain").unwrap() + 100)].into();
    for bytes in [one, written("pprof", &[varied()]), page] {
        assert!(
            error(&bytes[..bytes.len() / 2]).contains("cut short"),
            "{}",
            error(&bytes[..bytes.len() / 2])
        );
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb =
        |start: &[u8], byte: u8| [gzipped(start), gzipped(&[byte; 1 << 20]).repeat(300)].concat();
    assert!(error(&bomb(b"a;b 1", b' ')).contains("a line has over 64 MiB"));
    let samples = pprof::Profile {
        sample: vec![pprof::Sample { value: vec![1], ..Default::default() }; 200],
        ..Default::default()
    };
    assert!(error(&bomb(&samples.encode_to_vec(), 0)).contains("unpacks to over 256 MiB"));
    assert!(
        error(format!("{}a 1", "a;".repeat(200_000)).as_bytes()).contains("over 131,072 frames")
    );
    assert!(error(&nested_types()).contains("nest over 16 deep"));

    // This file uses one deep stack in many threads.
    let mut batch = only(Event::CPU);
    batch.table.stacks[0] = [1].repeat(50_000).into();
    batch.table.threads =
        (0..3000).map(|it| jprof_model::frames::Thread::named(&it.to_string())).collect();
    batch.samples = (0..3000).map(|thread| Sample { thread, ..batch.samples[0] }).collect();
    assert!(error(&written("jfr", &[batch])).contains("over 250 million frames"));

    // This file uses one long name in many locations.
    let location = |id| pprof::Location {
        id,
        line: vec![pprof::Line { function_id: 1, line: id as i64 }],
        ..Default::default()
    };
    let file = pprof::Profile {
        sample_type: vec![pprof::ValueType { kind: 1, unit: 2 }],
        sample: vec![pprof::Sample {
            location_id: (1..1000).collect(),
            value: vec![1],
            label: Vec::new(),
        }],
        location: (1..1000).map(location).collect(),
        function: vec![pprof::Function { id: 1, name: 3, filename: 0 }],
        string_table: ["", "samples", "count", &"x".repeat(1 << 20)].map(String::from).into(),
        ..Default::default()
    };
    assert!(error(&file.encode_to_vec()).contains("over 512 MiB at once"));
}

#[test]
fn a_difference_is_scaled_to_the_later_length_and_is_refused_as_input() {
    let before = Batch { range: START..START + 4 * SECOND, ..only(Event::CPU) };
    let comparisons =
        [Comparison::new(profiles(&[before]).remove(0), profiles(&[only(Event::CPU)]).remove(0))];
    let [pprof, html, collapsed] = ["pprof", "html", "collapsed"].map(|name| {
        let mut bytes = Vec::new();
        registry::by_name(name).unwrap().write_difference.unwrap()(&comparisons, &mut bytes)
            .unwrap();
        bytes
    });
    assert!(collapsed.ends_with(b"call_stub 0.50 1.00\n"));
    let file = pprof::Profile::decode(&*gunzipped(&pprof)).unwrap();
    assert_eq!(file.sample.iter().map(|it| it.value[1]).sum::<i64>(), 9 * PERIOD as i64 / 2);
    assert!([pprof, html, collapsed].iter().all(|bytes| error(bytes).contains("difference")));
}

#[test]
fn merged_rates_are_counted_in_the_shortest_period_and_a_repeat_is_noticed() {
    let mut slow = only(Event::CPU);
    slow.events.get_mut(&Event::CPU).unwrap().period *= 5;
    slow.samples.iter_mut().for_each(|sample| sample.weight *= 5);
    let batches = [slow, only(Event::CPU)];
    assert!(written("collapsed", &batches).ends_with(b"call_stub 6\n"));
    assert_eq!(
        profiles(&read(&written("html", &batches)))[0].total.weight,
        profiles(&batches)[0].total.weight
    );
    assert!(read_as(&[], &written("jfr", &batches)).unwrap().1.contains("count twice"));
}
