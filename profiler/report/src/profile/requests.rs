//! Which requests each stack of a profile was for, in bounded memory.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jprof_model::{frames::intern, request::Request};

use super::{Stack, Sum};

/// About 50 MB, if each has a request of its own.
pub const MAX_PARTS: usize = 200_000;
/// Past that, so many more can have just a span's name.
const MAX_NAMED_PARTS: usize = 100_000;

#[derive(Default)]
pub struct RequestParts {
    requests: IndexSet<Request, RandomState>,
    /// By the indices of the stack and the request.
    parts: IndexMap<(usize, u32), Sum, RandomState>,
    /// The weight that has lost its ids and its context.
    pub reduced: u64,
}

impl RequestParts {
    pub fn add(&mut self, stack: usize, request: &Request, sum: Sum) {
        let request = if self.parts.len() < MAX_PARTS {
            Request { start: 0, end: 0, ..request.clone() }
        } else {
            self.reduced = self.reduced.saturating_add(sum.weight);
            Request { name: request.name.clone(), ..Request::default() }
        };
        if self.parts.len() < MAX_PARTS + MAX_NAMED_PARTS {
            *self.parts.entry((stack, intern(&mut self.requests, &request))).or_default() += sum;
        }
    }

    /// Gives each stack its parts, and returns what those refer to.
    pub fn finish(self, stacks: &mut [Stack]) -> Vec<Request> {
        for ((stack, request), sum) in self.parts {
            stacks[stack].parts.push((request, sum));
        }
        self.requests.into_iter().collect()
    }
}
