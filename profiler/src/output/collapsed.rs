//! Collapsed stacks: the frames from the root, joined by semicolons, then a space and a count.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::printable;
use crate::profile::Profile;

/// Stacks are held as numbers until they are written: as text, an hour's would take gigabytes.
pub fn write(profile: &Profile, into: &mut impl Write) -> io::Result<()> {
    let spell = |name: &str| printable(name).replace(';', ":");
    let threads: Vec<_> =
        profile.threads.iter().map(|it| format!("[{}]", spell(&it.name))).collect();
    let lines = profile.locations.iter().flat_map(|location| &location.lines);
    let mut names: IndexSet<_, RandomState> =
        lines.map(|line| spell(&line.function.name)).chain(threads.clone()).collect();
    names.sort_unstable();
    let number = |name: &str| names.get_index_of(name).unwrap_or_default() as u32;
    let of_locations = profile.locations.iter().map(|location| {
        location.lines.iter().rev().map(|line| number(&spell(&line.function.name))).collect()
    });
    let of_locations: Vec<Vec<u32>> = of_locations.collect();

    let mut amounts: BTreeMap<Box<[u32]>, u64> = BTreeMap::new();
    for sample in &profile.samples {
        let thread = || number(&threads[sample.thread as usize]);
        let stack = profile.frames_from_root(sample, &of_locations, thread);
        *amounts.entry(stack.into()).or_default() += profile.amount(sample);
    }
    amounts.iter().try_for_each(|(stack, amount)| {
        let frames: Vec<&str> = stack.iter().map(|number| &*names[*number as usize]).collect();
        writeln!(into, "{} {amount}", frames.join(";"))
    })
}
