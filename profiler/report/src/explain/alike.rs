//! Groups the requests that look alike, so that one explanation can stand for several.
//!
//! An explanation searches all that went on meanwhile, and an incident can have thousands of slow
//! requests a second.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;
use jprof_model::samples::TimeRange;

use super::{TrackedRequest, length};

/// The requests that look alike and end in one second make at most this many groups, by their lengths.
const MAX_GROUPS_ALIKE: usize = 4;
const SECOND: u64 = 1_000_000_000;

/// Returns what requests with the same cause are likely to share: the route, and the longest wait.
pub(super) fn look<'a>(request: &'a TrackedRequest, range: &TimeRange) -> impl Eq + Hash + use<'a> {
    let queued = request.answer.as_ref().map_or(0, |it| it.queue_end.saturating_sub(range.start));
    let longest = request.work.steps.iter().max_by_key(|it| it.weight);
    let wait = longest
        .filter(|it| it.weight > queued)
        .map(|it| (it.state, it.site.path, &it.facts().peer, &it.facts().file, &it.facts().pool));
    (request.identity().process(), request.route(), wait)
}

/// Returns groups in which the slowest comes first. `request_of` gives an item's request and its time.
pub(super) fn groups<'a, T>(
    items: &'a [T],
    request_of: impl Fn(&'a T) -> (&'a TrackedRequest, &'a TimeRange),
) -> Vec<Vec<&'a T>> {
    let mut by_look = HashMap::<_, Vec<_>>::default();
    for item in items {
        let (request, range) = request_of(item);
        by_look.entry((look(request, range), range.end / SECOND)).or_default().push(item);
    }
    let mut groups = Vec::new();
    for mut alike in by_look.into_values() {
        alike.sort_by_key(|item| {
            let (request, range) = request_of(item);
            (Reverse(length(range)), request.identity())
        });
        groups.extend(alike.chunks(alike.len().div_ceil(MAX_GROUPS_ALIKE)).map(Vec::from));
    }
    groups
}
