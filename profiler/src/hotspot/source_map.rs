//! Kotlin numbers the lines of inlined functions from past the end of the file. The class's
//! source map (JSR 45) leads from those to the line of the call.

use std::ops::Range;

/// How one begins.
pub const HEADER: &str = "SMAP\n";
/// The class file's attribute that holds it.
pub const ATTRIBUTE: &str = "SourceDebugExtension";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceMap {
    /// All lines are the file's own.
    Needless,
    /// The class had one, which the JVM has dropped. So no line can be trusted.
    Lost,
    /// Those of the calls come first. A line in none of them is of another file.
    Runs(Vec<Run>),
}

/// Consecutive lines of a class file, and those of its own source file that they stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    stated: Range<u32>,
    first: u32,
    /// How many stated lines each source line has.
    step: u32,
}

impl SourceMap {
    /// `own_file` is the class's source file.
    pub fn parse(text: &str, own_file: &str) -> Self {
        let (mut of_calls, mut of_bodies) = (Vec::new(), Vec::new());
        // The last line of a map that has been cut short could be a wrong number.
        let text = text.rsplit_once('\n').unwrap_or_default().0;
        for stratum in text.split("\n*S ").skip(1) {
            let is_of_calls = stratum.lines().next().is_some_and(|name| name.ends_with("Debug"));
            let runs = if is_of_calls { &mut of_calls } else { &mut of_bodies };
            runs.extend(runs_in(stratum, own_file));
        }
        Self::Runs([of_calls, of_bodies].concat())
    }

    /// Zero where the source file has no such line.
    pub fn line(&self, stated: u16) -> u16 {
        let line =
            |run: &Run| run.first.saturating_add((u32::from(stated) - run.stated.start) / run.step);
        match self {
            Self::Needless => stated,
            Self::Lost => 0,
            Self::Runs(runs) => {
                let run = runs.iter().find(|run| run.stated.contains(&stated.into()));
                run.and_then(|run| line(run).try_into().ok()).unwrap_or(0)
            }
        }
    }
}

fn runs_in(stratum: &str, own_file: &str) -> Vec<Run> {
    let section = |name| {
        stratum
            .lines()
            .skip_while(move |it| *it != name)
            .skip(1)
            .take_while(|it| !it.starts_with('*'))
    };
    let mut files = section("*F").filter_map(|line| line.trim_start_matches("+ ").split_once(' '));
    let own = files.find(|(_, name)| *name == own_file).map(|(id, _)| id);
    // An entry without a file has that of the one before.
    let mut file = "";
    let run = |entry| {
        // `first#file,count:stated,step`, where the count and the step are 1 if left out.
        let (source, class) = str::split_once(entry, ':')?;
        let [(first, count), (stated, step)] =
            [source, class].map(|it| it.split_once(',').unwrap_or((it, "1")));
        let first = first.split_once('#').map_or(first, |(first, id)| {
            file = id;
            first
        });
        let [first, count, stated, step] =
            [first, count, stated, step].map(|it| it.parse::<u32>().ok());
        let end = stated?.checked_add(count?.checked_mul(step?)?)?;
        (Some(file) == own).then_some(Run { stated: stated?..end, first: first?, step: step? })
    };
    section("*L").filter_map(run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODIES: &str = "SMAP\nShop.kt\nKotlin\n*S Kotlin\n*F\n+ 1 Shop.kt\nShopKt\n+ 2 Util.kt\nUtilKt\n\
        *L\n1#1,30:1\n7#2,3:31\n20:34\n4#1,2:35\n";
    const CALLS: &str = "*S KotlinDebug\n*F\n+ 1 Shop.kt\nShopKt\n*L\n12#1:31,3\n18#1:35,2\n*E\n";

    fn lines(text: &str) -> [u16; 7] {
        [9, 30, 31, 33, 34, 36, 37].map(|line| SourceMap::parse(text, "Shop.kt").line(line))
    }

    #[test]
    fn an_inlined_line_is_that_of_its_call_or_else_its_own_in_the_same_file() {
        assert_eq!(lines(&format!("{BODIES}{CALLS}")), [9, 30, 12, 12, 0, 18, 0]);
        assert_eq!(lines(BODIES), [9, 30, 0, 0, 0, 5, 0]);
    }

    #[test]
    fn a_damaged_map_gives_no_lines() {
        for entry in ["1#1,30:1,0", "1#1,4294967295:9,9", "4294967295#1,30:1", "x#1:9", ""] {
            assert_eq!(lines(&format!("SMAP\n*S K\n*F\n1 Shop.kt\n*L\n{entry}\n")), [0; 7]);
        }
    }
}
