//! Chooses the classes to retransform, for a JVM that discards only the code of those classes.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

/// Retransforming a class stops all threads for some milliseconds, so their number is limited.
const MAX_CLASSES: usize = 64;
/// A method is busy if more than this share of the samples in its compiled code are in the method
/// itself, rather than in those that are inlined there.
const BUSY_SHARE: f64 = 0.05;

/// The compiled code in which samples have found a JVM.
#[derive(Default)]
pub struct HotCode {
    /// The addresses of the nmethods that were in any sample.
    pub nmethods: Vec<u64>,
    /// The number of samples whose top Java frame is compiled, by the methods in that frame,
    /// outermost first.
    pub tops: HashMap<Vec<String>, u64>,
}

impl HotCode {
    /// Returns a class and one of its methods for each of the hottest pieces of code.
    ///
    /// A frame that is running when its class is retransformed is never compiled again. So this
    /// spares the classes of the busy methods among `looping`, which are the methods that were
    /// compiled while they ran.
    pub(super) fn methods_to_retransform(
        &self,
        looping: &BTreeSet<String>,
    ) -> BTreeMap<&str, &str> {
        let samples = |test: &dyn Fn(&[String]) -> bool| -> f64 {
            self.tops.iter().filter(|(methods, _)| test(methods)).map(|it| *it.1 as f64).sum()
        };
        let is_busy = |method: &&String| {
            samples(&|it| it.len() == 1 && it[0] == **method)
                > BUSY_SHARE * samples(&|it| it[0] == **method)
        };
        let spared = BTreeSet::from_iter(
            looping.iter().filter(is_busy).filter_map(|it| Some(class_and_method(it)?.0)),
        );
        let mut hottest = Vec::from_iter(&self.tops);
        hottest.sort_by_key(|(methods, samples)| (std::cmp::Reverse(**samples), *methods));
        let mut chosen = BTreeMap::new();
        for (methods, _) in hottest {
            let found = methods
                .iter()
                .filter_map(|it| class_and_method(it))
                .find(|it| !spared.contains(it.0));
            if let Some((class, method)) = found.filter(|_| chosen.len() < MAX_CLASSES) {
                chosen.entry(class).or_insert(method);
            }
        }
        chosen
    }
}

/// Splits a method's full name into its class and its own name, for a filter of JFR. Returns `None`
/// if JFR cannot name the class, or if the class's name could break a command.
fn class_and_method(method: &str) -> Option<(&str, &str)> {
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
    fn classes_with_a_busy_loop_are_spared_and_unsafe_names_stay_out_of_commands() {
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
        let code = HotCode { tops: tops.into_iter().collect(), ..HotCode::default() };
        assert_eq!(
            Vec::from_iter(
                code.methods_to_retransform(&["Busy.run".into(), "Calm.run".into()].into())
            ),
            [("A", "<init>"), ("B", "<init>"), ("Calm", "run"), ("Helper", "add")]
        );
    }
}
