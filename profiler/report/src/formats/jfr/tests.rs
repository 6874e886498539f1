use std::time::Duration;

use jprof_model::{
    examples::{SECOND, START, varied},
    samples::Batch,
};

use super::{
    encoding::{Encoder, HEADER_BYTES, Header, METADATA_EVENT},
    growth::encoder,
};
use crate::formats::tests::{collapsed, encoded, read, read_as};

const MINUTE: Duration = Duration::from_secs(60);

/// Returns a chunk whose metadata nests 100,000 nodes inside each other.
pub fn nested_types() -> Vec<u8> {
    let mut body = Encoder::default();
    body.event(METADATA_EVENT, |fields| {
        fields.numbers(&[0, 0, 0, 1]).text("root").numbers(&[0, 0, 1].repeat(100_000));
    });
    let (size, offset) = ((HEADER_BYTES + body.0.len()) as u64, HEADER_BYTES as u64);
    let header = Header {
        size,
        pools: offset,
        metadata: offset,
        start: 1,
        duration: 1,
        start_ticks: 0,
        ticks_a_second: 1,
    };
    [header.bytes(), body.0].concat()
}

#[test]
fn the_usual_source_file_is_that_of_the_outermost_class() {
    assert_eq!(
        ["a/B$C$1", "B", "a$b/C"].map(super::usual_source),
        ["a/B.java", "B.java", "a$b/C.java"]
    );
}

/// Returns batches of ten seconds that follow each other. Each has its native code at lower addresses.
fn consecutive(count: u64) -> Vec<Batch> {
    let batch = |number: u64| {
        let (mut batch, start) = (varied(), START + 10 * SECOND * number);
        batch.range = start..start + 10 * SECOND;
        batch.samples.iter_mut().for_each(|it| it.time += start - START);
        let natives = batch.table.locations.iter_mut().filter_map(|it| it.native.as_mut());
        natives.for_each(|(_, address)| *address += count - number);
        batch
    };
    (0..count).map(batch).collect()
}

/// Returns the time, the weight and the native addresses of every sample.
fn samples(batches: &[Batch]) -> Vec<(u64, u64, Vec<u64>)> {
    let mut all = Vec::new();
    for Batch { samples, table, .. } in batches {
        all.extend(samples.iter().map(|sample| {
            let locations = table.stacks[sample.stack as usize].iter();
            let natives = locations.filter_map(|it| table.locations[*it as usize].native.as_ref());
            (sample.time, sample.weight, natives.map(|(_, address)| *address).collect())
        }));
    }
    all.sort();
    all
}

#[test]
fn a_chunk_grows_for_its_time_and_holds_what_separate_chunks_do_in_less_room() {
    let files = [Duration::ZERO, MINUTE].map(|time| encoded(encoder(time), &consecutive(8)));
    let [separate, grown] = files.each_ref().map(|it| read(it));
    let ranges = Vec::from_iter(grown.iter().map(|it| (it.range.end - START) / SECOND));
    assert_eq!((separate.len(), ranges), (8, vec![60, 80]));
    assert_eq!(samples(&grown), samples(&separate));
    assert_eq!(collapsed(&grown[1..]), collapsed(&separate[6..]));
    let taken = |batches: &[Batch]| -> u64 {
        batches.iter().flat_map(|it| it.events.values()).map(|it| it.quality.samples()).sum()
    };
    assert!(taken(&grown) == taken(&separate) && taken(&grown) != 0);
    assert!(files[1].len() < files[0].len() / 2);
}

#[test]
fn a_batch_begins_a_new_chunk_after_a_gap_or_a_piece_that_was_not_written() {
    let batches = consecutive(4);
    let with_gap = [0, 1, 3].map(|it| batches[it].clone());
    assert_eq!(read(&encoded(encoder(MINUTE), &with_gap)).len(), 2);

    let mut encoder = encoder(MINUTE);
    let mut file = encoder.encode(&batches[0]).unwrap().appended;
    encoder.confirm();
    assert!(encoder.encode(&batches[1]).unwrap().rewritten.is_some());
    file.extend(encoded(encoder, &batches[1..]));
    assert_eq!(samples(&read(&file)), samples(&read(&encoded(self::encoder(MINUTE), &batches))));
}

#[test]
fn a_growing_chunk_that_is_cut_short_gives_the_batches_before_the_cut() {
    let [shorter, whole] = [2, 3].map(|it| encoded(encoder(MINUTE), &consecutive(3)[..it]));
    for length in [shorter.len(), shorter.len() + 9, whole.len() - 1] {
        let (batches, notice) = read_as(&[], &whole[..length]).unwrap();
        assert_eq!(
            (samples(&batches), batches[0].range.end),
            (samples(&read(&shorter)), START + 20 * SECOND)
        );
        assert!(notice.contains("cut short in chunk 1"), "{notice}");
    }
}

#[test]
fn a_batch_that_the_header_does_not_announce_yet_is_no_damage() {
    let [mut file, longer] = [2, 3].map(|it| encoded(encoder(MINUTE), &consecutive(3)[..it]));
    let expected = samples(&read(&file));
    file.extend(&longer[file.len()..]);
    let (batches, notice) = read_as(&[], &file).unwrap();
    assert_eq!((samples(&batches), &*notice), (expected, ""));
    file.push(0);
    assert!(read_as(&[], &file).unwrap().1.contains("damaged in chunk 2"));
}
