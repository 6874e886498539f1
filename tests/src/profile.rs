//! Reads a pprof file into plain stacks, and checks their shares.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    fs::File,
    io::Read,
    ops::RangeInclusive,
    panic::Location,
    path::Path,
};

use flate2::read::GzDecoder;
use jprof_proto::pprof;
use prost::Message;

use crate::Timed;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub name: String,
    pub file: String,
    pub line: i64,
    pub is_inlined: bool,
    /// The path of a native frame's library.
    pub library: Option<String>,
    /// The build id of a native frame's library, and the frame's address in it.
    pub place: Option<(String, u64)>,
}

impl Frame {
    /// The line of a frame from a profiler that gives none.
    pub const NO_LINES: i64 = -1;

    /// Tells a Java frame by the dot before its method's name. Markers, kernel functions and stubs
    /// have no such dot, except for Graal's stubs.
    pub fn is_java(&self) -> bool {
        self.library.is_none()
            && self.name.contains('.')
            && !self.name.contains(' ')
            && !self.name.starts_with('[')
            && !self.name.starts_with("Stub<")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The frames, from the root to the leaf.
    pub frames: Vec<Frame>,
    pub count: u64,
    pub weight: u64,
    pub thread_name: String,
    pub thread_id: u32,
    pub pid: u32,
    /// The thread's state, which is empty for an event that has no states.
    pub state: String,
    /// The labels whose values are text.
    pub labels: BTreeMap<String, String>,
}

impl Sample {
    /// Returns the label's value, or an empty string if the sample has no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| &*frame.name).collect()
    }

    pub fn java_names(&self) -> Vec<&str> {
        self.frames.iter().filter(|frame| frame.is_java()).map(|frame| &*frame.name).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.frames.iter().any(|frame| frame.name == name)
    }

    pub fn has_part(&self, part: &str) -> bool {
        self.frames.iter().any(|frame| frame.name.contains(part))
    }

    /// Returns whether frames whose names contain `parts` come in this order, from the root.
    pub fn has_in_order(&self, parts: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        parts.iter().all(|part| frames.any(|frame| frame.name.contains(part)))
    }

    pub fn leaf(&self) -> &str {
        &self.frames[self.frames.len() - 1].name
    }

    pub fn root(&self) -> &str {
        &self.frames[0].name
    }

    /// Returns whether the stack begins in the C library, where a thread starts.
    pub fn starts_natively(&self) -> bool {
        self.frames[0].library.as_ref().is_some_and(|path| path.contains("/libc"))
    }

    pub fn is_cut(&self) -> bool {
        self.root().starts_with("[unknown") || self.root() == "[truncated]"
    }
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub samples: Vec<Sample>,
}

impl From<&pprof::Profile> for Profile {
    fn from(file: &pprof::Profile) -> Self {
        let text = |index: i64| file.string_table[index as usize].clone();
        let functions: HashMap<_, _> = file.function.iter().map(|it| (it.id, it)).collect();
        let mappings: HashMap<_, _> = file.mapping.iter().skip(1).map(|it| (it.id, it)).collect();
        let frames_of = |location: &pprof::Location| {
            let frames = location.line.iter().rev().enumerate().map(|(depth, line)| Frame {
                name: text(functions[&line.function_id].name),
                file: text(functions[&line.function_id].filename),
                line: line.line,
                is_inlined: depth > 0,
                library: mappings.get(&location.mapping_id).map(|it| text(it.filename)),
                place: mappings
                    .get(&location.mapping_id)
                    .map(|it| (text(it.build_id), location.address)),
            });
            (location.id, frames.collect::<Vec<_>>())
        };
        let locations: HashMap<_, _> = file.location.iter().map(frames_of).collect();
        let samples = file.sample.iter().map(|sample| {
            let label = |key: &str| {
                sample
                    .label
                    .iter()
                    .find(|label| text(label.key) == key)
                    .cloned()
                    .unwrap_or_default()
            };
            Sample {
                frames: sample
                    .location_id
                    .iter()
                    .rev()
                    .flat_map(|id| locations[id].clone())
                    .collect(),
                count: sample.value[0] as u64,
                weight: sample.value[1] as u64,
                thread_name: text(label("thread_name").text),
                thread_id: label("thread_id").number as u32,
                pid: label("pid").number as u32,
                state: text(label("state").text),
                labels: sample
                    .label
                    .iter()
                    .filter(|it| it.text != 0)
                    .map(|it| (text(it.key), text(it.text)))
                    .collect(),
            }
        });
        Self { samples: samples.collect() }
    }
}

