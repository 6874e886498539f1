//! Packs profiles into the page.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{Data, Difference};
use crate::{
    diff::{Comparison, NOISE},
    events::Event,
    frames::Kind,
    profile::{Profile, Sum},
    summary,
    text::printable,
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
/// Modules, each after those that it imports. The page has them in one scope.
const SCRIPTS: [&str; 6] = [
    include_str!("profile.js"),
    include_str!("tree.js"),
    include_str!("difference.js"),
    include_str!("details.js"),
    include_str!("graph.js"),
    include_str!("main.js"),
];

pub fn profiles(profiles: &[Profile], into: &mut dyn Write) -> io::Result<()> {
    let data = |profile: &Profile| {
        let (data, _) = tables([profile], |[sum]| profile.amount(sum));
        let start = profile
            .coverage
            .start()
            .map(|_| format!(", from {}", humantime::format_rfc3339_seconds(profile.start())));
        let heading = summary::heading(profile) + &start.unwrap_or_default();
        let quality = summary::quality(profile, false).trim().replace('\n', " ");
        (profile.event, Data { heading, quality, ..data })
    };
    write_page(profiles.iter().map(data), into)
}

pub fn difference(comparisons: &[Comparison], into: &mut dyn Write) -> io::Result<()> {
    let data = |comparison: &Comparison| {
        let Comparison { before, after, .. } = comparison;
        let (data, sums) = tables([before, after], |_| 0);
        let stacks = sums.into_iter().map(|sums| {
            let [before, after] = comparison.amounts(sums);
            let amount_of_one = comparison.amounts([Sum { weight: 1, ..Sum::default() }; 2])[1];
            let to_amounts = amount_of_one / comparison.scales[1].of(1.0);
            [before, after, comparison.variance(sums) * to_amounts.powi(2)].map(|it| it as f32)
        });
        let data = Data {
            heading: format!("Before: {}. After: {}", summary::heading(before), summary::heading(after)),
            quality: "A frame is as wide as its amounts before and after together. Those from before are scaled to the length after, or where that is unknown, to the total.".into(),
            difference: Some(Difference { stacks: stacks.collect(), noise: NOISE }),
            ..data
        };
        (after.event, data)
    };
    write_page(comparisons.iter().map(data), into)
}

fn write_page(events: impl Iterator<Item = (Event, Data)>, into: &mut dyn Write) -> io::Result<()> {
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let page = PAGE.replace("/*style*/", STYLE).replace("/*scripts*/", &script);
    let (before, after) = page.split_once("/*data*/").unwrap_or_default();
    into.write_all(before.as_bytes())?;
    for (event, data) in events {
        write!(into, "\n{}:", event.name)?;
        let mut packer =
            GzEncoder::new(EncoderWriter::new(&mut *into, &STANDARD), Compression::default());
        packer.write_all(&serde_json::to_vec(&data)?)?;
        packer.finish()?.finish()?;
    }
    into.write_all(after.as_bytes())
}

/// All but the texts, with the stacks of these profiles merged. Also returns each stack's sums.
fn tables<const SIDES: usize>(
    profiles: [&Profile; SIDES],
    amount: impl Fn([Sum; SIDES]) -> u64,
) -> (Data, Vec<[Sum; SIDES]>) {
    let roots =
        profiles.map(|it| Vec::from_iter(it.threads.iter().map(|it| format!("[{}]", it.name))));
    let [mut names, mut files, mut threads] =
        [(); 3].map(|()| IndexSet::<&str, RandomState>::default());
    let mut frames = IndexSet::<_, RandomState>::default();
    let mut frame = |name, file, line, kind: Kind| {
        let frame = (names.insert_full(name).0, files.insert_full(file).0, line, kind.name());
        frames.insert_full(frame).0 as u32
    };
    let mut sums: BTreeMap<(Vec<u32>, usize), [Sum; SIDES]> = BTreeMap::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let of_locations = profile.locations.iter().map(|location| {
            let library = location.native.as_ref().map(|(module, _)| &*module.path);
            let lines = location.lines.iter().rev();
            lines
                .map(|it| {
                    frame(
                        &*it.function.name,
                        library.unwrap_or(&it.function.file),
                        it.number,
                        it.kind,
                    )
                })
                .collect()
        });
        let of_locations: Vec<Vec<u32>> = of_locations.collect();
        for stack in &profile.stacks {
            let root = || frame(&roots[side][stack.thread as usize], "", 0, Kind::Marker);
            let frames = profile.frames_from_root(stack, &of_locations, root);
            let thread = threads.insert_full(&profile.threads[stack.thread as usize].name).0;
            sums.entry((frames, thread)).or_insert([Sum::default(); SIDES])[side] += stack.sum;
        }
    }
    let (mut stacks, mut previous) = (Vec::new(), &[][..]);
    for ((stack, thread), sums) in &sums {
        let shared = stack.iter().zip(previous).take_while(|(own, other)| own == other).count();
        stacks.extend([
            *thread as u64,
            amount(*sums),
            shared as u64,
            (stack.len() - shared) as u64,
        ]);
        stacks.extend(stack[shared..].iter().copied().map(u64::from));
        previous = stack;
    }
    let [names, files, threads] = [names, files, threads]
        .map(|all| all.into_iter().map(|it| printable(it).into_owned()).collect());
    let data = Data {
        heading: String::new(),
        quality: String::new(),
        unit: profiles[0].amount_unit().into(),
        frames: frames
            .into_iter()
            .map(|(name, file, line, kind)| (name, file, line, kind.into()))
            .collect(),
        names,
        files,
        threads,
        stacks,
        difference: None,
    };
    (data, sums.into_values().collect())
}
