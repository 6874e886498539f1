//! An interactive flame graph in one offline file.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

use super::{printable, summary};
use crate::profile::{Kind, Profile};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
/// Modules, each after those that it imports. The page has them in one scope.
const SCRIPTS: [&str; 5] = [
    include_str!("profile.js"),
    include_str!("tree.js"),
    include_str!("details.js"),
    include_str!("graph.js"),
    include_str!("main.js"),
];

/// What `profile.js` reads.
#[derive(Serialize)]
struct Data {
    heading: String,
    quality: String,
    unit: &'static str,
    names: Vec<String>,
    files: Vec<String>,
    threads: Vec<String>,
    /// The index of a name, that of a file, a line and a kind.
    frames: Vec<(usize, usize, u32, &'static str)>,
    /// For each stack: its thread, its amount in the unit, how many frames from the root it shares with the
    /// one before, how many more it has, and those.
    stacks: Vec<u64>,
}

/// The data is packed in base64, in which no name can be taken for markup.
pub fn write(profile: &Profile, into: &mut impl Write) -> io::Result<()> {
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let page = PAGE.replace("/*style*/", STYLE).replace("/*scripts*/", &script);
    let (before, after) = page.split_once("/*data*/").unwrap_or_default();
    into.write_all(before.as_bytes())?;
    let mut packer = GzEncoder::new(EncoderWriter::new(into, &STANDARD), Compression::default());
    packer.write_all(&serde_json::to_vec(&data(profile))?)?;
    packer.finish()?.finish()?.write_all(after.as_bytes())
}

fn data(profile: &Profile) -> Data {
    let roots: Vec<String> = profile.threads.iter().map(|it| format!("[{}]", it.name)).collect();
    let [mut names, mut files, mut threads] =
        [(); 3].map(|()| IndexSet::<&str, RandomState>::default());
    let mut frames = IndexSet::<_, RandomState>::default();
    let mut frame = |name, file, line, kind: Kind| {
        let frame = (names.insert_full(name).0, files.insert_full(file).0, line, kind.name());
        frames.insert_full(frame).0 as u32
    };
    let of_locations = profile.locations.iter().map(|location| {
        let library = location.native.as_ref().map(|(module, _)| &*module.path);
        let lines = location.lines.iter().rev();
        lines
            .map(|it| {
                frame(&*it.function.name, library.unwrap_or(&it.function.file), it.number, it.kind)
            })
            .collect()
    });
    let of_locations: Vec<Vec<u32>> = of_locations.collect();

    let mut counts: BTreeMap<(Vec<u32>, usize), u64> = BTreeMap::new();
    for sample in &profile.samples {
        let root = || frame(&roots[sample.thread as usize], "", 0, Kind::Marker);
        let stack = profile.frames_from_root(sample, &of_locations, root);
        let thread = threads.insert_full(&profile.threads[sample.thread as usize].name).0;
        *counts.entry((stack, thread)).or_default() += profile.amount(sample);
    }
    let (mut stacks, mut previous) = (Vec::new(), &[][..]);
    for ((stack, thread), count) in &counts {
        let shared = stack.iter().zip(previous).take_while(|(own, other)| own == other).count();
        stacks.extend([*thread as u64, *count, shared as u64, (stack.len() - shared) as u64]);
        stacks.extend(stack[shared..].iter().copied().map(u64::from));
        previous = stack;
    }
    let [names, files, threads] = [names, files, threads]
        .map(|all| all.into_iter().map(|it| printable(it).into_owned()).collect());
    let start = humantime::format_rfc3339_seconds(profile.start);
    Data {
        heading: format!("{}, from {start}", summary::heading(profile)),
        quality: summary::quality(profile).trim().replace('\n', " "),
        unit: profile.event.unit(),
        frames: frames.into_iter().collect(),
        names,
        files,
        threads,
        stacks,
    }
}
