//! Takes the profiles back out of a page.

use std::{
    io::{BufRead, Read},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use flate2::read::GzDecoder;
use foldhash::HashMap;

use super::Data;
use crate::{
    events::Event,
    formats::{
        Limited, ReadError, Reading,
        collapsed::sample_of_amount,
        guess,
        reading::{ASSUMED_PERIOD, TableBuilder, check_depth},
    },
    frames::{Function, Kind, Line, Location, Module, Thread},
    samples::{Batch, Sampling, Span},
};

const DATA_START: &str = r#"<script id="data" type="text/plain">"#;
/// For the page, and again for all that it unpacks to.
const MAX_BYTES: u64 = 128 << 20;

pub fn read(source: &mut dyn BufRead, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let too_large = || ReadError::PastLimit("it has over 128 MiB of flame graph");
    let (mut page, mut room) = (String::new(), MAX_BYTES);
    Limited::new(source, MAX_BYTES, too_large).read_to_string(&mut page)?;
    let (_, rest) = page.split_once(DATA_START).ok_or(ReadError::Cut)?;
    let (lines, _) = rest.split_once('<').ok_or(ReadError::Cut)?;
    for line in lines.split_ascii_whitespace() {
        // The first release wrote one event, without its name.
        let (name, packed) = line.split_once(':').unwrap_or(("", line));
        let mut json = Vec::new();
        let unpacked = GzDecoder::new(DecoderReader::new(packed.as_bytes(), &STANDARD));
        room -= Limited::new(unpacked, room, too_large).read_to_end(&mut json)? as u64;
        let data: Data =
            serde_json::from_slice(&json).map_err(|error| ReadError::Damaged(error.to_string()))?;
        if data.difference.is_some() {
            return Err(ReadError::Unsuitable(
                "it is a difference; give the profiles that it was made from".into(),
            ));
        }
        let by_heading =
            || Event::ALL.into_iter().find(|event| data.heading.contains(event.words.total));
        let event = Event::named(name)
            .or_else(by_heading)
            .ok_or_else(|| ReadError::damaged("it names no event"))?;
        reading.deliver(batch(&data, event)?)?;
    }
    Ok(())
}

/// From "873 samples in 5.0 s at 99 Hz, 8.82 s of CPU time, from 2026-03-01T14:03:20Z".
fn span_and_period(heading: &str) -> (Span, Duration) {
    let after = |word: &str| heading.split(' ').skip_while(|it| *it != word).nth(1);
    let seconds = after("in").and_then(|it| it.parse::<f64>().ok());
    let start = after("from")
        .and_then(|it| humantime::parse_rfc3339(it).ok()?.duration_since(UNIX_EPOCH).ok());
    let start = start.and_then(|it| u64::try_from(it.as_nanos()).ok()).unwrap_or(0);
    let period = heading
        .split_once(" Hz")
        .and_then(|(before, _)| before.rsplit(' ').next()?.parse::<f64>().ok())
        .filter(|hertz| (1.0..1e9).contains(hertz))
        .map(|hertz| Duration::from_secs(1) / hertz as u32);
    (
        start..start.saturating_add((seconds.unwrap_or(0.0) * 1e9) as u64),
        period.unwrap_or(ASSUMED_PERIOD),
    )
}

fn batch(data: &Data, event: Event) -> Result<Batch, ReadError> {
    let damaged = || ReadError::damaged("it refers to something that it lacks");
    let (mut table, (span, period)) = (TableBuilder::default(), span_and_period(&data.heading));
    let threads = data
        .threads
        .iter()
        .map(|name| table.thread(Thread::named(name)))
        .collect::<Result<Vec<_>, _>>()?;
    let mut frames = Vec::new();
    for (name, file, number, kind) in &data.frames {
        let (name, file) = data.names.get(*name).zip(data.files.get(*file)).ok_or_else(damaged)?;
        table.charge(name.len() + file.len())?;
        let kind = Kind::ALL.into_iter().find(|it| it.name() == kind).ok_or_else(damaged)?;
        let is_library = kind == Kind::Native && !file.is_empty();
        let module =
            is_library.then(|| Arc::new(Module { path: file.clone(), build_id: String::new() }));
        let file = if is_library { String::new() } else { file.clone() };
        let function = Arc::new(Function { name: name.clone(), file, ..Function::default() });
        frames.push((Line { function, number: *number, kind }, module));
    }

    let (mut rest, mut path, mut samples) = (&data.stacks[..], Vec::<u64>::new(), Vec::new());
    let mut locations: HashMap<Box<[u64]>, u32> = HashMap::default();
    while let Some((&[thread, amount, shared, more], after)) = rest.split_first_chunk() {
        let (more, after) = after.split_at_checked(more as usize).ok_or_else(damaged)?;
        if more.iter().any(|frame| *frame >= frames.len() as u64) {
            return Err(damaged());
        }
        path.truncate(shared as usize);
        path.extend(more);
        check_depth(path.len())?;
        table.charge(path.len())?;
        rest = after;
        let is_inlined = |_: &u64, frame: &u64| frames[*frame as usize].0.kind == Kind::Inlined;
        let mut stack = Vec::new();
        for group in path.chunk_by(is_inlined).rev() {
            if !locations.contains_key(group) {
                let lines = group.iter().rev().map(|it| frames[*it as usize].0.clone()).collect();
                let native = frames[group[0] as usize].1.clone().map(|module| (module, 0));
                locations.insert(group.into(), table.location(Location { lines, native })?);
            }
            stack.push(locations[group]);
        }
        let thread = *threads.get(thread as usize).ok_or_else(damaged)?;
        guess::take_thread(&mut stack, &table);
        samples.push(sample_of_amount(event, period, thread, table.stack(&stack)?, amount));
    }
    Ok(Batch {
        span,
        events: [(event, Sampling::every(period))].into(),
        table: table.finish(),
        samples,
        ..Batch::default()
    })
}
