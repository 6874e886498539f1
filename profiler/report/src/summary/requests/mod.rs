//! The terminal's texts for single requests: `--slowest` and `--trace`.

mod list;
mod story;
#[cfg(test)]
mod tests;

use jprof_model::{
    request::NO_REQUESTS,
    samples::{Batch, Sink},
};

use super::request_words;
use crate::explain::{Explainer, Slowest};

/// What the user wants to know of the requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// List this many of the slowest.
    Slowest(usize),
    /// Tell in order of time what one request did. A filter must have left only its samples.
    Story,
}

/// The sink that answers a [`Question`].
pub struct Requests {
    pub question: Question,
    source: Source,
}

enum Source {
    Slowest(Slowest),
    Story(Explainer),
}

impl Sink for Requests {
    fn add(&mut self, batch: &Batch) {
        match &mut self.source {
            Source::Slowest(slowest) => slowest.add(batch),
            // The one request of a story never ends, so nothing is returned.
            Source::Story(explainer) => drop(explainer.add(batch)),
        }
    }
}

impl Requests {
    pub fn new(question: Question) -> Self {
        let source = match question {
            Question::Slowest(count) => Source::Slowest(Slowest::new(count, 0)),
            Question::Story => Source::Story(Explainer::of_one_request()),
        };
        Self { question, source }
    }

    /// Returns the answer, or `None` if no request has any time. Times are offsets from `origin`.
    pub fn text(&self, origin: u64) -> Option<String> {
        let recorded = self.explainer().recorded();
        let (text, shown) = match &self.source {
            Source::Slowest(slowest) => {
                let requests = Some(slowest.ranking().requests).filter(|it| !it.is_empty())?;
                (list::write(&requests, &recorded, origin), requests)
            }
            Source::Story(explainer) => {
                let request = explainer.remaining().next()?;
                let explanation = explainer.explain(request);
                let history = explainer.history(request);
                (story::write(&explanation, &history, &recorded, origin), vec![explanation])
            }
        };
        Some(format!("{text}\n{}\n", request_words::caveats(&shown, &recorded).join("\n")))
    }

    /// Says why [`Self::text`] has no answer, and what to do about it.
    pub fn why_none(&self) -> &'static str {
        if self.explainer().recorded().has_traces {
            "the samples that know their request say nothing of its time; record, and keep, -e wall or -e all"
        } else {
            NO_REQUESTS
        }
    }

    fn explainer(&self) -> &Explainer {
        match &self.source {
            Source::Slowest(slowest) => slowest.explainer(),
            Source::Story(explainer) => explainer,
        }
    }
}
