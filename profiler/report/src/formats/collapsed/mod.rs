//! Collapsed stacks: the frames from the root, joined by semicolons, then a space and an amount.

mod header;
mod read;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_model::{frames::Thread, text::printable};

pub use self::read::sample_of_amount;
use super::{Format, Writer, remarks};
use crate::{
    diff::Comparison,
    profile::{Profile, Sum},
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
    read: read::read,
};

fn write(profiles: &[Profile], into: &mut dyn Write) -> io::Result<()> {
    profiles.iter().try_for_each(|profile| {
        header::write(profile, into)?;
        // Like the header, each remark is both a comment and a stack with the amount zero.
        for line in remarks::lines([profile]).iter().filter(|_| !profile.event.is_unknown()) {
            writeln!(into, "# {line} 0")?;
        }
        write_lines([profile], into, |sum| profile.amount(sum), |[amount]| amount.to_string())
    })
}

/// Writes two amounts on each line, from which `flamegraph.pl` draws a difference.
fn write_difference(comparisons: &[Comparison], into: &mut dyn Write) -> io::Result<()> {
    comparisons.iter().try_for_each(|comparison| {
        comparison.caveats().iter().try_for_each(|caveat| writeln!(into, "# {caveat} 0 0"))?;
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
