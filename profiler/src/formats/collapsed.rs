//! Collapsed stacks: the frames from the root, joined by semicolons, then a space and an amount.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    time::Duration,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};

use super::{
    Format, ReadError, Reading, Writer, guess,
    reading::{ASSUMED_PERIOD, TableBuilder, check_depth},
};
use crate::{
    diff::Comparison,
    events::{Event, Unit},
    frames::{Location, Thread},
    profile::{Profile, Sum, weight_of_one},
    samples::{Batch, Sample, Sampling},
    text::{printable, short_name},
};

pub static FORMAT: Format = Format {
    name: "collapsed",
    aliases: &["folded"],
    help: "One line for each stack, as flame graph tools read",
    endings: &[".collapsed", ".folded"],
    holds_several_events: false,
    holds_requests: false,
    is_for_people: false,
    writer: Writer::Profiles(write),
    write_difference: Some(write_difference),
    recognises: |head| !head.contains(&0) || encoding_rs::Encoding::for_bom(head).is_some(),
    start: None,
    read,
};

const MAX_LINE_BYTES: u64 = 64 << 20;
/// A table is handed over at this cost, so that a file of any size can be read.
const BATCH_COST: usize = 32 << 20;

fn write(profiles: &[Profile], into: &mut dyn Write) -> io::Result<()> {
    profiles.iter().try_for_each(|profile| {
        write_lines([profile], into, |sum| profile.amount(sum), |[amount]| amount.to_string())
    })
}

/// Two amounts on each line, from which `flamegraph.pl` draws a difference.
fn write_difference(comparisons: &[Comparison], into: &mut dyn Write) -> io::Result<()> {
    comparisons.iter().try_for_each(|comparison| {
        let spell = |weights: [u64; 2]| {
            let [before, after] =
                comparison.amounts(weights.map(|weight| Sum { weight, ..Sum::default() }));
            format!("{before:.2} {after:.2}")
        };
        write_lines([&comparison.before, &comparison.after], into, |sum| sum.weight, spell)
    })
}

/// Stacks are held as numbers until they are written: as text, an hour's would take gigabytes.
fn write_lines<const SIDES: usize>(
    profiles: [&Profile; SIDES],
    into: &mut dyn Write,
    amount: impl Fn(Sum) -> u64,
    spell_amounts: impl Fn([u64; SIDES]) -> String,
) -> io::Result<()> {
    let spell = |name: &str| printable(name).replace(';', ":");
    let spell_thread = |thread: &Thread| format!("[{}]", spell(&thread.name));
    let lines = profiles.iter().flat_map(|it| &it.locations).flat_map(|location| &location.lines);
    let threads = profiles.iter().flat_map(|it| &it.threads).map(spell_thread);
    let mut names: IndexSet<_, RandomState> =
        lines.map(|line| spell(&line.function.name)).chain(threads).collect();
    names.sort_unstable();
    let number = |name: &str| names.get_index_of(name).unwrap_or_default() as u32;

    let mut amounts: BTreeMap<Box<[u32]>, [u64; SIDES]> = BTreeMap::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let of_locations = profile.locations.iter().map(|location| {
            location.lines.iter().rev().map(|line| number(&spell(&line.function.name))).collect()
        });
        let of_locations: Vec<Vec<u32>> = of_locations.collect();
        for stack in &profile.stacks {
            let thread = || number(&spell_thread(&profile.threads[stack.thread as usize]));
            let frames = profile.frames_from_root(stack, &of_locations, thread);
            let total = &mut amounts.entry(frames.into()).or_insert([0; SIDES])[side];
            *total = total.saturating_add(amount(stack.sum));
        }
    }
    amounts.iter().try_for_each(|(stack, amounts)| {
        let frames: Vec<&str> = stack.iter().map(|number| &*names[*number as usize]).collect();
        writeln!(into, "{} {}", frames.join(";"), spell_amounts(*amounts))
    })
}

