//! Reads the collapsed stacks of jprof, async-profiler and the flame graph scripts.

use std::{
    io::{BufRead, BufReader, Read},
    time::Duration,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use jprof_model::{
    events::{Event, Unit},
    frames::{Location, Thread},
    samples::{Batch, Sample, Sampling},
    text::short_name,
};

use super::header::Header;
use crate::{
    formats::{
        ReadError, Reading, guess,
        reading::{TableBuilder, check_depth},
        remarks::Remarks,
    },
    profile::weight_of_one,
};

const MAX_LINE_BYTES: u64 = 64 << 20;
/// A batch is delivered once its table has this cost, so that a file of any size can be read.
const BATCH_COST: usize = 32 << 20;

pub fn read(source: &mut dyn BufRead, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(source));
    let mut file = File::default();
    let mut bytes = Vec::new();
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
            Ok(_) => match file.add_lines(&String::from_utf8_lossy(&bytes), reading)? {
                None => false,
                Some(_)
                    if file.has_stacks && !bytes.ends_with(b"\n") && !bytes.contains(&b'\r') =>
                {
                    true
                }
                Some(_) if !file.has_stacks && !bytes.contains(&b';') => {
                    return Err(ReadError::UnknownFormat);
                }
                Some(line) => {
                    return Err(ReadError::Unsuitable(format!(
                        "line {number} does not end in a space and an amount: {line}; mend or remove it"
                    )));
                }
            },
            Err(ReadError::Cut) if file.has_stacks => true,
            Err(error) => return Err(error),
        };
        if is_cut {
            reading.notices.push(format!("is cut short in line {number}, which is left out"));
            break;
        }
    }
    file.deliver(reading)?;
    reading.notices.extend(file.notices());
    Ok(())
}

#[derive(Default)]
struct File {
    /// The last header that was read. Files that were concatenated have several.
    header: Option<Header>,
    /// The remarks since the last header.
    remarks: Remarks,
    /// The stacks that have not been delivered yet.
    stacks: Stacks,
    /// The event of stacks that had no header, if there were any.
    assumed_event: Option<Event>,
    has_stacks: bool,
    has_rounded: bool,
    has_line_with_one_amount: bool,
    has_line_with_two_amounts: bool,
}

impl File {
    /// Adds the stacks in `text`. Stops at the first line that is neither a stack nor a comment,
    /// and returns that line.
    fn add_lines(
        &mut self,
        text: &str,
        reading: &mut Reading<'_>,
    ) -> Result<Option<String>, ReadError> {
        // Files that were joined have a byte order mark in the middle.
        for line in text.split('\r').map(|line| line.trim_start_matches('\u{feff}').trim()) {
            if let Some(header) = Header::parse(line) {
                if self.header.is_some() || self.has_stacks {
                    self.deliver(reading)?;
                }
                (self.header, self.remarks) = (Some(header), Remarks::default());
                self.has_line_with_one_amount |= !line.ends_with(" 0 0");
            }
            if line.is_empty() || line.starts_with("# ") {
                self.remarks.read(line.trim_start_matches("# "));
                continue;
            }
            match split_amount(line) {
                Some((frames, amount)) => self.add(frames, amount)?,
                None if line.starts_with('#') => {}
                None => return Ok(Some(short_name(line))),
            }
            if self.stacks.table.cost >= BATCH_COST {
                self.deliver(reading)?;
            }
        }
        Ok(None)
    }

    fn add(&mut self, frames: &str, amount: Amount) -> Result<(), ReadError> {
        let has_two_amounts = split_amount(frames).is_some();
        self.has_line_with_two_amounts |= has_two_amounts;
        // difffolded.pl turns a line that it cannot read into " 0 0".
        self.has_line_with_one_amount |= !has_two_amounts && amount.value != 0;
        self.has_rounded |= amount.is_rounded;
        self.has_stacks = true;
        self.stacks.add(frames, amount.value)
    }

