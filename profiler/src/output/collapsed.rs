//! Collapsed stacks: the frames from the root, joined by semicolons, then a space and a count.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::printable;
use crate::profile::{Kind, Profile, Sample};

pub fn write(profile: &Profile, into: &mut impl Write) -> io::Result<()> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for sample in &profile.samples {
        *counts.entry(stack(profile, sample)).or_default() += sample.count;
    }
    counts.iter().try_for_each(|(stack, count)| writeln!(into, "{stack} {count}"))
}

fn stack(profile: &Profile, sample: &Sample) -> String {
    let spell = |name: &str| printable(name).replace(';', ":");
    let mut frames: Vec<String> =
        profile.lines(sample).rev().map(|line| spell(&line.function.name)).collect();
    // The format has no labels, and only its name tells one of the VM's threads from another.
    if !profile.lines(sample).any(|line| line.kind.is_java()) {
        let is_cut =
            profile.lines(sample).next_back().is_some_and(|root| root.kind == Kind::Marker);
        let thread = spell(&profile.threads[sample.thread as usize].name);
        frames.insert(is_cut.into(), format!("[{thread}]"));
    }
    frames.join(";")
}
