//! Collapsed stacks: the frames from the root, joined by semicolons, then a space and a count.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::printable;
use crate::profile::{Profile, Sample};

pub fn write(profile: &Profile, into: &mut impl Write) -> io::Result<()> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for sample in &profile.samples {
        *counts.entry(stack(profile, sample)).or_default() += profile.amount(sample);
    }
    counts.iter().try_for_each(|(stack, count)| writeln!(into, "{stack} {count}"))
}

fn stack(profile: &Profile, sample: &Sample) -> String {
    let spell = |name: &str| printable(name).replace(';', ":");
    let mut frames: Vec<String> =
        profile.lines(sample).rev().map(|line| spell(&line.function.name)).collect();
    if let Some(depth) = profile.thread_frame_depth(sample) {
        let thread = spell(&profile.threads[sample.thread as usize].name);
        frames.insert(depth, format!("[{thread}]"));
    }
    frames.join(";")
}
