//! Reads what only the pages of earlier releases have: the totals of format version 1, and losses
//! that were stored as a sentence.

use std::time::Duration;

use jprof_common::record::Outcome;
use jprof_model::{
    events::Event,
    frames::Thread,
    loss::{Loss, LossKind},
    samples::{Batch, Sampling, TimeRange},
};
use serde::{Deserialize, de::IgnoredAny};

use super::read::{MAX_BYTES, StackReader, dangling, unpack};
use crate::formats::{
    ReadError, Reading, collapsed::sample_of_amount, guess, reading::ASSUMED_PERIOD,
};

const DATA_START: &str = r#"<script id="data" type="text/plain">"#;

/// The data of one event. The page has a line for each event, which may begin with the event's name
/// and a colon.
#[derive(Deserialize)]
struct Data {
    heading: String,
    #[serde(default)]
    quality: String,
    names: Vec<String>,
    files: Vec<String>,
    threads: Vec<String>,
    frames: Vec<(u32, u32, u32, String)>,
    /// The stacks, one after another. Each has its thread, its amount, the number of frames from
    /// the root that it shares with the previous stack, the number of further frames, and then
    /// those frames.
    stacks: Vec<u64>,
    difference: Option<IgnoredAny>,
}

pub fn read(page: &str, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let (_, rest) = page.split_once(DATA_START).ok_or(ReadError::Cut)?;
    let (lines, _) = rest.split_once('<').ok_or(ReadError::Cut)?;
    let mut bytes_left = MAX_BYTES;
    for line in lines.split_ascii_whitespace() {
        let (name, packed) = line.split_once(':').unwrap_or(("", line));
        let data: Data = unpack(packed, &mut bytes_left)?;
        if data.difference.is_some() {
            return Err(ReadError::Difference);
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

/// Parses a heading such as "873 samples in 5.0 s at 99 Hz, 8.82 s of CPU time, from
/// 2026-03-01T14:03:20Z".
fn range_and_period(heading: &str) -> (TimeRange, Duration) {
    let after = |word: &str| heading.split(' ').skip_while(|it| *it != word).nth(1);
    let seconds = after("in").and_then(|it| it.parse::<f64>().ok());
    let start = after("from").and_then(|it| it.parse::<jiff::Timestamp>().ok());
    let start = start.and_then(|it| u64::try_from(it.as_nanosecond()).ok()).unwrap_or(0);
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
    let (range, period) = range_and_period(&data.heading);
    let mut stacks = StackReader::new(&data.names, &data.files, &data.frames)?;
    let threads = data.threads.iter().map(|name| stacks.table.thread(Thread::named(name)));
    let threads = threads.collect::<Result<Vec<_>, _>>()?;
    let mut rest = &data.stacks[..];
    let mut path = Vec::<u64>::new();
    let mut samples = Vec::new();
    while let Some((&[thread, amount, shared, more], after)) = rest.split_first_chunk() {
        let (more, after) = after.split_at_checked(more as usize).ok_or_else(dangling)?;
        path.truncate(shared as usize);
        path.extend(more);
        rest = after;
        let mut stack = stacks.locations(&path)?;
        let thread = *threads.get(thread as usize).ok_or_else(dangling)?;
        guess::take_thread(&mut stack, &stacks.table);
        samples.push(sample_of_amount(event, period, thread, stacks.table.stack(&stack)?, amount));
    }
    let mut batch = Batch {
        range,
        events: [(event, Sampling::every(period))].into(),
        table: stacks.table.finish(),
        samples,
        ..Batch::default()
    };
    let kept = data.heading.split(' ').next().and_then(|it| it.parse().ok());
    add_losses(&mut batch, &data.quality, kept.unwrap_or(data.stacks.len() as u64));
    Ok(batch)
}

/// Adds the losses that a sentence such as "Stacks: 80.0% whole, 10.0% cut (truncated 10.0%), 10.0%
/// lost" describes. The batch must have one event, with about `kept` samples. The shares come out
/// as they were stored, and the counts are estimates.
pub fn add_losses(batch: &mut Batch, sentence: &str, kept: u64) {
    let part = |percent: &str| match percent.trim_start_matches('(') {
        "<0.1" => Some(0.0005),
        ">99.9" => Some(0.9995),
        percent => percent.parse::<f64>().ok().map(|it| (it / 100.0).clamp(0.0, 1.0)),
    };
    let before =
        |word: &str| part(sentence.split_once(&format!("% {word}"))?.0.rsplit(' ').next()?);
    let after = |word: &str| part(sentence.split_once(&format!("{word} "))?.1.split('%').next()?);
    let Some(lost) = before("lost").filter(|it| *it > 0.0) else { return };
    let taken = kept.max(1) as f64 / (1.0 - lost).max(0.0005);
    for (event, sampling) in &mut batch.events {
        for outcome in Outcome::ALL {
            let part =
                if outcome == Outcome::Whole { before("whole") } else { after(outcome.name()) };
            let count = (taken * part.unwrap_or(0.0)).round() as u64;
            sampling.quality.outcomes.extend((count != 0).then_some((outcome, count)));
        }
        batch.losses.push(Loss {
            range: batch.range.clone(),
            event: Some(*event),
            samples: ((taken * lost).round() as u64).max(1),
            kind: LossKind::Samples,
        });
    }
}
