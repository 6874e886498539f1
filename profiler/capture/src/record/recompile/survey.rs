//! A short look at where a JVM runs, before and after its code is discarded.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use jprof_model::{
    frames::{Kind, Line},
    samples::Batch,
};

/// Each one's retransformation stops all threads for some milliseconds.
const MAX_CLASSES: usize = 64;
/// A method that has more of its code's samples than this is busy itself, beside what it calls.
const BUSY_SHARE: f64 = 0.05;
/// Code with nothing between its safepoints looks the same with the flag, so a little can seem old.
const MOST_OLD_PERCENT: u64 = 2;

#[derive(Default)]
pub struct Survey {
    pub samples: u64,
    /// Those in code that was compiled without `DebugNonSafepoints`.
    pub approximate: u64,
    pub compiling: Duration,
    pub nmethods: Vec<u64>,
    /// The samples in compiled code, by the methods of the top frame, outermost first.
    tops: HashMap<Vec<String>, u64>,
}

impl Survey {
    pub fn of(nmethods: Vec<u64>) -> Self {
        Self { nmethods, ..Self::default() }
    }

    pub fn add(&mut self, batch: &Batch) {
        self.samples += batch.samples.len() as u64;
        self.approximate += batch.events.values().map(|it| it.quality.approximate).sum::<u64>();
        let table = &batch.table;
        for sample in &batch.samples {
            let thread = &table.threads[sample.thread as usize].name;
            if thread.contains("CompilerThre") {
                self.compiling += Duration::from_nanos(sample.weight);
            }
            let locations = table.stacks[sample.stack as usize].iter();
            let mut frames = locations.map(|it| &table.locations[*it as usize].lines);
            let top = frames.find(|lines| lines.iter().any(|line| line.kind.is_java()));
            let is_compiled = |line: &Line| matches!(line.kind, Kind::C1 | Kind::C2);
            if let Some(lines) = top.filter(|lines| lines.iter().any(is_compiled)) {
                let methods = lines.iter().rev().map(|line| line.function.name.clone());
                *self.tops.entry(methods.collect()).or_default() += 1;
            }
        }
    }

    pub fn has_old_code(&self) -> bool {
        self.approximate * 100 > self.samples * MOST_OLD_PERCENT
    }

    /// For each of the hottest pieces of code, a class and a method that it holds.
    ///
    /// A frame that is running when its class is retransformed is never compiled again. So this spares
    /// the classes of the busy methods among `looping`, which were compiled while they ran.
    pub fn methods_to_retransform(&self, looping: &BTreeSet<String>) -> BTreeMap<&str, &str> {
        let samples = |test: &dyn Fn(&[String]) -> bool| -> f64 {
            self.tops.iter().filter(|(methods, _)| test(methods)).map(|it| *it.1 as f64).sum()
        };
        let is_busy = |method: &&String| {
            samples(&|it| it.len() == 1 && it[0] == **method)
                > BUSY_SHARE * samples(&|it| it[0] == **method)
        };
        let spared =
            BTreeSet::from_iter(looping.iter().filter(is_busy).filter_map(|it| Some(parts(it)?.0)));
        let mut hottest = Vec::from_iter(&self.tops);
        hottest.sort_by_key(|(methods, samples)| (std::cmp::Reverse(**samples), *methods));
        let mut chosen = BTreeMap::new();
        for (methods, _) in hottest {
            let found = methods.iter().filter_map(|it| parts(it)).find(|it| !spared.contains(it.0));
            if let Some((class, method)) = found.filter(|_| chosen.len() < MAX_CLASSES) {
                chosen.entry(class).or_insert(method);
            }
        }
        chosen
    }
}

/// `None` for a class that JFR cannot name, and for a name that could break a command.
fn parts(method: &str) -> Option<(&str, &str)> {
    const ANY: &str = "<init>";
    let is_plain = |name: &str| name.chars().all(|it| it.is_alphanumeric() || "._$".contains(it));
    let (class, method) = method.rsplit_once('.')?;
    // A lambda's body is in the class that it is named after.
    let (class, method) = class.split_once("$$Lambda").map_or((class, method), |it| (it.0, ANY));
    (is_plain(class) && !class.contains("LambdaForm$"))
        .then_some((class, if is_plain(method) { method } else { ANY }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_endless_loop_keeps_its_class_and_odd_names_stay_out_of_commands() {
        let tops = [
            ("Busy.run", 50),
            ("Busy.run Busy.step", 20),
            ("Busy.run Busy.step Helper.add", 30),
            ("Calm.run", 1),
            ("Calm.run Calm.work", 99),
            ("A$$Lambda.run", 5),
            ("B.x\nVM_exit", 5),
            ("C\nVM_exit.x", 5),
        ];
        let tops =
            tops.map(|(names, samples)| (names.split(' ').map(String::from).collect(), samples));
        let survey = Survey { tops: tops.into_iter().collect(), ..Survey::default() };
        assert_eq!(
            Vec::from_iter(
                survey.methods_to_retransform(&["Busy.run".into(), "Calm.run".into()].into())
            ),
            [("A", "<init>"), ("B", "<init>"), ("Calm", "run"), ("Helper", "add")]
        );
    }
}
