//! Remembers how far each slow request has been reported. That must outlast its samples, since a
//! stream can be silent for minutes and then write again.

use foldhash::HashMap;
use jprof_model::samples::TimeRange;

use crate::filter::Identity;

/// At least this many of the requests that were last seen are remembered, and at most twice as many.
const REMEMBERED: usize = 20_000;

#[derive(Clone)]
pub(super) struct Progress {
    pub reported: TimeRange,
    /// Whether its client had had a response by then, so that nothing more is to be reported.
    pub is_closed: bool,
}

#[derive(Default)]
pub(super) struct ProgressLog {
    newer: HashMap<Identity, Progress>,
    older: HashMap<Identity, Progress>,
}

impl ProgressLog {
    pub fn get(&self, identities: &[Identity]) -> Option<Progress> {
        let found = identities.iter().filter_map(|it| self.newer.get(it).or(self.older.get(it)));
        found.max_by_key(|it| it.reported.end).cloned()
    }

    pub fn set(&mut self, identities: &[Identity], progress: &Progress) {
        if self.newer.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.extend(identities.iter().map(|it| (it.clone(), progress.clone())));
    }
}
