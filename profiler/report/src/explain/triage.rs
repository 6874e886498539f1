//! Chooses which slow requests to send when there are too many: the slowest of each distinct cause,
//! and then the slowest of all.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{CauseKind, Explanation, SlowRequest, alike, incidents::Key, part_of};

/// Beyond those that can be sent, at most this many requests are explained at a time.
const MAX_GROUPS: usize = 200;

/// An explained request, together with others that look alike and have not been explained.
pub struct Finding {
    /// Its range is that of the part that is reported.
    pub explanation: Explanation,
    /// When the whole request began.
    pub start: u64,
    pub goes_on: bool,
    pub is_chosen: bool,
    /// How many requests or parts of requests it stands for, itself included.
    pub parts: u64,
    /// How many of those are reported for the first time.
    pub new_requests: u64,
    /// The time that they all have lost to the main cause.
    pub lost_nanos: u64,
    /// How many requests with the same cause and culprit are not chosen. Only the slowest has this.
    pub left_out: u64,
}

impl Finding {
    /// `explanation` is that of the group's first request.
    fn new(explanation: Explanation, group: &[&SlowRequest]) -> Self {
        let lost = explanation.main_cause().map_or(0, |it| it.nanos);
        let nanos = group.iter().map(|it| it.nanos()).sum();
        Self {
            start: group[0].start,
            goes_on: group[0].goes_on,
            is_chosen: false,
            parts: group.len() as u64,
            new_requests: group.iter().filter(|it| it.is_first_part).count() as u64,
            lost_nanos: part_of(nanos, lost, explanation.duration()),
            left_out: 0,
            explanation,
        }
    }

    pub fn kind(&self) -> CauseKind {
        self.explanation.main_cause().map(|it| it.kind).unwrap_or_default()
    }

    fn key(&self) -> Option<Key> {
        Some(Key::of(&self.explanation, self.explanation.main_cause()?))
    }
}

/// Returns findings that together stand for all `requests`. At most `limit` of them are chosen.
/// The slowest request must come first.
pub(super) fn findings<'a>(
    requests: &'a [SlowRequest],
    limit: usize,
    explain: impl Fn(&SlowRequest) -> Explanation,
) -> Vec<Finding> {
    let (slowest, rest) = requests.split_at(limit.min(requests.len()));
    let mut groups = alike::groups(rest, |it| (&it.tracked, &it.range));
    groups.sort_by_key(|group| Reverse(group.iter().map(|it| it.nanos()).sum::<u64>()));
    // Each look has a group explained before any has a second, so that a rare cause is not missed.
    let look_of = |group: &[&'a SlowRequest]| alike::look(&group[0].tracked, &group[0].range);
    let mut first_of_look = HashMap::default();
    let (mut groups, repeats): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| {
        let (index, entry) = (first_of_look.len(), first_of_look.entry(look_of(group)));
        *entry.or_insert(index) == index
    });
    for group in repeats {
        match groups.len() < MAX_GROUPS {
            true => groups.push(group),
            false => groups[first_of_look[&look_of(&group)]].extend(group),
        }
    }
    let unexplained = groups.split_off(MAX_GROUPS.min(groups.len())).concat();
    let groups = slowest.iter().map(|it| vec![it]).chain(groups);
    let mut findings = Vec::from_iter(groups.map(|it| Finding::new(explain(it[0]), &it)));
    choose(&mut findings, limit);
    if let Some(first) = unexplained.first() {
        let explanation = Explanation { route: None, causes: Vec::new(), ..explain(first) };
        let lost_nanos = unexplained.iter().map(|it| it.nanos()).sum();
        findings.push(Finding { lost_nanos, ..Finding::new(explanation, &unexplained) });
    }
    findings
}

fn choose(findings: &mut [Finding], limit: usize) {
    findings.sort_by_key(|it| Reverse(it.explanation.duration()));
    let keys = Vec::from_iter(findings.iter().map(Finding::key));
    let mut seen = HashSet::default();
    let (firsts, repeats): (Vec<_>, Vec<_>) =
        (0..keys.len()).partition(|it| seen.insert(&keys[*it]));
    firsts.iter().chain(&repeats).take(limit).for_each(|it| findings[*it].is_chosen = true);
    for first in firsts {
        let same = findings.iter().zip(&keys).filter(|(_, key)| **key == keys[first]);
        findings[first].left_out = same.map(|(it, _)| it.parts - u64::from(it.is_chosen)).sum();
    }
}
