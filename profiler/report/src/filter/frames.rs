//! Finds the samples that have a frame which matches a pattern.

use jprof_model::{
    application::{LIBRARY_ROW_END, library_row},
    frames::Kind,
    libraries::origin::Origin,
    samples::{Batch, Sample},
};

use super::Pattern;

/// The title of the row that the JVM's own threads share in tables of waits, which they would
/// otherwise fill. Like any name that jprof prints, it can be pasted as a pattern.
pub const THREADS_WITHOUT_JAVA: &str = "[threads that run no Java]";

pub struct FrameMatches {
    /// Whether each stack has a matching frame.
    stacks: Vec<bool>,
    /// Whether each stack has no Java frame. Such a stack is shown with its thread's name as a frame.
    lacks_java: Vec<bool>,
    /// Whether the frame with each thread's name matches.
    threads: Vec<bool>,
}

impl FrameMatches {
    /// Tries the patterns once on each location and each thread, so that a sample costs only a lookup.
    pub fn new(batch: &Batch, patterns: &[Pattern]) -> Self {
        let table = &batch.table;
        let any = |test: &dyn Fn(&Pattern) -> bool| patterns.iter().any(test);
        let locations = Vec::from_iter(table.locations.iter().map(|location| {
            location.lines.iter().any(|line| any(&|it| it.is_in(&line.function.name)))
        }));
        let wants_threads_without_java = any(&|it| it.text() == THREADS_WITHOUT_JAVA);
        let wants_library_row = any(&|it| it.text().ends_with(LIBRARY_ROW_END));
        let mut stacks = Vec::new();
        let mut lacks_java = Vec::new();
        for (number, stack) in (0..).zip(&table.stacks) {
            let has = |test: fn(Kind) -> bool| table.lines(number).any(|line| test(line.kind));
            let is_in_row = (wants_threads_without_java
                && !has(|kind| kind.is_java() || kind == Kind::Marker))
                || (wants_library_row
                    && row_of_library(batch, number)
                        .is_some_and(|row| any(&|it| it.text() == row)));
            stacks.push(is_in_row || stack.iter().any(|it| locations[*it as usize]));
            lacks_java.push(!has(Kind::is_java));
        }
        let threads =
            table.threads.iter().map(|it| any(&|pattern| pattern.is_frame_of_thread(&it.name)));
        Self { stacks, lacks_java, threads: threads.collect() }
    }

    pub fn has(&self, sample: &Sample) -> bool {
        let stack = sample.stack as usize;
        self.stacks[stack] || (self.lacks_java[stack] && self.threads[sample.thread as usize])
    }
}

/// Returns the title of the summary's row for a stack that has a library's methods, and none of the
/// application's.
fn row_of_library(batch: &Batch, stack: u32) -> Option<String> {
    let lines = batch.table.lines(stack).rev().filter(|line| line.kind.is_java());
    let origins = lines.map(|line| (batch.application.origin(&line.function.name), line));
    let (origin, line) = origins.max_by_key(|(origin, _)| *origin)?;
    (origin == Origin::Library).then(|| library_row(&line.function.name))
}