impl Profile {
    pub fn read(path: &Path) -> Self {
        let mut bytes = Vec::new();
        GzDecoder::new(File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
        Self::from(&pprof::Profile::decode(&*bytes).unwrap())
    }

    pub fn count(&self) -> u64 {
        self.samples.iter().map(|sample| sample.count).sum()
    }

    /// Returns the total weight in the event's unit, such as nanoseconds or bytes.
    pub fn weight(&self) -> f64 {
        self.samples.iter().map(|sample| sample.weight as f64).sum()
    }

    pub fn percent_of_weight(&self, test: impl Fn(&Sample) -> bool) -> f64 {
        100.0 * self.only(test).weight() / self.weight()
    }

    /// Checks that the samples that pass `test` have a percentage of the weight within `percent`. A
    /// failure prints the profile.
    #[track_caller]
    pub fn expect_weight(&self, percent: RangeInclusive<f64>, test: impl Fn(&Sample) -> bool) {
        let found = self.percent_of_weight(test);
        let (count, place) = (self.count(), Location::caller());
        println!("{found:.2}% of the weight of {count} samples, for {percent:?}, at {place}");
        assert!(percent.contains(&found), "{found:.1}% is not in {percent:?}:\n{self}");
    }

    /// Checks the share of this profile's time that is in the samples that pass `test`. The weights
    /// must be nanoseconds.
    #[track_caller]
    pub fn expect_share(&self, expected: Timed, test: impl Fn(&Sample) -> bool) {
        expected.expect(self.percent_of_weight(test), self.weight() / 1e9, self);
    }

    pub fn only(&self, keep: impl Fn(&Sample) -> bool) -> Self {
        Self { samples: self.samples.iter().filter(|sample| keep(sample)).cloned().collect() }
    }

    /// Returns the count and weight of each stack with its labels, so that profiles can be compared
    /// however their samples are split or ordered.
    pub fn totals(&self) -> BTreeMap<String, [u64; 2]> {
        let mut totals: BTreeMap<_, [u64; 2]> = BTreeMap::new();
        for Sample { frames, count, weight, thread_id, pid, labels, .. } in &self.samples {
            let total =
                totals.entry(format!("{pid} {thread_id} {labels:?} {frames:?}")).or_default();
            *total = [total[0] + count, total[1] + weight];
        }
        totals
    }

    pub fn thread(&self, name: &str) -> Self {
        self.only(|sample| sample.thread_name == name)
    }

    /// Returns the percentage of samples that pass `test`. For an empty profile this is NaN, so
    /// that every comparison with it fails.
    pub fn percent(&self, test: impl Fn(&Sample) -> bool) -> f64 {
        let passing = self.samples.iter().filter(|sample| test(sample)).map(|sample| sample.count);
        100.0 * passing.sum::<u64>() as f64 / self.count() as f64
    }

    /// Checks that `at_least` percent of the samples pass `test`. A failure prints those that did
    /// not.
    #[track_caller]
    pub fn expect(&self, at_least: f64, what: &str, test: impl Fn(&Sample) -> bool) {
        let (percent, count, place) = (self.percent(&test), self.count(), Location::caller());
        println!("{percent:.2}% of {count} samples, for {at_least}, at {place}");
        assert!(
            percent >= at_least,
            "{percent:.3}% of {count} samples {what}, and not {at_least}%. The others:\n{}",
            self.only(|sample| !test(sample)),
        );
    }
}

/// Shows the most frequent stacks, and leaves out the middle of deep ones.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts: HashMap<String, u64> = HashMap::new();
        for sample in &self.samples {
            let describe = |frame: &Frame| {
                if frame.line > 0 {
                    format!("{}:{}", frame.name, frame.line)
                } else {
                    frame.name.clone()
                }
            };
            let mut names: Vec<_> = sample.frames.iter().map(describe).collect();
            if names.len() > 14 {
                let note = format!("({} more)", names.len() - 13);
                names.splice(4..names.len() - 9, [note]);
            }
            *counts
                .entry(format!(
                    "[{}] {} {} {}",
                    sample.thread_name,
                    names.join(" > "),
                    sample.state,
                    sample.label("span_name")
                ))
                .or_default() += sample.count;
        }
        let mut counts: Vec<_> = counts.into_iter().map(|(stack, count)| (count, stack)).collect();
        counts.sort_by(|a, b| b.cmp(a));
        counts.iter().take(12).try_for_each(|(count, stack)| writeln!(f, "{count:6} {stack}"))
    }
}
