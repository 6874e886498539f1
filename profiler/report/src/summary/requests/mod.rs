//! The terminal's texts for single requests: `--slowest`, `--causes`, `--trace` and `--json`.

mod causes;
mod json;
mod list;
mod story;
#[cfg(test)]
mod tests;

use jprof_model::{
    request::NO_REQUESTS,
    samples::{Batch, Sink, TimeRange},
};

use super::{millis, request_words, terms};
use crate::explain::{DEFAULT_SLOW_NANOS, Explanation, Ranking, Selection, Slowest};

/// A story has at most this many calls. A value such as a tenant can have any number.
const MAX_CALLS: usize = 1000;
/// A list of causes has at most this many groups, and a summary this many.
const MAX_CAUSES: usize = 20;
const CAUSES_IN_SUMMARY: usize = 3;

/// What the user wants to know of the requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// List this many of the slowest.
    Slowest(usize),
    /// Tell in order of time what the request of the [`Selection`] did.
    Story,
    /// Group the slow ones by their causes.
    Causes,
}

/// The sink that answers a [`Question`].
pub struct Requests {
    question: Question,
    slower_than: Option<u64>,
    slowest: Slowest,
}

/// The requests that were found, ready to be put into words.
pub struct Answer {
    requests: Requests,
    ranking: Ranking,
}

impl Sink for Requests {
    fn add(&mut self, batch: &Batch) {
        self.slowest.add(batch);
    }
}

impl Requests {
    pub fn new(question: Question, mut selection: Selection) -> Self {
        if question == Question::Causes {
            selection.slower_than.get_or_insert(DEFAULT_SLOW_NANOS);
        }
        let slower_than = selection.slower_than;
        let slowest = match question {
            Question::Slowest(count) => Slowest::new(count, 0, selection),
            Question::Story => Slowest::new(MAX_CALLS, 0, selection),
            Question::Causes => Slowest::by_cause(selection),
        };
        Self { question, slower_than, slowest }
    }

    /// Keeps only the requests that reach into this range.
    pub fn set_range(&mut self, range: Option<TimeRange>) {
        self.slowest.set_range(range);
    }

    pub fn finish(mut self) -> Answer {
        Answer { ranking: self.slowest.finish(), requests: self }
    }
}

impl Answer {
    pub fn is_empty(&self) -> bool {
        self.ranking.requests.is_empty() && self.ranking.incidents.is_empty()
    }

    /// Returns the first few groups of [`Question::Causes`] for the end of a summary, if there are any.
    pub fn first_causes(&self, origin: u64) -> String {
        let all = &self.ranking.incidents;
        if all.is_empty() {
            return String::new();
        }
        let more = match all.len().saturating_sub(CAUSES_IN_SUMMARY) {
            0 => String::new(),
            more => format!(
                "Given a JFR file, `jprof report --causes` lists {more} more, and slow background tasks too.\n"
            ),
        };
        let slow_nanos = self.requests.slowest.slow_nanos();
        format!("\n{}{more}", causes::write(all, CAUSES_IN_SUMMARY, slow_nanos, origin))
    }

    /// Returns the text for the terminal, or else why there is none. Times are offsets from `origin`.
    pub fn text(&self, origin: u64) -> Result<String, String> {
        let Requests { question, slowest, .. } = &self.requests;
        let found = &self.ranking.requests;
        let text = match question {
            _ if self.is_empty() => {
                let notes = self.notes().join("\n");
                return if self.are_all_quick() { Ok(notes + "\n") } else { Err(notes) };
            }
            Question::Slowest(_) => list::write("Slowest requests", found, origin),
            Question::Causes => {
                causes::write(&self.ranking.incidents, MAX_CAUSES, slowest.slow_nanos(), origin)
            }
            Question::Story => {
                let histories =
                    Vec::from_iter(slowest.tracked().map(|it| slowest.explainer().history(it)));
                story::write(found, self.ranking.matching, &histories, origin)
            }
        };
        let mut notes = self.notes();
        notes.extend(terms::used_in(&text).map(String::from));
        if let (Question::Slowest(_), Some(first)) = (question, found.first()) {
            notes.push(format!("For the story of one, give its id, as in --trace {}.", first.id));
        }
        let hidden = self.ranking.incidents.get(MAX_CAUSES..).unwrap_or_default();
        if !hidden.is_empty() {
            let count: u64 = hidden.iter().map(|it| it.count).sum();
            notes.insert(
                0,
                format!(
                    "{count} more slow requests have {} other causes; --json lists them all.",
                    hidden.len()
                ),
            );
        }
        Ok(format!("{text}\n{}\n", notes.join("\n")))
    }

    pub fn json(&self) -> String {
        match self.requests.question {
            Question::Causes => json::write_causes(&self.ranking.incidents, &self.notes()),
            _ => json::write(&self.ranking.requests, &self.notes()),
        }
    }

    /// Whether there were requests, and `--slower-than` may have left all of them out.
    fn are_all_quick(&self) -> bool {
        self.requests.slower_than.is_some() && self.ranking.ended != 0
    }

    /// Returns what a reader should know of the requests, or why there are none.
    fn notes(&self) -> Vec<String> {
        let recorded = self.requests.slowest.explainer().recorded();
        let mut notes = if !self.is_empty() {
            let examples = self.ranking.incidents.iter().map(|it| &it.example);
            let shown: Vec<Explanation> =
                self.ranking.requests.iter().chain(examples).cloned().collect();
            request_words::caveats(&shown, &recorded)
        } else if let Some(limit) = self.requests.slower_than.filter(|_| self.are_all_quick()) {
            vec![format!("No request is known to have taken longer than {} ms.", millis(limit))]
        } else if self.ranking.ended != 0 && recorded.has_all_time {
            vec!["no request that matches was seen for long enough to have a duration, and no task was slow; --slower-than 100ms lists shorter tasks".into()]
        } else if recorded.has_requests {
            vec!["the samples that know their request say nothing of its time; record, and keep, -e wall or -e all".into()]
        } else {
            vec![NO_REQUESTS.into()]
        };
        if self.requests.question != Question::Story {
            notes.extend(request_words::unlisted(&self.ranking.unlisted));
        }
        notes
    }
}