    fn deliver(&mut self, reading: &mut Reading<'_>) -> Result<(), ReadError> {
        // One line can seem to have two amounts, since a frame's name can end in a number. A file
        // is a difference only if every line does.
        if self.has_line_with_two_amounts && !self.has_line_with_one_amount {
            return Err(ReadError::Unsuitable(
                "every line has two amounts, so it is a difference, as difffolded.pl and jprof diff write; give the profiles that it was made from".into(),
            ));
        }
        let assumed = Header::assumed(reading.assumed_event);
        if self.header.is_none() {
            self.assumed_event = Some(assumed.event);
        }
        let stacks = std::mem::take(&mut self.stacks);
        let mut batch = stacks.finish(self.header.as_ref().unwrap_or(&assumed));
        self.remarks.apply(&mut batch);
        self.remarks.forget_counts();
        reading.deliver(batch)
    }

    fn notices(&self) -> impl Iterator<Item = String> + use<> {
        let of_fractions = self
            .has_rounded
            .then_some("has fractions, which are rounded; multiply its amounts to keep them");
        let of_content = match self.assumed_event {
            _ if !self.has_stacks => Some("is empty"),
            Some(event) if event.is_unknown() => Some(
                "does not say what it measures, so its amounts have no unit; name its event, as with -e cpu",
            ),
            Some(event) if event.unit == Unit::CpuTime => {
                Some("does not say how often it sampled, so its times assume 99 Hz")
            }
            _ => None,
        };
        of_fractions.into_iter().chain(of_content).map(String::from)
    }
}

#[derive(Default)]
struct Stacks {
    table: TableBuilder,
    locations: HashMap<Box<str>, u32>,
    threads: HashMap<Thread, u32>,
    /// The key holds the indices of the thread and of the stack.
    amounts: IndexMap<(u32, u32), u64, RandomState>,
    stack: Vec<u32>,
}

impl Stacks {
    fn add(&mut self, frames: &str, amount: u64) -> Result<(), ReadError> {
        self.stack.clear();
        let mut marked_thread = None;
        for name in frames.rsplit(';') {
            // A thread's mark stays as a frame if the stack would otherwise have none.
            if let Some(thread) = guess::marked_thread(name) {
                marked_thread = Some(thread);
                if !self.stack.is_empty() {
                    continue;
                }
            }
            let location = self.location(name)?;
            self.stack.push(location);
            check_depth(self.stack.len())?;
        }
        let thread = marked_thread
            .or_else(|| guess::take_thread(&mut self.stack, &self.table))
            .unwrap_or_else(|| Thread::named(""));
        let thread = match self.threads.get(&thread) {
            Some(known) => *known,
            None => *self.threads.entry(thread.clone()).or_insert(self.table.thread(thread)?),
        };
        let total = self.amounts.entry((thread, self.table.stack(&self.stack)?)).or_default();
        *total = total.saturating_add(amount);
        Ok(())
    }

    fn location(&mut self, frame: &str) -> Result<u32, ReadError> {
        if let Some(known) = self.locations.get(frame) {
            return Ok(*known);
        }
        let (name, kind) = guess::name_and_kind(frame);
        let location = self.table.location(Location::named(name, kind))?;
        Ok(*self.locations.entry(frame.into()).or_insert(location))
    }

    fn finish(self, Header { event, period, range }: &Header) -> Batch {
        let samples = self.amounts.into_iter().map(|((thread, stack), amount)| {
            sample_of_amount(*event, *period, thread, stack, amount)
        });
        let mut batch = Batch {
            range: range.clone(),
            events: [(*event, Sampling::every(*period))].into(),
            samples: samples.collect(),
            table: self.table.finish(),
            ..Batch::default()
        };
        guess::refine_kinds(&mut batch);
        batch
    }
}

struct Amount {
    value: u64,
    /// Some tools write fractions.
    is_rounded: bool,
}

/// Splits a line into its frames and the amount at its end.
fn split_amount(line: &str) -> Option<(&str, Amount)> {
    let (frames, text) = line.rsplit_once(char::is_whitespace)?;
    let amount = match text.parse() {
        Ok(value) => Amount { value, is_rounded: false },
        Err(_) => {
            let value =
                text.parse::<f64>().ok().filter(|it| (0.0..u64::MAX as f64).contains(it))?;
            Amount { value: value.round() as u64, is_rounded: value.fract() != 0.0 }
        }
    };
    Some((frames.trim_end(), amount))
}

/// Makes a sample from a format that has one number for each stack. This reverses
/// [`Profile::amount`](crate::profile::Profile::amount).
pub fn sample_of_amount(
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
