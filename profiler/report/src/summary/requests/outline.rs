//! The slowest requests as data, for the page.

use jprof_model::{request::Request, samples::TimeRange, state::State};

use super::{Key, Question, Requests, trail::Trail, verdict::Verdict};

pub struct Outline {
    pub key: Key,
    pub request: Request,
    pub range: TimeRange,
    /// Nanoseconds, the most first.
    pub states: Vec<(State, u64)>,
    /// These two are sentences, as `--slowest` has them.
    pub split: String,
    pub cause: String,
}

impl Requests {
    /// Slowest first. Also returns what a reader should know of them.
    pub fn outlines(&self) -> (Vec<Outline>, String) {
        let slowest = self.slowest_first();
        let outline = |(key, trail): &(&Key, &Trail)| {
            let verdict = Verdict::of(self, trail);
            Outline {
                key: (*key).clone(),
                request: Request { context: trail.context.clone(), ..trail.request.clone() },
                states: verdict.by_state(),
                split: format!("{}.{}", verdict.split(), verdict.cuts()),
                cause: verdict.cause(),
                range: verdict.range,
            }
        };
        let mut note = self.exactness(&Vec::from_iter(slowest.iter().map(|(_, trail)| *trail)));
        if let Question::Slowest(count) = self.question
            && (self.has_forgotten || slowest.len() < self.trails.len())
        {
            let of_each = self.of_each_route;
            note = format!(
                "This page has the {count} slowest, and the {of_each} slowest of each route.{note}"
            );
        }
        (slowest.iter().map(outline).collect(), note.trim().replace('\n', " "))
    }
}