fn read(source: &mut dyn BufRead, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(source));
    let (event, mut stacks, mut bytes) = (reading.assumed_event, Stacks::default(), Vec::new());
    let (mut has_stacks, mut has_rounded) = (false, false);
    for number in 1_u64.. {
        bytes.clear();
        let is_cut = match text
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .map_err(ReadError::from)
        {
            Ok(0) => break,
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                return Err(ReadError::PastLimit("a line has over 64 MiB"));
            }
            Ok(_) if bytes.trim_ascii().is_empty() => continue,
            Ok(_) => match stacks.add_lines(&String::from_utf8_lossy(&bytes))? {
                None => false,
                Some(_) if has_stacks && !bytes.ends_with(b"\n") && !bytes.contains(&b'\r') => true,
                Some(_) if !has_stacks && stacks.amounts.is_empty() && !bytes.contains(&b';') => {
                    return Err(ReadError::UnknownFormat);
                }
                Some(line) => {
                    return Err(ReadError::Unsuitable(format!(
                        "line {number} does not end in a space and an amount: {line}; mend or remove it"
                    )));
                }
            },
            Err(ReadError::Cut) if has_stacks => true,
            Err(error) => return Err(error),
        };
        if is_cut {
            reading.notices.push(format!("is cut short in line {number}, which is left out"));
            break;
        }
        has_rounded |= stacks.has_rounded;
        has_stacks |= !stacks.amounts.is_empty();
        if stacks.table.cost >= BATCH_COST {
            reading.deliver(std::mem::take(&mut stacks).finish(event))?;
        }
    }
    reading.deliver(stacks.finish(event))?;
    reading.notices.extend(
        has_rounded
            .then(|| "has fractions, which are rounded; multiply its amounts to keep them".into()),
    );
    if !has_stacks {
        reading.notices.push("is empty".into());
    } else if event.unit == Unit::CpuTime {
        reading.notices.push(
            "does not say what it counts, so it is taken as cpu at 99 Hz; -e names another event"
                .into(),
        );
    }
    Ok(())
}

#[derive(Default)]
struct Stacks {
    table: TableBuilder,
    locations: HashMap<Box<str>, u32>,
    threads: HashMap<Thread, u32>,
    /// By the thread and the stack.
    amounts: IndexMap<(u32, u32), u64, RandomState>,
    stack: Vec<u32>,
    has_rounded: bool,
}

impl Stacks {
    /// Returns the first line that is no stack, if any.
    fn add_lines(&mut self, text: &str) -> Result<Option<String>, ReadError> {
        // Files that were joined have a byte order mark in the middle.
        let lines = text.split('\r').map(|line| line.trim_start_matches('\u{feff}').trim());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with("# ") && *line != "#")
        {
            match line
                .rsplit_once(char::is_whitespace)
                .and_then(|(frames, text)| Some((frames, amount(text)?)))
            {
                Some((frames, _)) if [frames, line].map(ends_as_a_difference) == [true; 2] => {
                    return Err(ReadError::Difference);
                }
                Some((frames, (amount, is_rounded))) => {
                    self.has_rounded |= is_rounded;
                    self.add(frames.trim_end(), amount)?;
                }
                None if line.starts_with('#') => {}
                None => return Ok(Some(short_name(line))),
            }
        }
        Ok(None)
    }

    fn add(&mut self, frames: &str, amount: u64) -> Result<(), ReadError> {
        self.stack.clear();
        for name in frames.rsplit(';') {
            let location = match self.locations.get(name) {
                Some(known) => *known,
                None => {
                    let new = self.table.location(Location::named(name, guess::kind(name)))?;
                    *self.locations.entry(name.into()).or_insert(new)
                }
            };
            self.stack.push(location);
            check_depth(self.stack.len())?;
        }
        let thread =
            guess::take_thread(&mut self.stack, &self.table).unwrap_or_else(|| Thread::named(""));
        let thread = match self.threads.get(&thread) {
            Some(known) => *known,
            None => *self.threads.entry(thread.clone()).or_insert(self.table.thread(thread)?),
        };
        let total = self.amounts.entry((thread, self.table.stack(&self.stack)?)).or_default();
        *total = total.saturating_add(amount);
        Ok(())
    }

    fn finish(self, event: Event) -> Batch {
        let samples = self.amounts.into_iter().map(|((thread, stack), amount)| {
            sample_of_amount(event, ASSUMED_PERIOD, thread, stack, amount)
        });
        let events = [(event, Sampling::every(ASSUMED_PERIOD))].into();
        let mut batch = Batch {
            events,
            samples: samples.collect(),
            table: self.table.finish(),
            ..Batch::default()
        };
        guess::refine_kinds(&mut batch);
        batch
    }
}

/// Some tools write fractions. Also returns whether one was lost.
fn amount(text: &str) -> Option<(u64, bool)> {
    let fraction = || text.parse::<f64>().ok().filter(|it| (0.0..u64::MAX as f64).contains(it));
    text.parse()
        .ok()
        .map(|whole| (whole, false))
        .or_else(|| fraction().map(|it| (it.round() as u64, it.fract() != 0.0)))
}

/// With a space and a number with two decimals.
fn ends_as_a_difference(text: &str) -> bool {
    let number = text.rsplit_once(' ').and_then(|(_, number)| number.split_once('.'));
    number.is_some_and(|(whole, decimals)| whole.parse::<u64>().is_ok() && decimals.len() == 2)
}

/// From a format with one number for each stack.
pub(super) fn sample_of_amount(
    event: Event,
    period: Duration,
    thread: u32,
    stack: u32,
    amount: u64,
) -> Sample {
    let count = if event.unit == Unit::CpuTime { amount } else { 0 };
    let weight = amount.saturating_mul(weight_of_one(event.unit, period));
    Sample { count, weight, ..Sample::new(event, thread, stack) }
}
